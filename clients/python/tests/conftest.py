from contextlib import ExitStack

import pytest
from sandbox import Postgres, Redis
from support import Site


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(postgres, redis_server, stack):
    return Site(postgres, redis_server, stack)
