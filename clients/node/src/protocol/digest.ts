import { hash } from "node:crypto";

const NULL = Buffer.alloc(8, 0xff);

export function sha256(data: string | Buffer): string {
  return hash("sha256", data, "hex");
}

export function digest(texts: readonly (string | null)[]): string {
  const size = texts.reduce((sum, text) => sum + 8 + Buffer.byteLength(text ?? ""), 0);
  const bytes = Buffer.allocUnsafe(size);
  let at = 0;
  for (const text of texts) {
    const length = text === null ? 0 : bytes.write(text, at + 8);
    if (text === null) bytes.set(NULL, at);
    else bytes.writeUInt32BE(length, bytes.writeUInt32BE(0, at));
    at += 8 + length;
  }
  return sha256(bytes);
}

export function short(hexDigest: string): string {
  return hexDigest.slice(0, 32);
}
