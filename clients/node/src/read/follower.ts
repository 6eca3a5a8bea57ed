import type { Connections, Source } from "../postgres/connections.js";
import { type ManifestCopy, readManifestCopy } from "../postgres/manifest-copy.js";
import type { Breaker } from "../redis/breaker.js";
import { inBackground } from "../stats.js";
import { SingleFlight } from "./single-flight.js";

const USUAL_MAX_AGE_MS = 1000;
const SUSPECT_MAX_AGE_MS = 200;

/** Follows the manifest. Hits never wait for it: a fresh key shows when it has changed. */
export class Follower {
  /** Absent until the first read. */
  copy?: ManifestCopy;
  #readAt = -Infinity;
  #triedAt = -Infinity;
  #alteredAt = -Infinity;
  readonly #reads = new SingleFlight<ManifestCopy>();

  constructor(
    private readonly connections: Connections,
    private readonly name: string,
    private readonly breaker: Breaker | undefined,
  ) {}

  /** Whether what was read of the manifest or the catalog at that time may still be used for reads of Postgres. */
  isRecent(readAt: number): boolean {
    const maxAgeMs = Math.min(USUAL_MAX_AGE_MS, this.copy?.manifest?.settings.max_staleness_ms ?? Infinity);
    return readAt > this.#alteredAt && performance.now() - readAt < maxAgeMs;
  }

  schemaAltered(): void {
    this.#alteredAt = performance.now();
  }

  async recent(source: Source): Promise<ManifestCopy> {
    return this.copy && this.isRecent(this.#readAt) ? this.copy : this.#read(source);
  }

  /** Reads the manifest again in the background, if it is not recent or if there is reason to `suspect` it. */
  refresh(suspect = false): void {
    if (suspect ? performance.now() - this.#triedAt < SUSPECT_MAX_AGE_MS : this.isRecent(this.#triedAt)) return;
    this.#triedAt = performance.now();
    inBackground("reading the manifest", this.#read(this.connections));
  }

  #read(source: Source): Promise<ManifestCopy> {
    return this.#reads.share(String(source.isHeld), Infinity, async () => {
      const began = (this.#triedAt = performance.now());
      const copy = await source.use((connection) => readManifestCopy(connection, this.name, this.copy));
      if (copy.manifest) await this.breaker?.start(`${copy.manifest.settings.prefix}:~fresh`);
      if (this.copy && began < this.#readAt) return this.copy;
      this.#readAt = began;
      return (this.copy = copy);
    });
  }
}
