"""Throwaway servers on the loopback interface, for the tests, the benchmark and the example shop."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import redis

T = TypeVar("T")
P = TypeVar("P", bound="Process")

ROOT = Path(__file__).resolve().parents[3]
WALCACHE = Path(os.environ.get("WALCACHE") or ROOT / "target/debug/walcache").absolute()
# These would beat a configuration file, and could name a real server.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("WALCACHE", "PG"))}
# Neither Postgres nor PgBouncer runs as root.
UNPRIVILEGED = "nobody" if os.geteuid() == 0 else None
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_POSTGRES_HOMES = ["usr/lib/postgresql/*/bin", "opt/homebrew/opt/postgresql@*/bin", "usr/local/opt/postgresql@*/bin"]


def until(condition: Callable[[], T], seconds: float = 30) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not hold within {seconds} s")
        time.sleep(0.01)
    return result


def free_port() -> int:
    """It is left in TIME_WAIT, so that for a minute nobody else is given it, while a server can still bind it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def program(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"


def postgres_program(name: str) -> Path:
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    installed = sorted((folder for home in _POSTGRES_HOMES for folder in Path("/").glob(home)), reverse=True)
    for folder in [Path(os.environ["PG_BIN"])] if os.environ.get("PG_BIN") else on_path + installed:
        if (folder / "initdb").exists():
            return folder / name
    raise FileNotFoundError("there is no Postgres server: install one, or set PG_BIN to the folder of initdb")


class Process:
    """A program with a port and a folder of its own. As a context manager, it starts and then removes itself."""

    user: str | None = None
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="walcache-"))
        self.command: list[str | Path] = []
        if self.user:
            shutil.chown(self.folder, self.user)

    def probe(self) -> None:
        socket.create_connection(("127.0.0.1", self.port)).close()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=ENVIRONMENT, user=self.user, stdout=log, stderr=log
            )
        until(self.is_ready, 60)

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command[0]} exited:\n{(self.folder / 'log').read_text()}")
        with suppress(OSError, psycopg.OperationalError, redis.RedisError):
            self.probe()
            return True
        return False

    def stop(self) -> None:
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            # On a busy machine its threads run on for a while.
            os.waitpid(self.process.pid, os.WUNTRACED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self: P) -> P:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "process"):
            self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(Process):
    user, stop_signal = UNPRIVILEGED, signal.SIGQUIT

    def __init__(self) -> None:
        super().__init__()
        data = self.folder / "data"
        options = ["--auth=trust", "--username=postgres", "--no-sync", "--encoding=UTF8", "--locale=C"]
        initdb = [str(postgres_program("initdb")), *options, str(data)]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)
        settings = "listen_addresses=127.0.0.1 unix_socket_directories= wal_level=logical fsync=off timezone=UTC"
        self.command = [postgres_program("postgres"), "-D", data, f"--port={self.port}", "--max_replication_slots=100"]
        self.command += [f"--{setting}" for setting in [*settings.split(), "max_slot_wal_keep_size=20GB"]]

    def url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    def probe(self) -> None:
        psycopg.connect(self.url()).close()


class Redis(Process):
    def __init__(self, *config: str, sentinel: bool = False) -> None:
        super().__init__()
        program = os.environ.get("REDIS_SERVER") or shutil.which("redis-server") or "valkey-server"
        (self.folder / "conf").write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", *config, ""]))
        self.command = [program, self.folder / "conf", *(["--sentinel"] if sentinel else ["--save", ""])]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client: Any = redis.Redis.from_url(self.url, protocol=2)


class Daemon(Process):
    def __init__(self, postgres_url: str, redis_url: str, config: str) -> None:
        super().__init__()
        urls = f'postgres = "{postgres_url}"\nredis = "{redis_url}"\nlisten = "127.0.0.1:{self.port}"\n'
        (self.folder / "walcache.toml").write_text(urls + config)
        self.command = [WALCACHE, "run"]

    def probe(self) -> None:
        _DIRECT.open(f"http://127.0.0.1:{self.port}/readyz", timeout=5).close()


class Proxy(Process):
    def __init__(self, postgres_url: str, redis_url: str, *flags: str) -> None:
        super().__init__()
        self.metrics = f"127.0.0.1:{free_port()}"
        addresses = ["--proxy", f"127.0.0.1:{self.port}", "--proxy-metrics", self.metrics]
        self.command = [WALCACHE, "proxy", "--postgres", postgres_url, "--redis", redis_url, *addresses, *flags]

    def reads(self) -> Counter[str]:
        with _DIRECT.open(f"http://{self.metrics}/metrics", timeout=30) as response:
            page = response.read().decode()
        return Counter({name: int(count) for name, count in re.findall(r'reads_total{outcome="(\w+)"} (\d+)', page)})

    def resident_mib(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1024


class Pgpool(Process):
    user, stop_signal = UNPRIVILEGED, signal.SIGINT

    def __init__(self, postgres_port: int) -> None:
        super().__init__()
        folders = ["socket_dir", "unix_socket_directories", "pcp_socket_dir", "logdir", "memqcache_oiddir"]
        settings = dict.fromkeys(folders, str(self.folder)) | {
            "backend_clustering_mode": "streaming_replication",
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "pcp_listen_addresses": "",
            "pid_file_name": self.folder / "pid",
            "backend_hostname0": "127.0.0.1",
            "backend_port0": postgres_port,
            "backend_weight0": 1,
            "num_init_children": 40,
            "pool_passwd": "",
            "sr_check_period": 0,
            "memory_cache_enabled": "on",
        }
        (self.folder / "conf").write_text("".join(f"{name} = '{value}'\n" for name, value in settings.items()))
        (self.folder / "pcp").touch()
        self.command = [program("pgpool"), "-n", "-f", self.folder / "conf", "-F", self.folder / "pcp"]
