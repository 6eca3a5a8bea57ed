// The parameters of other clients and frameworks, as the daemon takes them. docs/url-vectors.json has examples.

export interface Dialect {
  /** Those that only tune another client, with spaces between them. */
  ignored: string;
  /** Another client's name, and ours. */
  renamed: Record<string, string>;
  /** For each parameter, its values in lower case and the `name=value` that each stands for, if any. */
  phrases: Record<string, Record<string, string>>;
  /** Values from lax to strict. Where two spellings give one parameter, the stricter wins. */
  strictness: string[];
}

export const POSTGRES: Dialect = {
  ignored: `schema pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size
    max_connection_lifetime max_idle_connection_lifetime uselibpqcompat statement_timeout query_timeout
    lock_timeout idle_in_transaction_session_timeout max idle_timeout prepare conn_max_age conn_health_checks
    atomic_requests autocommit disable_server_side_cursors server_side_binding prepared_statement_cache_size
    command_timeout pool pool_size timeout checkout_timeout reaping_frequency prepared_statements advisory_locks
    schema_search_path encoding charset serverVersion pool_max_conns pool_min_conns pool_max_conn_lifetime
    pool_max_conn_idle_time default_query_exec_mode search_path timezone TimeZone statement-cache-capacity
    currentSchema prepareThreshold reWriteBatchedInserts socketTimeout stringtype tcpKeepAlive supa workaround`,
  renamed: {
    ApplicationName: "application_name",
    channelBinding: "channel_binding",
    connectTimeout: "connect_timeout",
    database: "dbname",
    "ssl-ca": "sslrootcert",
    "ssl-cert": "sslcert",
    "ssl-key": "sslkey",
    "ssl-mode": "sslmode",
    "ssl-root-cert": "sslrootcert",
  },
  phrases: {
    ssl: {
      ...all("0 false disable", "sslmode=disable"),
      ...all("1 true require no-verify", "sslmode=require"),
      ...Object.fromEntries(["allow", "prefer", "verify-ca", "verify-full"].map((mode) => [mode, `sslmode=${mode}`])),
    },
    sslaccept: { strict: "sslmode=verify-full", accept_invalid_certs: "" },
    targetServerType: all("any primary master", ""),
  },
  strictness: ["disable", "allow", "prefer", "no-verify", "require", "verify-ca", "verify-full"],
};

export const REDIS: Dialect = {
  ignored: `socket_timeout socket_connect_timeout socket_keepalive retry_on_timeout health_check_interval
    max_connections decode_responses encoding client_name timeout client_class key_prefix family connectTimeout
    commandTimeout maxRetriesPerRequest enableReadyCheck enableOfflineQueue lazyConnect keepAlive connectionName
    keyPrefix dial_timeout read_timeout write_timeout pool_size pool_timeout min_idle_conns max_retries`,
  renamed: {
    database: "db",
    pass: "password",
    ssl_ca_certs: "cacert",
    ssl_certfile: "cert",
    ssl_keyfile: "key",
    username: "user",
    virtual_host: "db",
  },
  phrases: {
    protocol: all("2 3 resp2 resp3", ""),
    skip_verify: yesOrNo("verify=none", ""),
    ssl: yesOrNo("tls=true", "tls=false"),
    tls: yesOrNo("tls=true", "tls=false"),
    ssl_cert_reqs: {
      ...all("none cert_none", "verify=none"),
      ...all("required cert_required optional cert_optional", "verify=full"),
    },
    ssl_check_hostname: yesOrNo("ssl_check_hostname=true", "ssl_check_hostname=false"),
  },
  strictness: [],
};

function all(values: string, meaning: string): Record<string, string> {
  return Object.fromEntries(values.split(" ").map((value) => [value, meaning]));
}

function yesOrNo(yes: string, no: string): Record<string, string> {
  return { ...all("true 1 yes", yes), ...all("false 0 no", no) };
}
