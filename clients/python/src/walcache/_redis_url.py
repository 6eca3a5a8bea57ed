"""Redis URLs, as docs/connections.md has them. No message shows a value, since it could be a password."""

import re
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from ._dialect import Dialect, split_query
from ._errors import ConfigError

Address: TypeAlias = tuple[str, int]
Command: TypeAlias = tuple[str | bytes | int, ...]

_URL = re.compile(
    r"(?P<scheme>[a-z+]+)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/?]*))?@)?"
    r"(?P<hosts>[^@/?#]*)(?P<path>/[^?#@]*)?(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>insecure)?)?",
    re.IGNORECASE,
)
_SCHEME = re.compile(
    r"(?:redis|valkey)(?P<tls>s)?(?P<sentinel>\+sentinel)?|(?P<unix>(?:(?:redis|valkey)\+)?unix|redis\+socket)"
)
_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>\d{1,5})?)?")
_OWN = {"cacert", "cert", "key", "verify", "user", "password", "db", "sentinel_user", "sentinel_password"}
_YES, _NO = "true 1 yes", "false 0 no"
_DIALECT = Dialect(
    ignored="""
        socket_timeout socket_connect_timeout socket_keepalive retry_on_timeout health_check_interval max_connections
        decode_responses encoding client_name timeout client_class key_prefix family connectTimeout commandTimeout
        maxRetriesPerRequest enableReadyCheck enableOfflineQueue lazyConnect keepAlive connectionName keyPrefix
        dial_timeout read_timeout write_timeout pool_size pool_timeout min_idle_conns max_retries
    """,
    renamed={
        "database": "db",
        "pass": "password",
        "ssl_ca_certs": "cacert",
        "ssl_certfile": "cert",
        "ssl_keyfile": "key",
        "username": "user",
        "virtual_host": "db",
    },
    phrases={
        "protocol": {"2 3 resp2 resp3": ""},
        "skip_verify": {_YES: "verify=none", _NO: ""},
        "ssl": {_YES: "tls=true", _NO: "tls=false"},
        "tls": {_YES: "tls=true", _NO: "tls=false"},
        # To a client, Python's "optional" means "required".
        "ssl_cert_reqs": {
            "none cert_none": "verify=none",
            "required cert_required optional cert_optional": "verify=full",
        },
        "ssl_check_hostname": {_YES: "ssl_check_hostname=true", _NO: "ssl_check_hostname=false"},
    },
)


class Server(NamedTuple):
    host: str
    port: int
    is_sentinel: bool = False


@dataclass(frozen=True)
class Tls:
    verify: str
    cacert: str | None
    cert: str | None
    key: str | None

    @cached_property
    def context(self) -> ssl.SSLContext:
        """With `cacert` it trusts no other root, where redis-py would add the system's."""
        context = ssl.create_default_context(cafile=self.cacert)
        context.check_hostname = self.verify == "full"
        context.verify_mode = ssl.CERT_NONE if self.verify == "none" else ssl.CERT_REQUIRED
        if self.cert:
            context.load_cert_chain(self.cert, self.key)
        return context


@dataclass(frozen=True)
class RedisUrl:
    hosts: list[Address]
    socket: str | None
    sentinel_name: str | None
    db: int
    tls: Tls | None
    login: tuple[str | None, str | None] = field(repr=False)
    sentinel_login: tuple[str | None, str | None] = field(repr=False)

    def first_commands(self, server: Server) -> list[Command]:
        """What a new connection begins with."""
        user, password = self.sentinel_login if server.is_sentinel else self.login
        login: list[Command] = [("AUTH", user, password or "")] if user else [("AUTH", password)] if password else []
        return [*login, ("SELECT", self.db)] if self.db and not server.is_sentinel else login


def redis_source(given: object, module: str) -> object:
    """A parsed URL, the application's own client from that module of redis-py, or None."""
    if isinstance(given, str | None):
        return parse_redis_url(given) if given else None
    # Importing it takes longer than all the rest of this package.
    clients = import_module(module)
    if not isinstance(given, clients.Redis | clients.RedisCluster):
        raise ConfigError(f"Redis must be given as a URL, None, or a client from {module}")
    return given


def parse_redis_url(text: str) -> RedisUrl:
    url = _URL.fullmatch(text.strip())
    scheme = url and _SCHEME.fullmatch(url["scheme"].lower())
    if not url or not scheme:
        raise ConfigError(
            "the Redis URL must look like redis://user:PASSWORD@host:6379/0, or start with rediss, redis+sentinel "
            "or unix; percent-encode any @, /, ? or % in the password"
        )
    params = {name: unquote(url[name]) for name in ("user", "password") if url[name]}
    params |= _DIALECT.translate(split_query(url["query"] or "") + [("skip_verify", "true")] * bool(url["fragment"]))
    for name in params.keys() - _OWN - {"tls", "ssl_check_hostname"}:
        raise ConfigError(f"the Redis URL has an unknown parameter {name!r}: correct or remove it")
    path = [] if scheme["unix"] else [unquote(part) for part in (url["path"] or "").split("/") if part]
    sentinel_name = path.pop(0) if scheme["sentinel"] and path else None
    if scheme["sentinel"] and not sentinel_name:
        raise ConfigError("a Sentinel URL needs the primary's name: redis+sentinel://host1,host2/NAME")
    if scheme["unix"] and not url["path"]:
        raise ConfigError("a socket's URL needs its path: unix:///run/redis.sock")
    db = params.get("db", "/".join(path) or "0")
    if not db.isdecimal():
        raise ConfigError("the database in the Redis URL must be a number")
    default_port = 26379 if sentinel_name else 6379
    return RedisUrl(
        hosts=[_address(host, default_port) for host in url["hosts"].split(",")],
        socket=unquote(url["path"]) if scheme["unix"] else None,
        sentinel_name=sentinel_name,
        db=int(db),
        tls=_tls(params, bool(scheme["tls"])),
        login=(params.get("user"), params.get("password")),
        sentinel_login=(params.get("sentinel_user"), params.get("sentinel_password")),
    )


def _address(text: str, default_port: int) -> Address:
    host = _HOST.fullmatch(text)
    if not host or int(host["port"] or 0) > 65535:
        raise ConfigError("a host in the Redis URL must be host, host:port or [IPv6 address]:port")
    return unquote(host["v6"] or host["name"] or "localhost"), int(host["port"] or default_port)


def _tls(params: dict[str, str], by_scheme: bool) -> Tls | None:
    verify = params.get("verify", "full")
    if verify == "full" and params.get("ssl_check_hostname") == "false":
        verify = "ca"
    if by_scheme and params.get("tls") == "false":
        raise ConfigError("the Redis URL starts with rediss:// but turns TLS off: keep one of the two")
    if not (by_scheme or params.get("tls") == "true"):
        if params.keys() & {"cacert", "cert", "key", "verify", "ssl_check_hostname"}:
            raise ConfigError("the Redis URL has a TLS parameter but no TLS: start it with rediss://")
        return None
    if verify not in ("full", "ca", "none"):
        raise ConfigError("verify in the Redis URL must be full, ca or none")
    if verify == "ca" and "cacert" not in params:
        raise ConfigError("a Redis URL that skips the host name needs cacert, or any public certificate would pass")
    if ("cert" in params) != ("key" in params):
        raise ConfigError("cert and key in the Redis URL go together")
    return Tls(verify, params.get("cacert"), params.get("cert"), params.get("key"))
