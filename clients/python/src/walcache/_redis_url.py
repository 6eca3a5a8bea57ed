"""Redis URLs, as docs/connections.md has them. No message shows a value, since it could be a password."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import unquote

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
_SYNONYMS = {
    "ssl_ca_certs": "cacert",
    "ssl_certfile": "cert",
    "ssl_keyfile": "key",
    "username": "user",
    "pass": "password",
    "virtual_host": "db",
}
_TRANSLATIONS = {
    "ssl_cert_reqs": {"none": "none", "optional": "full", "required": "full"},
    "ssl_check_hostname": {"true": "full", "false": "ca"},
}
_IGNORED = {
    *("family", "protocol", "timeout", "client_name", "decode_responses", "encoding", "encoding_errors"),
    *("health_check_interval", "max_connections", "retry_on_timeout"),
    *("socket_connect_timeout", "socket_keepalive", "socket_timeout"),
}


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
    params |= _parameters(url["query"] or "") | ({"verify": "none"} if url["fragment"] else {})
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


def _parameters(query: str) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, has_value, value = map(unquote, pair.partition("="))
        name = _SYNONYMS.get(name, name)
        if name in _TRANSLATIONS:
            verify = _TRANSLATIONS[name].get(value.lower().removeprefix("ssl.").removeprefix("cert_"))
            if verify is None:
                raise ConfigError(f"{name} in the Redis URL must be one of {', '.join(_TRANSLATIONS[name])}")
            params["verify"] = min(
                verify, params.get("verify", "full"), key=lambda mode: (mode != "none", mode != "ca")
            )
        elif name in _OWN:
            params[name] = value
        elif name not in _IGNORED:
            shown = repr(name) if has_value else "with no value"
            raise ConfigError(f"the Redis URL has an unknown parameter {shown}: correct or remove it")
    return params


def _address(text: str, default_port: int) -> Address:
    host = _HOST.fullmatch(text)
    if not host or int(host["port"] or 0) > 65535:
        raise ConfigError("a host in the Redis URL must be host, host:port or [IPv6 address]:port")
    return unquote(host["v6"] or host["name"] or "localhost"), int(host["port"] or default_port)


def _tls(params: dict[str, str], is_on: bool) -> dict[str, Any]:
    verify = params.get("verify", "full")
    if not is_on:
        if params.keys() & {"cacert", "cert", "key", "verify"}:
            raise ConfigError("the Redis URL has a TLS parameter but no TLS: start it with rediss://")
        return {}
    if verify not in ("full", "ca", "none"):
        raise ConfigError("verify in the Redis URL must be full, ca or none")
    if verify == "ca" and "cacert" not in params:
        raise ConfigError("verify=ca in the Redis URL needs cacert, or any public certificate would pass")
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
