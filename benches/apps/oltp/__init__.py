"""sysbench: a request is a transaction of `oltp_read_only`, or if it writes, of `oltp_read_write`."""

import subprocess
from dataclasses import replace
from pathlib import Path

from sandbox import ENVIRONMENT

from application import Application, Dice, Request, Site

ROWS = 200_000
# Fourteen reads, and four ids for the writes.
IDS = 18


def _command(site: Site, *arguments: str) -> list[str]:
    connection = ["--pgsql-host=127.0.0.1", f"--pgsql-port={site.postgres_port}", "--pgsql-user=app", "--pgsql-db=app"]
    options = ["--db-driver=pgsql", f"--table-size={ROWS}", "--rand-seed=1", "--time=86400", "--verbosity=1"]
    return ["env", "PGSSLMODE=disable", "sysbench", *connection, *options, *arguments]


class Sysbench(subprocess.Popen[str]):
    def __init__(self, site: Site) -> None:
        command = _command(site, str(Path(__file__).with_name("requests.lua")), "run")
        super().__init__(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def ask(self, request: Request, cookies: dict[str, str]) -> str:
        assert self.stdin and self.stdout
        self.stdin.write(f"{request.kind} {request.path}\n")
        if not (rows := self.stdout.readline())[:1].isdigit():
            raise RuntimeError(f"sysbench gave no rows: {rows}")
        return rows


class Oltp(Application):
    title = "sysbench"
    contenders = ("proxy", "pgpool")
    pace = 3

    def load(self, site: Site) -> None:
        subprocess.run(_command(site, "oltp_read_write", "prepare"), env=ENVIRONMENT, check=True, capture_output=True)

    def server(self, site: Site) -> Sysbench:
        return Sysbench(site)

    def read(self, dice: Dice) -> Request:
        return Request("read", " ".join(str(dice.popular(ROWS)) for _ in range(IDS)))

    def write(self, dice: Dice) -> list[Request]:
        read = self.read(dice)
        return [replace(read, kind="write", form={}), replace(read, path=" ".join(reversed(read.path.split())))]

    def write_in_sql(self, dice: Dice) -> Request:
        read = self.read(dice)
        return replace(read, sql=f"update sbtest1 set c = '{dice.randrange(10**9)}' where id = {read.path.split()[0]}")
