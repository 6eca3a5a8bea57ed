import { LRUCache } from "lru-cache";
import { digest, sha256 } from "../protocol/digest.js";
import { lex, type Lexed } from "../protocol/lexer.js";
import type { Miss } from "../stats.js";

const [MAX_STATEMENTS, MAX_BYTES, MAX_CHARACTERS] = [5000, 16 << 20, 1 << 20];

/** A read as its caller wrote it. Nothing is `lexed` of one that the lexer is unsure of. */
export interface Statement {
  readonly lexed?: Lexed & { textDigest: string; constantsDigest: string };
  /** Whether it has had a plan in any schemas. */
  isPlanned?: boolean;
  lastMiss?: Miss;
}

/** Lexes each statement once. */
export class Statements {
  readonly #known = new LRUCache<string, Statement>({ max: MAX_STATEMENTS, maxSize: MAX_BYTES });

  /** Gives nothing for what does not begin as a read. */
  of(sql: unknown): Statement | undefined {
    if (typeof sql !== "string") return undefined;
    const known = this.#known.get(sql);
    if (known) return known;
    const lexed = lex(sql.slice(0, MAX_CHARACTERS));
    if (lexed === "no read") return undefined;
    if (lexed === "unsupported" || sql.length > MAX_CHARACTERS) return { lastMiss: { reason: "unsupported" } };
    const constantsDigest = digest(lexed.constants.map(([, value]) => value));
    const statement = { lexed: { ...lexed, textDigest: sha256(lexed.text), constantsDigest } };
    this.#known.set(sql, statement, { size: 3 * sql.length + 100 * lexed.constants.length + 600 });
    return statement;
  }
}
