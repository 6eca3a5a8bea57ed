"""Runs the shop on a throwaway Postgres and Redis until Ctrl-C. `make demo-django` starts it."""

import os
import signal
import sys
from contextlib import suppress

import django
from django.core.management import call_command
from sandbox import WALCACHE, Daemon, Postgres, Redis


def main(port: str = "8000") -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Postgres() as postgres, Redis() as redis:
        os.environ.update(DATABASE_URL=postgres.url(), REDIS_URL=redis.url, DJANGO_SETTINGS_MODULE="shop.settings")
        django.setup()
        from shop.stock import set_up

        with Daemon(postgres.url(), redis.url, set_up(str(WALCACHE))):
            print(f"Open http://127.0.0.1:{port} and log in as demo, with the password demo. Then try:\n")
            print(f'    psql {postgres.url()} -c "update shop_product set price = price * 2"\n', flush=True)
            call_command("runserver", f"127.0.0.1:{port}", use_reloader=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
