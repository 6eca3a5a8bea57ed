"""Redis URLs, as docs/connections.md has them. No message shows a value, since it could be a password."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import unquote

from ._dialect import Dialect, split_query
from ._errors import ConfigError

Address: TypeAlias = tuple[str, int]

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


@dataclass(frozen=True)
class RedisUrl:
    hosts: list[Address]
    socket: str | None
    sentinel_name: str | None
    db: int
    tls: dict[str, Any]
    login: dict[str, str | None] = field(repr=False)
    sentinel_login: dict[str, str | None] = field(repr=False)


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
        login={"username": params.get("user"), "password": params.get("password")},
        sentinel_login={"username": params.get("sentinel_user"), "password": params.get("sentinel_password")},
    )


def _address(text: str, default_port: int) -> Address:
    host = _HOST.fullmatch(text)
    if not host or int(host["port"] or 0) > 65535:
        raise ConfigError("a host in the Redis URL must be host, host:port or [IPv6 address]:port")
    return unquote(host["v6"] or host["name"] or "localhost"), int(host["port"] or default_port)


def _tls(params: dict[str, str], by_scheme: bool) -> dict[str, Any]:
    verify = params.get("verify", "full")
    if verify == "full" and params.get("ssl_check_hostname") == "false":
        verify = "ca"
    if by_scheme and params.get("tls") == "false":
        raise ConfigError("the Redis URL starts with rediss:// but turns TLS off: keep one of the two")
    if not (by_scheme or params.get("tls") == "true"):
        if params.keys() & {"cacert", "cert", "key", "verify", "ssl_check_hostname"}:
            raise ConfigError("the Redis URL has a TLS parameter but no TLS: start it with rediss://")
        return {}
    if verify not in ("full", "ca", "none"):
        raise ConfigError("verify in the Redis URL must be full, ca or none")
    if verify == "ca" and "cacert" not in params:
        raise ConfigError("a Redis URL that skips the host name needs cacert, or any public certificate would pass")
    if ("cert" in params) != ("key" in params):
        raise ConfigError("cert and key in the Redis URL go together")
    return {
        "ssl": True,
        "ssl_cert_reqs": "none" if verify == "none" else "required",
        "ssl_check_hostname": verify == "full",
        "ssl_ca_certs": params.get("cacert"),
        "ssl_certfile": params.get("cert"),
        "ssl_keyfile": params.get("key"),
    }
