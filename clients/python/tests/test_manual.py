"""The manual's links, and its examples in shell, SQL and TOML. test_examples.py has those of the Python pages."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack

import psycopg
import pytest
from sandbox import ENVIRONMENT, ROOT, WALCACHE, Postgres, Process, Redis, until
from support import until_hit

import walcache

PAGES = [page for pattern in ("*.md", "docs/*.md", "clients/*/*.md", "examples/*/*.md") for page in ROOT.glob(pattern)]
# Error messages, alerts and comments in these name pages too.
SOURCES = ["src", "deploy", "benches/compare", "clients/python/src", "clients/node/src"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page, language):
    return [code for found, code in FENCED.findall((ROOT / page).read_text()) if found == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def leads_somewhere(link, folder):
    path, _, anchor = link.partition("#")
    if not (target := folder / path).exists():
        return False
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor else []
    return not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_link_leads_somewhere():
    links = [
        (page, page.name + link if link.startswith("#") else link, page.parent)
        for page in PAGES
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page))
    ]
    files = [file for source in SOURCES for file in (ROOT / source).rglob("*") if file.is_file()]
    for file in files:
        named = re.findall(r"\bdocs/[\w-]+\.(?:md|json|svg)(?:#[\w-]+)?", file.read_text(errors="ignore"))
        links += [(file, link, ROOT) for link in named]
    assert {file.suffix for file, _, _ in links} >= {".md", ".rs", ".yml"}
    assert [(str(file), link) for file, link, folder in links if not leads_somewhere(link, folder)] == []


@pytest.fixture(scope="module")
def servers():
    """Of their own, since the examples use the default name, and make roles."""
    with Postgres() as postgres, Redis() as redis:
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            admin.execute((ROOT / "sql/shop.sql").read_text())
        yield postgres, redis


class Terminal:
    """An empty folder, with the two URLs set and the sample shop behind them."""

    def __init__(self, servers, folder, stack):
        (self.postgres, self.redis), self.folder, self.stack = servers, folder, stack
        (folder / "bin").mkdir()
        (folder / "bin/walcache").symlink_to(WALCACHE)
        (folder / "bin/psql").symlink_to(self.postgres.command[0].with_name("psql"))
        self.variables = {
            "PATH": f"{folder / 'bin'}:{ENVIRONMENT['PATH']}",
            "DATABASE_URL": self.postgres.url(),
            "ADMIN_URL": self.postgres.url(),
            "REDIS_URL": self.redis.url,
            "WALCACHE_LISTEN": "127.0.0.1:0",
        }

    def run(self, script):
        environment = ENVIRONMENT | self.variables
        return subprocess.check_output(["bash", "-ec", script], cwd=self.folder, env=environment, text=True, timeout=60)

    def start(self, line):
        """Runs a command that stays. Its address, or else its proxy's, is moved to a free port."""
        process = Process()
        line = re.sub(r"(--proxy|--listen)( 127\S+)?", rf"\1 127.0.0.1:{process.port}", line)
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        process.command = ["env", *variables, "bash", "-c", f"cd {shlex.quote(str(self.folder))} && exec {line}"]
        return self.stack.enter_context(process)

    def until_serving(self, name="walcache"):
        def states():
            status = json.loads(self.run(f"walcache status --json --name {name} 2>/dev/null || echo {{}}"))
            return {table["state"] for table in status.get("tables", [])}

        until(lambda: states() == {"serving"})

    def serve(self):
        self.start("walcache run --listen")
        self.until_serving()

    def sql(self, script):
        self.run(f"psql \"$ADMIN_URL\" -v ON_ERROR_STOP=1 <<'END'\n{script}\nEND")


@pytest.fixture
def terminal(servers, tmp_path):
    with ExitStack() as stack:
        terminal = Terminal(servers, tmp_path, stack)
        yield terminal
    terminal.run('walcache teardown --yes --postgres "$ADMIN_URL"')


