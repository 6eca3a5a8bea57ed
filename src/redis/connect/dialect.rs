//! Redis URLs as frameworks and drivers spell them. `docs/url-vectors.json` has examples.

use crate::net::dialect::Dialect;

const YES: &[&str] = &["true", "1", "yes"];
const NO: &[&str] = &["false", "0", "no"];

/// `tls` and `check_hostname` exist only as translations, for the parser to combine with the scheme and `verify`.
pub(super) const DIALECT: Dialect = Dialect {
    ignored: &[
        // redis-py, Celery and django-environ
        "socket_timeout",
        "socket_connect_timeout",
        "socket_keepalive",
        "retry_on_timeout",
        "health_check_interval",
        "max_connections",
        "decode_responses",
        "encoding",
        "client_name",
        "timeout",
        "client_class",
        "key_prefix",
        // ioredis. `family` picks IPv4 or IPv6, and walcache tries both.
        "family",
        "connectTimeout",
        "commandTimeout",
        "maxRetriesPerRequest",
        "enableReadyCheck",
        "enableOfflineQueue",
        "lazyConnect",
        "keepAlive",
        "connectionName",
        "keyPrefix",
        // go-redis
        "dial_timeout",
        "read_timeout",
        "write_timeout",
        "pool_size",
        "pool_timeout",
        "min_idle_conns",
        "max_retries",
    ],
    renamed: &[
        ("database", "db"),
        ("pass", "password"),
        ("ssl_ca_certs", "cacert"),
        ("ssl_certfile", "cert"),
        ("ssl_keyfile", "key"),
        ("username", "user"),
        ("virtual_host", "db"),
    ],
    phrases: &[
        ("protocol", &["2", "3", "resp2", "resp3"], None),
        ("skip_verify", YES, Some(("verify", "none"))),
        ("skip_verify", NO, None),
        ("ssl", YES, Some(("tls", "true"))),
        ("ssl", NO, Some(("tls", "false"))),
        ("ssl_cert_reqs", &["none", "CERT_NONE"], Some(("verify", "none"))),
        // To a client, Python's "optional" means "required".
        (
            "ssl_cert_reqs",
            &["required", "CERT_REQUIRED", "optional", "CERT_OPTIONAL"],
            Some(("verify", "full")),
        ),
        ("ssl_check_hostname", YES, Some(("ssl_check_hostname", "true"))),
        ("ssl_check_hostname", NO, Some(("ssl_check_hostname", "false"))),
        ("tls", YES, Some(("tls", "true"))),
        ("tls", NO, Some(("tls", "false"))),
    ],
    strictness: &[],
};
