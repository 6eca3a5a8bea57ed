// All that the reader knows of SQL: enough to take a statement's values out before its text goes to the daemon.

export type Constant = [type: number, value: string];

export interface Lexed {
  /** With no comment, and a stand-in for each constant. */
  readonly text: string;
  readonly constants: readonly Constant[];
}

const [UNTYPED, BIGINT, NUMERIC] = [0, 20, 1700];
const READ = /^(?:select|with|table|values)$/i;
const SPACE = /[ \t\n\r\f]+|--[^\n\r]*/y;
const STRING = /'[^']*(?:''[^']*)*'|[eE]'[^'\\]*(?:(?:''|\\[\\'])[^'\\]*)*'/y;
const TAG = /\$(?:[A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$/y;
const NUMBER = /(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\$\d+/y;
const AFTER_NUMBER = /[.\w$\x80-\uffff]/y;
const OTHER = /(?![eEbBxXnN]'|[uU]&)(?:[A-Za-z_\x80-\uffff][\w$\x80-\uffff]*|"[^"]*"|[^'"$])/y;

/** Where the comment that opens at `start` ends, or 0. */
function commentEnd(sql: string, start: number): number {
  const marks = Object.assign(/\/\*|\*\//g, { lastIndex: start });
  for (let depth = 0, mark; (mark = marks.exec(sql));) {
    if ((depth += mark[0] === "/*" ? 1 : -1) === 0) return marks.lastIndex;
  }
  return 0;
}

function valueOf(quoted: string): string {
  return quoted[0] === "'" ? quoted.slice(1, -1).replaceAll("''", "'") : quoted.slice(2, -1).replace(/['\\](.)/g, "$1");
}

/** A statement is `unsupported` if it begins as a read, but Postgres might split it differently. */
export function lex(sql: string): Lexed | "unsupported" | "no read" {
  const [pieces, constants]: [string[], Constant[]] = [[], []];
  let [at, previous, isSpaced, isRead] = [0, "", false, false];
  const take = (pattern: RegExp): string | undefined => {
    pattern.lastIndex = at;
    return pattern.test(sql) ? sql.slice(at, (at = pattern.lastIndex)) : undefined;
  };
  const constant = (standIn: string, ...value: Constant): string => (constants.push(value), standIn);

  function next(): string | undefined {
    let token;
    if (take(SPACE)) return " ";
    if (sql.startsWith("/*", at)) return (at = commentEnd(sql, at)) > 0 ? " " : undefined;
    if ((token = take(STRING))) return constant("''", UNTYPED, valueOf(token));
    if ((token = take(TAG))) {
      const [start, end] = [at, sql.indexOf(token, at)];
      at = end + token.length;
      return end < 0 ? undefined : constant("''", UNTYPED, sql.slice(start, end));
    }
    if (!(token = take(NUMBER))) return take(OTHER);
    if (take(AFTER_NUMBER)) return undefined;
    return token[0] === "$" ? token : /\D/.test(token) ? constant("1.0", NUMERIC, token) : constant("1", BIGINT, token);
  }

  while (at < sql.length) {
    const token = next();
    if (token === " ") {
      isSpaced = previous !== "";
      continue;
    }
    if (!isRead && token !== "(" && !(isRead = READ.test(token ?? ""))) return "no read";
    if (!token || (previous === ";" && token !== ";") || (previous === "''" && token === "''")) return "unsupported";
    if (token !== ";") pieces.push(isSpaced ? ` ${token}` : token);
    [previous, isSpaced] = [token, false];
  }
  if (!isRead) return "no read";
  return sql.includes("\0") || sql.includes("\v") ? "unsupported" : { text: pieces.join(""), constants };
}
