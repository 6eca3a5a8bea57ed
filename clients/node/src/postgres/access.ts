import type { TableEntry } from "../protocol/manifest.js";
import type { Connection } from "./connection.js";

/** Stands among the differing types for a `timestamptz` that differs in nothing but its time zone. */
export const OTHER_ZONE = "timestamptz in another zone";

const ACCESS = `
  SELECT array_to_json(ARRAY(SELECT unnest(types) FROM (VALUES
    (current_setting('TimeZone') ~* '^(Etc/)?(UTC|UCT|GMT|GMT[-+]?0|Universal|Zulu|Greenwich)$', '{${OTHER_ZONE}}'::text[]),
    (current_setting('DateStyle') LIKE 'ISO%', '{date,timestamp,timestamptz}'),
    (current_setting('IntervalStyle') = 'postgres', '{interval}'),
    (current_setting('bytea_output') = 'hex', '{bytea}'),
    (current_setting('extra_float_digits')::int > 0, '{float4,float8,point,lseg,line,box,path,polygon,circle,cube}'),
    ((-1234)::money::text = '-$1,234.00', '{money}')) settings (is_usual, types) WHERE NOT is_usual))
  FROM pg_class WHERE oid = $1 AND has_schema_privilege(relnamespace, 'usage') AND NOT row_security_active(oid)
    AND true = ALL (SELECT has_column_privilege(oid, number, 'select') FROM unnest($2::smallint[]) number)`;

/**
 * Gives nothing unless this session may read all that is cached of the table.
 * Otherwise it gives the types whose text here is not the text that cached rows are made from.
 */
export async function readAccess(connection: Connection, { shape }: TableEntry): Promise<Set<string> | undefined> {
  const columns = shape.columns.filter(({ name, cached }) => cached || shape.primary_key.includes(name));
  const json = await connection.value(ACCESS, [shape.oid, columns.map(({ number }) => number)]);
  return json === null ? undefined : new Set(JSON.parse(json) as string[]);
}
