import math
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


@pytest.fixture(autouse=True)
def busy_machine(monkeypatch):
    """Its delays must not pass for a slow Redis or a full pool."""
    monkeypatch.setattr("walcache._redis.SLOW_FOR_SECONDS", math.inf)
    monkeypatch.setattr("walcache._io._TURN_SECONDS", 30)
    monkeypatch.setattr("walcache._postgres._WAIT_SECONDS", 30)


@pytest.fixture
def patient(monkeypatch):
    """An exact read waits for the daemon, which any WAL leaves behind for a moment. So that must not be frozen."""
    monkeypatch.setattr("walcache._read.MIN_WAIT_SECONDS", 30)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(postgres, redis_server, stack):
    return Site(postgres, redis_server, stack)
