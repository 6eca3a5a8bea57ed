import { hash } from "node:crypto";

export function sha256(data: string | Buffer): string {
  return hash("sha256", data, "hex");
}

export function digest(texts: readonly (string | null)[]): string {
  const framed = texts.flatMap((text) => {
    const length = Buffer.alloc(8);
    length.writeBigInt64BE(BigInt(text === null ? -1 : Buffer.byteLength(text)));
    return [length, Buffer.from(text ?? "")];
  });
  return sha256(Buffer.concat(framed));
}

export function short(hexDigest: string): string {
  return hexDigest.slice(0, 32);
}
