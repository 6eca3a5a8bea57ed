import { splitArray } from "./json.js";
import type { Form } from "./manifest.js";

const NUMBER = /^-?\d+(?:\.\d+)?(?:e[-+]\d+)?$/;
const NOT_FINITE = /^"(?:NaN|-?Infinity)"$/;
const TIMESTAMP = /^"(?:\d{4,}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:\+00:00)?(?: BC)?|-?infinity)"$/;

function string(json: string): string | undefined {
  if (json.length < 2 || !json.startsWith('"') || !json.endsWith('"')) return undefined;
  return json.includes("\\") ? (JSON.parse(json) as string) : json.slice(1, -1);
}

function scalar(form: Form, json: string): string | undefined {
  switch (form) {
    case "text":
      return string(json);
    case "number":
      return NUMBER.test(json) ? json : NOT_FINITE.test(json) ? json.slice(1, -1) : undefined;
    case "bool":
      return json === "true" ? "t" : json === "false" ? "f" : undefined;
    case "timestamp":
    case "timestamp_tz":
      return TIMESTAMP.test(json) ? json.slice(1, -1).replace("T", " ").replace("+00:00", "+00") : undefined;
    default:
      return json;
  }
}

function array(element: Form, delimiter: string, json: string): string {
  const elements = splitArray(json).map((item) => {
    if (item === "null") return "NULL";
    if (element !== "json" && item.startsWith("[")) return array(element, delimiter, item);
    const text = textOf(element, item);
    const needsQuotes = /^(?:null)?$|["\\{} \t\n\r\v\f]/i.test(text) || text.includes(delimiter);
    return needsQuotes ? `"${text.replace(/["\\]/g, "\\$&")}"` : text;
  });
  return `{${elements.join(delimiter)}}`;
}

/** Whether `textOf` can give values of this form. An array of arrays cannot be told from more dimensions. */
export function hasText(form: Form): boolean {
  const inner = typeof form === "string" ? form : form.array?.element;
  return typeof inner === "string" && ["text", "number", "bool", "timestamp", "timestamp_tz", "json"].includes(inner);
}

/** The text that Postgres sends a driver for a value that is not null. Throws if the JSON does not have the form. */
export function textOf(form: Form, json: string): string {
  if (typeof form !== "string") return array(form.array.element, String.fromCharCode(form.array.delimiter), json);
  const text = scalar(form, json);
  if (text === undefined) throw new SyntaxError(`not of the form ${form}`);
  return text;
}

/** The JSON of the value that stands in a key as `text`. */
export function jsonOf(form: Form, text: string): string {
  if (form === "number") return NUMBER.test(text) ? text : JSON.stringify(text);
  return form === "text" || form === "timestamp" || form === "timestamp_tz" ? JSON.stringify(text) : text;
}
