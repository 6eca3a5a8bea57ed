import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { digest, short } from "../protocol/digest.js";
import { parsePlan, type Plan, type Refusal } from "../protocol/plan.js";
import { MAX_WANT_BYTES, splitWants } from "../protocol/want.js";
import { SingleFlight } from "../sharing.js";
import { Backoff } from "./backoff.js";
import { Reuse } from "./reuse.js";
import type { Store } from "./store.js";

const MAX_BYTES = 32 << 20;
const [REFUSAL_MS, WANT_EVERY_MS, PLAN_WAIT_MS] = [5000, 1000, 250];
/** After so many new texts with none seen twice, a plan is asked for only at the second sight. */
const UNREPEATED_LIMIT = 64;
const [COUNTS_EVERY_MS, MAX_COUNTED] = [5000, 1000];

/** What the process knows of one text in one list of schemas. */
export class Shape {
  plan?: Plan | Refusal;
  planReadAt = -Infinity;
  wanted = { catalog: "", firstAt: -Infinity, lastAt: -Infinity };
  /** How many reads have come for its plan. */
  askers = 0;
  postgresMs = 0;
  takesReadSets = false;
  readonly backoff = new Backoff();
  readonly reuse = new Reuse();

  constructor(readonly want: { statement: string; schemas: readonly string[] }) {}
}

type Tally = Record<string, number>;
const tally = () => Object.create(null) as Tally;

/** Gets plans from the daemon, and tells it how their statements fare. */
export class Plans {
  readonly #shapes = new LRUCache<string, Shape>({ maxSize: MAX_BYTES });
  readonly #fetches = new SingleFlight<void>();
  readonly #counts = new Map<Shape, { hits: number; misses: Tally; outdated_by: Tally; postgres_ms: number }>();
  #unrepeated = 0;

  constructor(private readonly store: Store) {}

  /** Gives nothing for a text that fits in no want. */
  shapeOf({ text, textDigest }: { text: string; textDigest: string }, schemas: readonly string[]): Shape | undefined {
    const key = textDigest + schemas.join("\0");
    const known = this.#shapes.get(key);
    if (known) return known;
    const shape = new Shape({ statement: text, schemas });
    const bytes = Buffer.byteLength(JSON.stringify(shape.want));
    // With its plan, and the values that it remembers for backing off.
    return bytes > MAX_WANT_BYTES ? undefined : (this.#shapes.set(key, shape, { size: 2 * bytes + 6000 }), shape);
  }

  async of(shape: Shape, catalog: string): Promise<Plan | Refusal | undefined> {
    const { plan, planReadAt, want } = shape;
    if (plan?.catalog === catalog && ("tables" in plan || performance.now() - planReadAt < REFUSAL_MS)) return plan;
    this.#unrepeated = shape.askers++ === 0 ? this.#unrepeated + 1 : 0;
    const id = short(digest([this.store.manifest?.salt ?? "", want.statement, ...want.schemas]));
    await this.#fetches.share(id, Infinity, () => this.#fetch(shape, id, catalog));
    return shape.plan?.catalog === catalog ? shape.plan : undefined;
  }

  /** With no `reason`, it counts a hit. */
  count(shape: Shape, reason: string | undefined, outdatedBy: readonly string[], postgresMs: number): void {
    if (this.#counts.size === 0) setTimeout(() => this.#sendCounts(), COUNTS_EVERY_MS).unref();
    const count = this.#counts.get(shape) ?? { hits: 0, misses: tally(), outdated_by: tally(), postgres_ms: 0 };
    if (this.#counts.size < MAX_COUNTED) this.#counts.set(shape, count);
    if (reason) count.misses[reason] = (count.misses[reason] ?? 0) + 1;
    else count.hits++;
    for (const table of outdatedBy) count.outdated_by[table] = (count.outdated_by[table] ?? 0) + 1;
    count.postgres_ms += postgresMs;
  }

  /** One read alone goes on without a plan. Several wait briefly for it, since it lets them share one statement. */
  async #fetch(shape: Shape, id: string, catalog: string): Promise<void> {
    const { store } = this;
    for (let pauseMs = 2, askers = shape.askers; ; pauseMs += 2) {
      const read = await store.read([], store.homeTag, [store.key("plan:", id + store.homeTag)]);
      const [plan, now] = [typeof read === "string" ? undefined : parsePlan(read.values[0]), performance.now()];
      [shape.plan, shape.planReadAt] = [plan?.catalog === catalog ? plan : undefined, now];
      if (shape.plan || typeof read === "string" || store.applied?.catalog !== catalog) return;
      if (this.#unrepeated > UNREPEATED_LIMIT) return;
      if (shape.wanted.catalog !== catalog) shape.wanted = { catalog, firstAt: now, lastAt: -Infinity };
      if (now - shape.wanted.lastAt > WANT_EVERY_MS) {
        shape.wanted.lastAt = now;
        store.publish(JSON.stringify(shape.want));
      }
      if (shape.askers === askers || now - shape.wanted.firstAt > PLAN_WAIT_MS) return;
      await sleep(pauseMs);
    }
  }

  #sendCounts(): void {
    const all = [...this.#counts].map(([{ want }, count]) => ({ ...want, ...count }));
    this.#counts.clear();
    for (const want of splitWants(all, (counts) => ({ counts }))) this.store.publish(want);
  }
}
