/** What walcache needs of an ioredis `Redis` or `Cluster`. */
export interface RedisClient {
  readonly isCluster: boolean;
  readonly options: { keyPrefix?: string };
  mget(keys: string[]): Promise<(string | null)[]>;
  pttl(key: string): Promise<number>;
  zmscore(key: string, members: string[]): Promise<(string | null)[]>;
  set(key: string, value: string, unit: "PX", milliseconds: number): Promise<unknown>;
  publish(channel: string, message: string): Promise<number>;
  duplicate(): RedisClient;
  disconnect(): void;
}
