// What a statement's words tell. Every doubt falls on the side of Postgres; the tables come from its locks.

import { LRUCache } from "lru-cache";

/** What running a statement may do. */
export interface Effects {
  readonly writes?: boolean;
  readonly commits?: boolean;
  /** Changes cached tables in a way that sends no row events, so that no token covers it. */
  readonly altersSchema?: boolean;
  /** `changed` for certain, `unsure` if only the session can tell, `reset` if all is as on a new connection. */
  readonly settings?: "changed" | "unsure" | "reset";
}

export interface Statement {
  /** One `SELECT` whose own words write nothing. */
  readonly isSelect: boolean;
  readonly reason?: "locking" | "volatile";
  /** The names that may be functions. */
  readonly calls: readonly string[];
  /** If those functions do their worst. */
  readonly effects: Effects;
  /** If they are Postgres's own, or declared to have none. */
  readonly ownEffects: Effects;
}

const words = (list: string): ReadonlySet<string> => new Set(list.split(/\s+/));
const SELECTS = words("select with table values");
const WRITES = words("insert update delete merge");
const HARMLESS = words(
  "begin start savepoint release rollback abort show listen unlisten notify lock close deallocate",
);
const NOT_CALLS = words(`select from join lateral on using where and or not in any all exists as by over filter values
  row array case when then else cast coalesce nullif greatest least union having count sum min max avg lower upper`);

const VOLATILE_WORD =
  /^(?:current_(?:date|time|timestamp)|localtime(?:stamp)?|(?:session|system)_user|tablesample|ctid|[cx]m(?:in|ax)|reg(?:class|type|proc|procedure|oper|operator|namespace|role|collation))$/;
/** Postgres declares these stable, but they read the clock, the session or the catalog. */
const VOLATILE_CALL =
  /^(?:now|age|(?:transaction|statement)_timestamp|current_setting|version|format_type|row_security_active|enum_\w+|inet_(?:client|server)_\w+|(?:pg_|txid_|has_|to_reg)\w+|\w+_(?:description|to_xml\w*))$/;
/** Postgres reads these from the clock where it expects a date or a time. */
export const NAMES_THE_CLOCK = /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i;

