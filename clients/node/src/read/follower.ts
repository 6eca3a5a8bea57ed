import type { Connections, Source } from "../postgres/connections.js";
import { type Database, readDatabase } from "../postgres/database.js";
import type { Link } from "../redis/link.js";
import { inBackground } from "../stats.js";
import { SingleFlight } from "./single-flight.js";

const USUAL_MAX_AGE_MS = 1000;
const SUSPECT_MAX_AGE_MS = 200;

/** Follows the manifest. Hits never wait for it: a fresh key shows when it has changed. */
export class Follower {
  /** Absent until the first read. */
  database?: Database;
  #readAt = -Infinity;
  #triedAt = -Infinity;
  #alteredAt = -Infinity;
  readonly #reads = new SingleFlight<Database>();

  constructor(
    private readonly connections: Connections,
    private readonly name: string,
    private readonly link: Link | undefined,
  ) {}

  /** Whether what was read of the manifest or the catalog at that time may still be used for reads of Postgres. */
  isRecent(readAt: number): boolean {
    const maxAgeMs = Math.min(USUAL_MAX_AGE_MS, this.database?.manifest?.settings.max_staleness_ms ?? Infinity);
    return readAt > this.#alteredAt && performance.now() - readAt < maxAgeMs;
  }

  schemaAltered(): void {
    this.#alteredAt = performance.now();
  }

  async recent(source: Source): Promise<Database> {
    return this.database && this.isRecent(this.#readAt) ? this.database : this.#read(source);
  }

  /** Reads the manifest again in the background, if it is not recent or if there is reason to `suspect` it. */
  refresh(suspect = false): void {
    if (suspect ? performance.now() - this.#triedAt < SUSPECT_MAX_AGE_MS : this.isRecent(this.#triedAt)) return;
    this.#triedAt = performance.now();
    inBackground("reading the manifest", this.#read(this.connections));
  }

  #read(source: Source): Promise<Database> {
    return this.#reads.share(String(source.isHeld), Infinity, async () => {
      const began = (this.#triedAt = performance.now());
      const database = await source.use((connection) => readDatabase(connection, this.name, this.database));
      if (database.manifest) await this.link?.start(`${database.manifest.settings.prefix}:~fresh`);
      if (this.database && began < this.#readAt) return this.database;
      this.#readAt = began;
      return (this.database = database);
    });
  }
}