def test_two_commands_give_an_application_hits_that_are_never_stale(terminal):
    [readme], [page] = examples("README.md", "sh"), examples("docs/proxy.md", "sh")
    assert shlex.split(readme, comments=True) == shlex.split(page, comments=True)
    init, run = readme.splitlines()
    terminal.run(init)
    url = f"postgres://postgres@127.0.0.1:{terminal.start(run).port}/postgres"
    with psycopg.connect(url, autocommit=True) as application:

        def name():
            return application.execute("select name from customers where id = %s", [7]).fetchone()[0]

        terminal.until_serving()
        until(lambda: name() and re.search(r"\b[1-9]\d* hits", terminal.run("walcache top")))
        terminal.sql("update customers set name = 'Changed' where id = 7")
        assert name() == "Changed"


def test_the_commands_give_what_the_pages_say(terminal):
    terminal.run("walcache init")
    terminal.serve()
    command, _, shown = examples("docs/statements.md", "console")[0].partition("\n")
    assert terminal.run(command.removeprefix("$ ")) == shown
    line, customer, orders, counts = map(json.loads, terminal.run(*examples("docs/commands.md", "sh")).splitlines())
    assert (line["line"], customer["id"], orders[0]["id"], counts) == (2, 42, 10, [{"count": 1667}])
    terminal.sql(*examples("docs/alerts.md", "sql"))
    with psycopg.connect(terminal.postgres.url()) as connection:
        assert len(connection.execute(*examples("docs/protocol.md", "sql")).fetchone()[-1]) == 3


def test_the_readers_redis_user_is_enough_for_the_packages_example(terminal):
    terminal.run("walcache init")
    terminal.serve()
    rule = re.search(r"^ACL SETUSER app .*", (ROOT / "docs/connections.md").read_text(), re.MULTILINE)[0]
    terminal.redis.client.execute_command(*rule.split())
    redis_url = terminal.redis.url.replace("//", "//app:PASSWORD@")
    names = {"walcache": walcache, "postgres_url": terminal.postgres.url(), "redis_url": redis_url}
    exec(examples("clients/python/README.md", "python")[0], names)
    with names["cache"] as cache:
        assert until_hit(cache, lambda: cache.table("customers").get(42)) == names["customer"]
        assert until_hit(cache, lambda: cache.table("orders").list({"customer_id": 40}))[0]["id"] == 10
        until(lambda: terminal.redis.client.keys("walcache:~query:*"))
    assert terminal.redis.client.acl_log() == []
    assert examples("clients/python/README.md", "python")[1] == examples("docs/django.md", "python")[0]


def test_an_administrator_sets_up_the_example_configuration_for_a_role_that_owns_nothing(terminal):
    terminal.sql("""
        create role app; create schema billing; create table billing.invoices (id int primary key, card_token text);
        insert into billing.invoices values (1, 'secret');""")
    terminal.sql(*examples("docs/operations.md", "sql"))
    (terminal.folder / "walcache.toml").write_text(examples("docs/configuration.md", "toml")[0])
    terminal.variables["DATABASE_URL"] = terminal.postgres.url().replace("postgres@", "walcache@")
    terminal.run(*examples("docs/operations.md", "sh"))
    terminal.serve()
    terminal.run("walcache warm billing.invoices")
    assert terminal.redis.client.get("invoice:1") == b'{"id":1}'


def test_two_installations_split_the_tables(servers, tmp_path):
    with ExitStack() as stack:
        terminal = Terminal(servers, tmp_path, stack)
        for line in examples("docs/scaling.md", "sh")[0].splitlines():
            terminal.start(line)
        for name in "accounts", "sales":
            terminal.until_serving(name)
        terminal.run("walcache warm --name sales orders")
        assert json.loads(terminal.redis.client.get("sales:orders:10"))["customer_id"] == 40
    terminal.run("walcache teardown --yes --name accounts; walcache teardown --yes --name sales")
