const ROUND_MS = 100;

/** Microseconds for each call, with `inFlight` callers that each wait for their last. */
async function round(call, inFlight) {
  const began = performance.now();
  let calls = 0;
  const caller = async () => {
    // Looking at the clock costs a tenth of the fastest call.
    while (performance.now() - began < ROUND_MS) for (let n = 0; n < 8; n++) await call(calls++);
  };
  await Promise.all(Array.from({ length: inFlight }, caller));
  return (1000 * (performance.now() - began)) / calls;
}

function quartiles(values) {
  const sorted = values.toSorted((one, other) => one - other);
  return [0.25, 0.5, 0.75].map((share) => sorted[Math.floor(share * sorted.length)]);
}

/** Times two calls in alternating rounds, so that whatever else the machine does falls on both alike. */
export async function compare(one, other, { seconds, inFlight = 1 }) {
  const pair = async () => [await round(one, inFlight), await round(other, inFlight)];
  for (let warmUp = 0; warmUp < 4; warmUp++) await pair();
  const pairs = [];
  while (pairs.length * 2 * ROUND_MS < seconds * 1000) pairs.push(await pair());
  const median = (side) => quartiles(pairs.map((times) => times[side]))[1];
  return { times: [median(0), median(1)], ratios: quartiles(pairs.map(([first, second]) => first / second)) };
}
