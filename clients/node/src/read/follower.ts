import type { Source } from "../postgres/connection.js";
import type { Connections } from "../postgres/connections.js";
import { type ManifestCopy, readCopy } from "../postgres/manifest-copy.js";
import type { Tokens } from "../postgres/tokens.js";
import { type Fresh, isValidForRows } from "../protocol/fresh.js";
import type { TableEntry } from "../protocol/manifest.js";
import { SingleFlight } from "../sharing.js";
import { inBackground } from "../stats.js";
import type { Store } from "./store.js";

const USUAL_MAX_AGE_MS = 1000;
const SUSPECT_MAX_AGE_MS = 200;

/** Follows the manifest. While fresh keys agree with it, it is not read again. */
export class Follower {
  /** Absent until the first read. */
  copy?: ManifestCopy;
  #readAt = -Infinity;
  #triedAt = -Infinity;
  readonly #reads = new SingleFlight<ManifestCopy>();

  constructor(
    private readonly connections: Connections,
    private readonly tokens: Tokens,
    private readonly store: Store,
  ) {}

  /** Whether what was read of the manifest or the catalog at that time may still be used for reads of Postgres. */
  isRecent(readAt: number, isConfirmed = false): boolean {
    const maxAgeMs = Math.min(USUAL_MAX_AGE_MS, this.copy?.manifest?.settings.max_staleness_ms ?? Infinity);
    return readAt > this.tokens.alteredAt && (isConfirmed || performance.now() - readAt < maxAgeMs);
  }

  async recent(source: Source, isConfirmed = false): Promise<ManifestCopy> {
    return this.copy && this.isRecent(this.#readAt, isConfirmed) ? this.copy : this.#read(source);
  }

  /** Whether the daemon has the table as the copy does. If not, the manifest is read again. */
  confirms(fresh: Fresh, table: TableEntry): boolean {
    const agrees = isValidForRows(fresh, table) && fresh.revision === table.revision;
    if (!agrees) this.refresh(true);
    return agrees;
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
      const copy = await source.use((connection) => readCopy(connection, this.connections.schema, this.copy));
      const settings = copy.manifest?.settings;
      if (settings) await this.store.link.start(`${settings.prefix}:~position`);
      if (this.copy && began < this.#readAt) return this.copy;
      // After a teardown, reads that are under way still need the settings.
      this.store.manifest = copy.manifest ?? (copy.lastKnown && { ...copy.lastKnown, salt: null });
      this.#readAt = began;
      return (this.copy = copy);
    });
  }
}
