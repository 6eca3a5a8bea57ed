declare module "pg/lib/utils.js" {
  /** What `pg` sends for a parameter. */
  export function prepareValue(value: unknown): string | Buffer | null;
}