const TOKEN =
  /--[^\n\r]*|\/\*|[eE]'|'[^']*'|"[^"]*"(?:"[^"]*")*|\$(?:[A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$|[\w\x80-\uffff][\w$\x80-\uffff]*|\S/g;

function commentEnd(text: string, from: number): number {
  const marks = Object.assign(/\/\*|\*\//g, { lastIndex: from });
  for (let depth = 1, mark; (mark = marks.exec(text));) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return marks.lastIndex;
  }
  return text.length;
}

function escapeStringEnd(text: string, from: number): number {
  const marks = Object.assign(/\\.|''|'/gs, { lastIndex: from });
  for (let mark; (mark = marks.exec(text));) if (mark[0] === "'") return marks.lastIndex;
  return text.length;
}

/** The tokens of each statement: words in lower case, quoted names as written, and strings after a `'`. */
function tokenize(text: string): string[][] {
  const statements: string[][] = [[]];
  TOKEN.lastIndex = 0;
  for (let match; (match = TOKEN.exec(text));) {
    let token = match[0];
    const after = TOKEN.lastIndex;
    if (token === "/*") {
      TOKEN.lastIndex = commentEnd(text, after);
    } else if (token === ";") {
      statements.push([]);
    } else if (!token.startsWith("--")) {
      if (/^(?:e'|\$.*\$)$/i.test(token)) {
        const closing = token.startsWith("$") ? text.indexOf(token, after) : -1;
        TOKEN.lastIndex = closing < 0 ? escapeStringEnd(text, after) : closing + token.length;
        token = `'${text.slice(after, TOKEN.lastIndex)}`;
      }
      statements.at(-1)?.push(/^["']/.test(token) ? token : token.replace(/[A-Z]+/g, (upper) => upper.toLowerCase()));
    }
  }
  return statements.filter((tokens) => tokens.length > 0);
}

function callsIn(tokens: readonly string[]): string[] {
  const names = tokens.filter((token, at) => tokens[at + 1] === "(" && /^["a-z_\x80-\uffff]/.test(token));
  const calls = names.filter((name) => !NOT_CALLS.has(name));
  return [...new Set(calls.map((name) => (name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name)))];
}

/** Whether a `set_config` lacks `true` as its last argument, so that it outlasts the transaction. */
function setsForSession(tokens: readonly string[]): boolean {
  return tokens.some((token, start) => {
    if (token !== "set_config") return false;
    let [end, depth] = [start + 2, 1];
    for (; end < tokens.length && depth > 0; end++) depth += Number(tokens[end] === "(") - Number(tokens[end] === ")");
    return tokens[end - 2] !== "true" || tokens[end - 3] !== ",";
  });
}

function commandEffects(command: string, second = ""): Effects {
  if (HARMLESS.has(command)) return {};
  if (WRITES.has(command)) return { writes: true };
  if (command === "commit" || command === "end") return { commits: true, writes: second === "prepared" };
  if (command === "set") return /^(?:local|transaction|constraints)$/.test(second) ? {} : { settings: "changed" };
  if (command === "discard" || command === "reset") return { settings: second === "all" ? "reset" : "unsure" };
  return { writes: true, altersSchema: command === "alter" || command === "drop", settings: "unsure" };
}

function describeOne(tokens: readonly string[]): Statement {
  const command = tokens.find((token) => token !== "(") ?? "";
  const settings = setsForSession(tokens) ? ({ settings: "changed" } as const) : {};
  const writes = tokens.some(
    (token, at) => token === "into" || (WRITES.has(token) && /^[()]$/.test(tokens[at - 1] ?? "")),
  );
  if (!SELECTS.has(command) || writes) {
    const effects = { ...commandEffects(command, tokens[1]), ...settings };
    return { isSelect: false, calls: [], effects, ownEffects: effects };
  }
  const calls = callsIn(tokens);
  const locks = tokens.some((token, at) => token === "for" && /^(?:update|share|no|key)$/.test(tokens[at + 1] ?? ""));
  const isVolatile = (token: string): boolean => (token.startsWith("'") ? NAMES_THE_CLOCK : VOLATILE_WORD).test(token);
  const volatile = tokens.some(isVolatile) || calls.some((name) => VOLATILE_CALL.test(name));
  const effects: Effects = calls.length > 0 ? { writes: true, settings: "unsure", ...settings } : {};
  return {
    isSelect: true,
    reason: locks ? "locking" : volatile ? "volatile" : undefined,
    calls,
    effects,
    ownEffects: settings,
  };
}

/** The worst of several statements that are sent as one. */
function describeAll(statements: readonly Statement[]): Statement {
  const all = statements.map(({ effects }) => effects);
  const settings = all.some((each) => each.settings === "changed") ? "changed" : "unsure";
  const any = (effect: keyof Effects): boolean => all.some((each) => each[effect]);
  const effects: Effects = {
    writes: any("writes"),
    commits: any("commits"),
    altersSchema: any("altersSchema"),
    settings,
  };
  return { isSelect: false, calls: [], effects, ownEffects: effects };
}

/** Remembers something of each statement, in a bounded amount of memory. */
export function statementMemo<V extends object>(): LRUCache<string, V> {
  return new LRUCache<string, V>({ maxSize: 8 << 20, sizeCalculation: (_, text) => 2 * text.length + 512 });
}

const described = statementMemo<Statement>();

const PLAIN_WRITE = describeOne(["insert"]);

export function describe(text: string): Statement {
  // These can be long, and differ each time.
  if (/^\s*(?:insert|update|delete)\s/i.test(text) && !/;|set_config/i.test(text)) return PLAIN_WRITE;
  let statement = described.get(text);
  if (!statement) {
    const statements = tokenize(text).map(describeOne);
    statement = (statements.length === 1 && statements[0]) || describeAll(statements);
    described.set(text, statement);
  }
  return statement;
}
