// Takes JSON apart without parsing its values, which would round numbers and lose the text of a `json` column.

const [QUOTE, BACKSLASH, COMMA] = [0x22, 0x5c, 0x2c];
const [OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [0x5b, 0x5d, 0x7b, 0x7d];

function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(at - backslashes - 1) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}

/** Where the comma or bracket after the value at `start` is, or else the text's length. */
function valueEnd(text: string, start: number): number {
  let depth = 0;
  for (let at = start; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if (code === OPEN_BRACKET || code === OPEN_BRACE) depth++;
    else if (code === COMMA && depth === 0) return at;
    else if ((code === CLOSE_BRACKET || code === CLOSE_BRACE) && depth-- === 0) return at;
  }
  return text.length;
}

/** What `row_to_json` writes before each of these columns. */
export function memberPrefixes(columns: readonly string[]): string[] {
  return columns.map((name, index) => `${index === 0 ? "{" : ","}${JSON.stringify(name)}:`);
}

/** The JSON text of each column, unless the row has any other members. */
export function splitRow(row: string, prefixes: readonly string[]): string[] | undefined {
  if (prefixes.length === 0) return row === "{}" ? [] : undefined;
  const values: string[] = [];
  let at = 0;
  for (const prefix of prefixes) {
    if (!row.startsWith(prefix, at)) return undefined;
    const start = at + prefix.length;
    at = valueEnd(row, start);
    values.push(row.slice(start, at));
  }
  return at === row.length - 1 && row.charCodeAt(at) === CLOSE_BRACE ? values : undefined;
}

/** The JSON text of each element. Throws if it is no array. */
export function splitArray(array: string): string[] {
  if (!array.startsWith("[") || !array.endsWith("]")) throw new SyntaxError("not a JSON array");
  const elements: string[] = [];
  for (let start = 1; start < array.length - 1;) {
    const end = valueEnd(array, start);
    elements.push(array.slice(start, end));
    start = end + 1;
  }
  return elements;
}

/** The members of a JSON object. Anything else has none. */
export function membersOf(text: string | null | undefined): Record<string, unknown> {
  try {
    return Object(JSON.parse(text ?? "{}")) as Record<string, unknown>;
  } catch {
    return {};
  }
}

export function isArrayOf<T>(value: unknown, isElement: (element: unknown) => element is T): value is T[] {
  return Array.isArray(value) && value.every(isElement);
}

export function isString(value: unknown): value is string {
  return typeof value === "string";
}

export function isInteger(value: unknown): value is number {
  return Number.isSafeInteger(value);
}
