import { escapeIdentifier } from "pg";
import type { TableName } from "../protocol/keys.js";
import type { Connection } from "./connection.js";

/** One key of an index, in pieces of SQL. */
export interface Term {
  expression: string;
  /** With no length and no domain, so that a cast to it neither cuts nor checks. */
  type: string;
  collation: string | null;
  operatorSchema: string;
  /** The column's name, unless the term is an expression. */
  column: string | null;
}

export interface UniqueIndex {
  name: string;
  primary: boolean;
  terms: Term[];
  predicate: string | null;
  /** The numbers of the columns that its terms and predicate read. */
  dependsOn: number[];
}

export interface CatalogTable extends TableName {
  oid: number;
  columns: { name: string; number: number; isReadable: boolean }[];
  /** In the order in which a lookup by a column's name chooses among them. */
  indexes: UniqueIndex[];
}

const TERMS = `
  SELECT json_agg(json_build_object(
    'expression', pg_get_indexdef(i.indexrelid, k.attnum, false),
    'type', (
      WITH RECURSIVE bases (oid) AS (
        SELECT coalesce(a.atttypid, k.atttypid)
        UNION ALL SELECT typbasetype FROM bases JOIN pg_type USING (oid) WHERE typtype = 'd')
      SELECT format_type(oid, -1) FROM bases JOIN pg_type USING (oid) WHERE typtype <> 'd'),
    'collation', nullif(i.indcollation[k.attnum - 1], 0)::regcollation::text,
    'operatorSchema', (SELECT opcnamespace::regnamespace::text FROM pg_opclass WHERE oid = i.indclass[k.attnum - 1]),
    'column', a.attname
  ) ORDER BY k.attnum)
  FROM pg_attribute k LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k.attnum - 1]
  WHERE k.attrelid = i.indexrelid AND k.attnum <= i.indnkeyatts`;

const TABLE = `
  SELECT json_build_object('oid', c.oid::bigint, 'schema', n.nspname, 'name', c.relname,
    'columns', ARRAY(
      SELECT json_build_object('name', attname, 'number', attnum, 'isReadable', has_column_privilege(c.oid, attnum, 'select'))
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'indexes', ARRAY(
      SELECT json_build_object('name', x.relname, 'primary', i.indisprimary, 'terms', (${TERMS}),
        'predicate', pg_get_expr(i.indpred, i.indrelid),
        'dependsOn', array_remove(i.indkey[0:i.indnkeyatts - 1], 0::smallint) || ARRAY(
          SELECT refobjsubid::smallint FROM pg_depend
          WHERE (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND classid = 'pg_class'::regclass
            AND objid = i.indexrelid AND refobjid = c.oid AND refobjsubid > 0))
      FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
      WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
      ORDER BY i.indpred IS NOT NULL, i.indexprs IS NOT NULL, x.relname))
  FROM unnest($1::name[], $2::name[]) WITH ORDINALITY wanted (schema, name, rank)
  JOIN pg_namespace n ON n.nspname = wanted.schema
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
  ORDER BY rank LIMIT 1`;

/** The first of `candidates` that exists. */
export async function readTable(connection: Connection, candidates: TableName[]): Promise<CatalogTable | undefined> {
  const [schemas, names] = [candidates.map(({ schema }) => schema), candidates.map(({ name }) => name)];
  const json = await connection.value(TABLE, [schemas, names]);
  return json === null ? undefined : (JSON.parse(json) as CatalogTable);
}

export function quoteTable({ schema, name }: TableName): string {
  return `${escapeIdentifier(schema)}.${escapeIdentifier(name)}`;
}

const PART = String.raw`"(?:[^"\0]|"")+"|[^."\0]+`;
const TYPED = new RegExp(`^(?:(${PART})\\.)?(${PART})$`);

function readings(part: string): string[] {
  if (part.startsWith('"')) return [part.slice(1, -1).replaceAll('""', '"')];
  return [part, part.replace(/[A-Z]/g, (letter) => letter.toLowerCase())];
}

/** What a table's name can mean, most literal first: each unquoted part as typed, or in lower case. */
export function candidatesFor(typed: string): [TableName, ...TableName[]] {
  const [, schema = "public", name] = TYPED.exec(typed) ?? [];
  if (typeof typed !== "string" || name === undefined) {
    throw new TypeError(
      `${JSON.stringify(typed)} is not a table name: write table or schema.table, with double quotes as in SQL`,
    );
  }
  const names = readings(schema).flatMap((schema) => readings(name).map((name) => ({ schema, name })));
  return names as [TableName, ...TableName[]];
}
