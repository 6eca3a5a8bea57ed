"""Redmine from Debian's package, as an instance of its own in a temporary folder, under Puma."""

import hashlib
import shutil
import subprocess
from datetime import date
from pathlib import Path

import psycopg
from psycopg import sql
from sandbox import ENVIRONMENT

from application import PASSWORD, Application, Dice, Request, Site
from web import WebServer

HOME = Path("/usr/share/redmine")
PROJECTS, USERS, ISSUES, WIKI_PAGES = 40, 400, 40_000, 20
# As in data.sql: user n has id 100 + n, and works on the projects whose ids leave the same remainder by this.
TEAMS = 4
GEMFILE = f"""
eval_gemfile "{HOME}/Gemfile"
gem "puma"
gem "pg" unless dependencies.any? {{ |gem| gem.name == "pg" }}
"""


def _instance(site: Site, *command: str | Path) -> WebServer:
    server = WebServer({"RAILS_ENV": "production", "RAILS_LOG_TO_STDOUT": 1, "SCHEMA": "/dev/null"})
    folder = server.folder
    (folder / "config").mkdir()
    (folder / "config/database.yml").write_text(f"production:\n  url: {site.database_url}\n")
    (folder / "config/secret_key.txt").write_text("only for this benchmark, and long enough")
    (folder / "Gemfile").write_text(GEMFILE)
    # Debian looks for an instance under a folder that only root may write.
    server.command += [f"REDMINE_INSTANCE=../../../..{folder}", f"BUNDLE_GEMFILE={folder}/Gemfile", *command]
    return server


def _project_of(issue: int) -> int:
    return (issue - 1) % PROJECTS + 1


def _member(dice: Dice, project: int) -> int:
    return (dice.user() - 1) // TEAMS * TEAMS + (project - 1) % TEAMS + 1


class Tracker(Application):
    title = "Redmine"
    contenders = ("proxy", "pgpool")
    # CSRF tokens, the random names of forms, and the time of day and age of a change.
    varying = r'"[\w+/=-]{86,88}"|-[0-9a-f]{8}"|\d\d:\d\d [AP]M|less than a minute|\d+ minutes?|about \d+ hours?'

    def load(self, site: Site) -> None:
        rake = _instance(site, "rake", "REDMINE_LANG=en")
        try:
            for task in "db:migrate", "redmine:load_default_data":
                subprocess.run([*rake.command, task], cwd=HOME, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
        finally:
            shutil.rmtree(rake.folder)
        hashed = hashlib.sha1(f"salt{hashlib.sha1(PASSWORD.encode()).hexdigest()}".encode()).hexdigest()
        sizes = {"projects": PROJECTS, "users": USERS, "issues": ISSUES, "wiki_pages": WIKI_PAGES, "teams": TEAMS}
        with psycopg.connect(site.database_url) as connection:
            data = sql.SQL(Path(__file__).with_name("data.sql").read_text())
            connection.execute(data.format(**sizes, password=hashed))

    def server(self, site: Site) -> WebServer:
        server = _instance(site, "puma", "--threads=1:1", f"--dir={HOME}", "--config=-")
        server.command += [f"--bind=tcp://127.0.0.1:{server.port}"]
        return server

    def log_in(self, user: int) -> list[Request]:
        form = {"username": f"user{user}", "password": PASSWORD}
        return [Request("", "/login", user), Request("", "/login", user, form), Request("", "/my/account", user)]

    def read(self, dice: Dice) -> Request:
        issue, project = dice.popular(ISSUES), dice.popular(PROJECTS)
        home = f"/projects/project-{project}"
        kind, path = dice.weighted(
            (45, "issue", f"/issues/{issue}"),
            (18, "issues", f"{home}/issues?page={dice.popular(3)}"),
            (12, "wiki", f"{home}/wiki/Page_{dice.popular(WIKI_PAGES)}"),
            (8, "overview", home),
            (7, "my page", "/my/page"),
            (5, "activity", f"{home}/activity"),
            (5, "time", f"{home}/time_entries"),
        )
        return Request(kind, path, _member(dice, _project_of(issue) if kind == "issue" else project))

    def write(self, dice: Dice) -> list[Request]:
        issue, chance = dice.popular(ISSUES), dice.random()
        user, home = _member(dice, _project_of(issue)), f"/projects/project-{_project_of(issue)}"
        page = Request("issue", f"/issues/{issue}", user)
        if chance < 0.6:
            change = {
                "_method": "patch",
                "issue[notes]": "Looked into it.",
                "issue[done_ratio]": dice.randrange(10) * 10,
            }
            return [Request("write", page.path, user, change), page]
        if chance < 0.8:
            entry = {"issue_id": issue, "hours": 1, "activity_id": 9, "spent_on": date.today()}
            return [Request("write", "/time_entries", user, {f"time_entry[{k}]": v for k, v in entry.items()}), page]
        new = {"issue[tracker_id]": 1, "issue[subject]": "Something else is wrong"}
        return [Request("write", f"{home}/issues", user, new), Request("issues", f"{home}/issues?page=1", user)]

    def write_in_sql(self, dice: Dice) -> Request:
        issue = dice.popular(ISSUES)
        update = f"update issues set subject = 'Renamed {dice.randrange(10**6)}' where id = {issue}"
        return Request("issue", f"/issues/{issue}", _member(dice, _project_of(issue)), sql=update)
