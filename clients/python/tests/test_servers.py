"""Every kind of read, blocking and async, on each kind of server."""

import asyncio
import inspect
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import pytest
import redis
import redis.asyncio
from psycopg_pool import AsyncConnectionPool
from sandbox import UNPRIVILEGED, Process, Redis, free_port, until
from support import READS, routes, until_hit

import walcache
from walcache import _connections


class Blocking:
    """Lets the blocking tests drive an AsyncCache."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        def call(*args, **kwargs):
            result = getattr(self._target, name)(*args, **kwargs)
            if inspect.isawaitable(result):
                return self._loop.run_until_complete(result)
            return Blocking(result, self._loop) if name in ("table", "after") else result

        return call


@pytest.fixture
def loop(stack):
    loop = asyncio.new_event_loop()
    stack.callback(loop.close)
    return loop


@pytest.fixture
def both(site, loop):
    def caches(postgres=None, redis=None, **options):
        options = {"name": site.name, "redis_timeout": 30} | options
        awaited = Blocking(walcache.AsyncCache(postgres or site.url, redis or site.redis.url, **options), loop)
        site.stack.callback(awaited.close)
        return [site.cache(postgres, redis, **options), awaited]

    return caches


def check(site, caches):
    for cache in caches:
        site.sql("update orders set rank = rank + 1")
        site.check_every_read_hits(cache.after(cache.token()))


def test_tls_with_a_login_and_a_socket(site, stack, both, tmp_path, monkeypatch):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    for name, files in ("cache", [key, certificate]), ("other", [tmp_path / "other.key", tmp_path / "other.pem"]):
        names = ["-subj", f"/CN={name}", "-keyout", files[0], "-out", files[1]]
        subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = [f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}", f"tls-ca-cert-file {certificate}"]
    server = stack.enter_context(Redis(*tls, "unixsocket redis.sock", "user app on >p@ss ~* &* +@all"))
    site.with_orders(redis_url=server.url + "/2")
    url = f"rediss://app:p%40ss@127.0.0.1:{port}/2?cert={certificate}&key={key}"
    check(site, both(redis=f"{url}&cacert={certificate}") + both(redis=f"{url}&ssl_cert_reqs=CERT_NONE"))
    check(site, both(redis=f"unix://{server.folder}/redis.sock?db=2"))

    def is_refused(url):
        return all(routes(c, lambda c=c: c.table("orders").get(1))[1] == {"redis_down"} for c in both(redis=url))

    assert is_refused(url)
    assert is_refused(f"{url}&cacert={certificate}".replace("127.0.0.1", "localhost"))
    assert is_refused(f"{url}&cacert={certificate}".replace("p%40ss", "wrong"))
    # The server's certificate is now among the system's roots, which `cacert` must replace.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert not is_refused(url)
    assert is_refused(f"{url}&verify=ca&cacert={tmp_path}/other.pem")


def test_sentinel_and_a_list_of_hosts_follow_a_failover(site, stack, both):
    primary = stack.enter_context(Redis("repl-diskless-sync-delay 0"))
    replica = stack.enter_context(Redis(f"replicaof 127.0.0.1 {primary.port}"))
    until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    sentinel = stack.enter_context(Redis(f"sentinel monitor main 127.0.0.1 {primary.port} 1", sentinel=True))
    url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main"
    site.with_orders(redis_url=url)
    caches = both(redis=url) + both(redis=f"redis://127.0.0.1:{replica.port},127.0.0.1:{primary.port}")
    check(site, caches)
    until(lambda: [found["flags"] for found in sentinel.client.sentinel_slaves("main")] == ["slave"])

    def fails_over():
        # It refuses until it has heard enough from the replica.
        with suppress(redis.ResponseError):
            return sentinel.client.execute_command("SENTINEL", "FAILOVER", "main")

    until(fails_over)
    until(lambda: int(sentinel.client.sentinel_master("main")["port"]) == replica.port)
    primary.stop()
    check(site, caches)


def test_a_reader_leaves_a_primary_that_was_demoted(site, stack, both, monkeypatch):
    monkeypatch.setattr("walcache._redis.RELOCATE_SECONDS", 0)
    old = stack.enter_context(Redis("repl-diskless-sync-delay 0"))
    new = stack.enter_context(Redis(f"replicaof 127.0.0.1 {old.port}", "repl-diskless-sync-delay 0"))
    url = f"{old.url},127.0.0.1:{new.port}"
    site.with_orders(redis_url=url)
    caches = both(redis=url)
    for cache in caches:
        until_hit(cache, lambda cache=cache: cache.table("orders").get(1))
    new.client.replicaof("no", "one")
    old.client.replicaof("127.0.0.1", new.port)
    for key, cache in enumerate(caches, start=2):
        until_hit(cache, lambda cache=cache, key=key: cache.table("orders").get(key))


def test_an_idle_connection_that_redis_closed_costs_no_hit(site):
    cache = site.with_orders().cache(local=0)
    until_hit(cache, lambda: cache.table("orders").get(1))
    for client in site.redis.client.client_list():
        if client["cmd"] == "mget":
            site.redis.client.client_kill_filter(_id=client["id"])
    assert routes(cache, lambda: cache.table("orders").get(1))[1] == {"hits"}


def test_cluster(site, stack, both, monkeypatch):
    buses = [free_port(), free_port()]
    nodes = [stack.enter_context(Redis("cluster-enabled yes", f"cluster-port {bus}")) for bus in buses]
    for number, node in enumerate(nodes):
        node.client.execute_command("CLUSTER ADDSLOTSRANGE", number * 8192, number * 8192 + 8191)
    nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, buses[1])
    until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    url = f"redis://127.0.0.1:{free_port()},127.0.0.1:{nodes[0].port}"
    site.with_orders(redis_url=url)
    own = stack.enter_context(redis.RedisCluster("127.0.0.1", nodes[1].port, decode_responses=True))
    check(site, [*both(redis=url), *both(redis=url, local=0, exact=True), site.cache(redis=own, local=0)])
    assert all(node.client.keys(f"{site.name}:orders:*") for node in nodes)

    # A node that hangs costs one read one timeout, with no second try.
    cache, timeouts, round_trip = site.cache(redis=url, local=0, redis_timeout=0.3), [], _connections._round_trip
    rows = until_hit(cache, lambda: cache.table("orders").get_many(range(1, 7)))

    async def counted(*arguments):
        try:
            return await round_trip(*arguments)
        except TimeoutError:
            timeouts.append(threading.current_thread())
            raise

    monkeypatch.setattr(_connections, "_round_trip", counted)
    with nodes[0].frozen(), nodes[1].frozen():
        for _ in range(3):
            assert routes(cache, lambda: cache.table("orders").get_many(range(1, 7))) == (rows, {"redis_down"})
    assert timeouts.count(threading.current_thread()) == 1


def test_a_reader_outlives_the_one_cluster_node_in_its_url(site, stack, both):
    buses = [free_port(), free_port()]
    config = ["cluster-enabled yes", "cluster-node-timeout 1000", "repl-diskless-sync-delay 0"]
    # The Cluster lists a replica only once its offset has moved.
    config.append("repl-ping-replica-period 1")
    first, second = nodes = [stack.enter_context(Redis(*config, f"cluster-port {bus}")) for bus in buses]
    first.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    first.client.execute_command("CLUSTER MEET", "127.0.0.1", second.port, buses[1])
    until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    second.client.execute_command("CLUSTER REPLICATE", first.client.execute_command("CLUSTER MYID"))
    until(lambda: second.client.info("replication").get("master_link_status") == "up")
    until(lambda: len(first.client.execute_command("CLUSTER SLOTS")[0]) == 4)
    site.with_orders(redis_url=f"{first.url},127.0.0.1:{second.port}")
    caches = both(redis=first.url, local=0)
    check(site, caches)
    first.stop()
    second.client.execute_command("CLUSTER FAILOVER", "TAKEOVER")
    check(site, caches)


class HidesCluster(socketserver.BaseRequestHandler):
    """Passes a Cluster's only node off as a single Redis. It still refuses an MGET across slots."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.node_port)) as node, suppress(OSError):
            while True:
                for source in select.select([self.request, node], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    hidden = data.replace(b"mode\r\n$7\r\ncluster", b"mode\r\n$10\r\nstandalone")
                    (self.request if source is node else node).sendall(hidden)


def test_a_sharded_redis_behind_one_address(site, stack, both):
    node = stack.enter_context(Redis("cluster-enabled yes", f"cluster-port {free_port()}"))
    node.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    until(lambda: node.client.cluster("info")["cluster_state"] == "ok")
    proxy = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), HidesCluster))
    proxy.node_port, proxy.daemon_threads = node.port, True
    threading.Thread(target=proxy.serve_forever).start()
    stack.callback(proxy.shutdown)
    url = f"redis://127.0.0.1:{proxy.server_address[1]}"
    site.with_orders(redis_url=url)
    assert site.sql(f"select settings->'sharded' as sharded from {site.name}.manifest") == [{"sharded": True}]
    check(site, both(redis=url))


