/** What shapes the results that a connection gives. */
export interface Session {
  /** Equal for two connections that give the same results. */
  readonly fingerprint: string;
  /** Temporary tables may hide the cached ones. */
  readonly hasTemporarySchema: boolean;
  /** Transactions see one snapshot throughout, which rules query entries out. */
  readonly keepsSnapshot: boolean;
  /** The types whose text here is not the text that cached rows are made from. */
  readonly differing: ReadonlySet<string>;
}

const SETTINGS = [
  "TimeZone",
  "DateStyle",
  "IntervalStyle",
  "bytea_output",
  "extra_float_digits",
  "lc_monetary",
  "lc_numeric",
  "lc_time",
  "client_encoding",
  "default_text_search_config",
  "default_transaction_isolation",
  "search_path",
  "standard_conforming_strings",
  "timezone_abbreviations",
  "transform_null_equals",
  "array_nulls",
  "xmlbinary",
] as const;

type Reported = Record<(typeof SETTINGS)[number] | "role" | "money", string> & { temporary: boolean };

/** An expression for `parseSession`. It locks no relation. */
export const SESSION_SQL = `json_build_object(
  ${SETTINGS.map((name) => `'${name}', current_setting('${name}')`).join(", ")},
  'role', current_user, 'money', (-1234)::money::text, 'temporary', pg_my_temp_schema() <> 0)`;

const UTC = /^(?:Etc\/)?(?:UTC|UCT|GMT|GMT[-+]?0|Universal|Zulu|Greenwich)$/i;
const FLOATS = ["float4", "float8", "point", "lseg", "line", "box", "path", "polygon", "circle", "cube"];

/** In `differing`, for a `timestamptz` that differs in nothing but its time zone. */
export const OTHER_ZONE = "timestamptz in another zone";

export function parseSession(json: string): Session {
  const { temporary, ...settings } = JSON.parse(json) as Reported;
  const differing = [
    UTC.test(settings.TimeZone) ? [] : [OTHER_ZONE],
    settings.DateStyle.startsWith("ISO") ? [] : ["date", "timestamp", "timestamptz"],
    settings.IntervalStyle === "postgres" ? [] : ["interval"],
    settings.bytea_output === "hex" ? [] : ["bytea"],
    Number(settings.extra_float_digits) > 0 ? [] : FLOATS,
    settings.money === "-$1,234.00" ? [] : ["money"],
  ];
  return {
    fingerprint: JSON.stringify(settings),
    hasTemporarySchema: temporary,
    keepsSnapshot: !settings.default_transaction_isolation.startsWith("read "),
    differing: new Set(differing.flat()),
  };
}

export function givesSameResults(session: Session, usual: Session): boolean {
  return session.fingerprint === usual.fingerprint && !session.hasTemporarySchema;
}
