"""An application's database, files and logged-in users, made once and copied for each contender."""

import hashlib
import inspect
import pickle
import shutil
import signal
import subprocess
from collections import defaultdict
from datetime import date
from pathlib import Path

import psycopg
from sandbox import ROOT, Postgres

from application import LOGGED_IN, Application, Dice, Site

Cookies = defaultdict[int, dict[str, str]]


def new_postgres() -> Postgres:
    postgres = Postgres()
    postgres.command += ["--shared_preload_libraries=pg_stat_statements", "--pg_stat_statements.max=50000"]
    postgres.command += ["--pg_stat_statements.track_planning=on"]
    return postgres


def _copy(source: Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    # Unlike shutil, cp keeps the owner, which Postgres insists on.
    subprocess.run(["cp", "-a", source, destination], check=True)


class Template:
    def __init__(self, application: Application) -> None:
        source = Path(inspect.getfile(type(application))).parent
        # Sessions and recent activity age, so it is kept only for the day.
        recipe = [str(date.today()).encode(), *(path.read_bytes() for path in sorted(source.glob("*.*")))]
        self._folder = ROOT / "target/bench-apps" / source.name
        self.files, self._cookies = self._folder / "files", self._folder / hashlib.sha256(b"".join(recipe)).hexdigest()
        if not self._cookies.exists():
            print(f"Making the data for {application.title}.", flush=True)
            shutil.rmtree(self._folder, ignore_errors=True)
            self.files.mkdir(parents=True)
            self._cookies.write_bytes(pickle.dumps(self._make(application)))

    def _make(self, application: Application) -> Cookies:
        cookies: Cookies = defaultdict(dict)
        with new_postgres() as postgres:
            with psycopg.connect(postgres.url(), autocommit=True) as admin:
                admin.execute("create extension pg_stat_statements; create role app login")
                admin.execute("create database app owner app")
            site = Site(self.files, postgres.port)
            application.load(site)
            with psycopg.connect(postgres.url("app"), autocommit=True) as admin:
                admin.execute("vacuum (freeze, analyze)")
                # `walcache init` goes by these statistics, which should be those of traffic and not of the bulk load.
                admin.execute("select pg_stat_reset()")
            logins = [request for user in range(1, LOGGED_IN + 1) for request in application.log_in(user)]
            with application.server(site) as server:
                for request in logins + application.requests(Dice(0, 1), 200 * application.pace, 5):
                    server.ask(request, cookies[request.user])
            postgres.stop_signal = signal.SIGINT
            postgres.stop()
            _copy(postgres.folder / "data", self._folder / "data")
        return cookies

    def postgres(self) -> Postgres:
        postgres = new_postgres()
        _copy(self._folder / "data", postgres.folder / "data")
        return postgres

    def cookies(self) -> Cookies:
        cookies: Cookies = pickle.loads(self._cookies.read_bytes())
        return cookies