class PgBouncer(Process):
    user = UNPRIVILEGED

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        self.command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "ini"]


def test_pgbouncer_in_transaction_mode(site, stack, both):
    pooler = stack.enter_context(PgBouncer(site.with_orders().postgres))
    caches = both(f"postgresql+psycopg://postgres@127.0.0.1:{pooler.port}/postgres?pgbouncer=true")
    check(site, caches + both(f"postgres://postgres@127.0.0.1:{pooler.port}/postgres", exact=True))
    for cache in caches * 10:
        assert cache.table("orders").get_by("number", "none") is None
        assert cache.query("select %s::int as n", [1]) == [{"n": 1}]


def test_a_reader_that_may_neither_write_nor_publish(site, both):
    site.with_orders().check_every_read_hits(site.cache())
    site.redis.client.execute_command("ACL SETUSER", site.name, "on", ">pw", f"%R~{site.name}:*", "+mget")
    for cache in both(redis=site.redis.url.replace("//", f"//{site.name}:pw@")):
        assert routes(cache, lambda cache=cache: cache.table("orders").get(9))[1] == {"misses"}
        assert routes(cache, lambda cache=cache: cache.table("orders").get(1))[1] == {"hits"}
        site.check_every_read_hits(cache)


def test_the_applications_own_async_pool_and_client(site, loop):
    async def main():
        client = redis.asyncio.Redis.from_url(site.redis.url, decode_responses=True)
        async with AsyncConnectionPool(site.url, min_size=1, open=False) as pool:
            async with walcache.AsyncCache(pool, client, name=site.name) as cache:
                rows = await asyncio.gather(*(cache.table("orders").get(n % 6 + 1) for n in range(300)))
                assert [row["id"] for row in rows] == [n % 6 + 1 for n in range(300)]
                assert cache.stats()["hits"] == 300

                slow = asyncio.ensure_future(cache.query("select pg_sleep(60)"))
                while not site.sql("select 1 from pg_stat_activity where query = 'select pg_sleep(60)'"):
                    await asyncio.sleep(0.01)
                slow.cancel()
                assert await cache.query("select 1 as n") == [{"n": 1}]
            async with pool.connection() as connection:
                assert not connection.autocommit
        assert await client.ping()
        await client.aclose()

    warmer = site.with_orders().cache()
    until_hit(warmer, lambda: warmer.table("orders").get_many(range(1, 7)))
    loop.run_until_complete(asyncio.wait_for(main(), 50))


def test_an_async_cache_goes_on_without_redis_and_hits_when_it_is_back(site, stack, both):
    server = stack.enter_context(Redis())
    site.with_orders(redis_url=server.url)
    _, cache = both(redis=server.url, redis_timeout=0.5, local=0)
    until_hit(cache, lambda: cache.table("orders").get(1))
    with server.frozen():
        for read, sql in READS[:5]:
            assert routes(cache, lambda read=read: read(cache)) == (site.sql(sql), {"redis_down"})
    site.check_every_read_hits(cache)
