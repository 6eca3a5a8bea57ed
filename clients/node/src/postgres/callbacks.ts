import type { PoolClient } from "pg";

export type Callback = (...results: never[]) => void;

/** Settles a call in whichever of the driver's two styles it was made. */
export function answer<T>(result: Promise<T>, callback?: Callback, toArguments = (value: T): unknown[] => [value]) {
  if (!callback) return result;
  // Outside the promise, so that what the callback throws is an uncaught exception, as with the driver.
  result.then(
    (value) => process.nextTick(callback, undefined, ...toArguments(value)),
    (error) => process.nextTick(callback, error, undefined, () => undefined),
  );
}

export function answerConnect(client: Promise<PoolClient>, callback?: Callback): Promise<PoolClient> | undefined {
  return answer(client, callback, (client) => [client, (error?: Error) => client.release(error)]);
}
