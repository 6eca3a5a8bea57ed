import type { Dialect } from "./dialects.js";
import type { Pair } from "./split.js";

/** What another client's parameter means. Nothing for one that is ignored, and `own` if the dialect does not list it. */
function meaningOf({ ignored, renamed, phrases }: Dialect, [name, value]: Pair): Pair | "own" | undefined {
  if (ignored.split(/\s+/).includes(name)) return undefined;
  if (Object.hasOwn(renamed, name)) return [renamed[name] as string, value];
  if (!Object.hasOwn(phrases, name)) return "own";
  const meanings = new Map(Object.entries(phrases[name] ?? {}));
  const meaning = meanings.get(value.toLowerCase());
  if (meaning === undefined) throw new TypeError(`\`${name}\` must be one of: ${[...meanings.keys()].join(", ")}`);
  return meaning ? (meaning.split("=") as Pair) : undefined;
}

/** The parameters under walcache's own names. */
export function translate(dialect: Dialect, given: readonly Pair[]): Map<string, string> {
  const own = new Map(given.filter((pair) => meaningOf(dialect, pair) === "own"));
  for (const pair of given) {
    const meaning = meaningOf(dialect, pair);
    if (!Array.isArray(meaning)) continue;
    const [name, value] = meaning;
    const other = own.get(name) ?? value;
    const [rank, otherRank] = [dialect.strictness.indexOf(value), dialect.strictness.indexOf(other)];
    if (other !== value && Math.min(rank, otherRank) < 0) {
      throw new TypeError(`\`${pair[0]}\` disagrees with another spelling of \`${name}\`; keep one`);
    }
    own.set(name, rank > otherRank ? value : other);
  }
  return own;
}

/** Named values, each of which must be taken, so that a misspelt one cannot turn TLS off. The last of a name wins. */
export class Parameters {
  readonly #values: Map<string, string>;

  constructor(pairs: Iterable<Pair>) {
    this.#values = new Map([...new Map(pairs)].filter(([, value]) => value !== ""));
  }

  text(name: string): string | undefined {
    const value = this.#values.get(name);
    this.#values.delete(name);
    return value;
  }

  number(name: string): number | undefined {
    const value = this.text(name);
    if (value !== undefined && !/^\d+$/.test(value)) throw new TypeError(`\`${name}\` must be a whole number`);
    return value === undefined ? undefined : Number(value);
  }

  choice<const T extends string>(name: string, choices: readonly T[]): T | undefined {
    const value = this.text(name) as T | undefined;
    if (value !== undefined && !choices.includes(value))
      throw new TypeError(`\`${name}\` must be one of: ${choices.join(", ")}`);
    return value;
  }

  /** Refuses whatever was not taken. In `written`, a name that follows a password may be the rest of it. */
  finish(written: readonly Pair[]): void {
    const [name] = this.#values.keys();
    if (name === undefined) return;
    const previous = written[written.findIndex(([each]) => each === name) - 1]?.[0] ?? "";
    const subject = /pass(?:word)?$/.test(previous) ? "the parameter after the password" : `\`${name}\``;
    throw new TypeError(`${subject} is not supported; remove it`);
  }
}
