import assert from "node:assert/strict";
import { test } from "node:test";
import { describe } from "../dist/postgres/statement.js";

/** The statement's traits as words. */
function traits(text) {
  const { isSelect, reason, calls, ownEffects } = describe(text);
  const effects = Object.entries(ownEffects).flatMap(([name, value]) => (value === true ? name : value || []));
  return [isSelect && "select", reason, ...calls.map((name) => `${name}()`), ...effects].filter(Boolean).join(" ");
}

const CASES = {
  "SELECT count(*) FROM t WHERE a IN (1);": "select",
  "(values (1)) union table t": "select",
  'select "update", "now", s."F""n"(1), G (2) from t': 'select F"n() g()',
  "select 'a; delete from t', $x$ ; $$ for update $x$, E'\\'; drop' /* /* ; */ ; */ -- ; now()\n from t": "select",
  "select * from t for no key update": "select locking",
  "select * from t where at > Now()": "select volatile now()",
  "select * from t where day = current_date": "select volatile",
  "select * from t where day = 'Today'": "select volatile",
  "select * from t where word = 'unknown'": "select",
  "select * from t tablesample system (1)": "select volatile system()",
  "select set_config('a.b', f(true), false)": "select set_config() f() changed",
  "select set_config('a.b', f(1), true)": "select set_config() f()",
  "with gone as (delete from t returning *) select * from gone": "writes unsure",
  "with n as (select 1) update t set a = 1": "writes unsure",
  "select * into copy from t": "writes unsure",
  "select 1; delete from t": "writes unsure",
  "update t set a = 1": "writes",
  "alter table t add a int": "writes altersSchema unsure",
  "begin isolation level serializable": "",
  "commit and chain": "commits",
  "commit prepared 'x'": "commits writes",
  "set local role app": "",
  "set search_path = other": "changed",
  "begin; set role app; commit": "commits changed",
  "discard all": "reset",
  "call p()": "writes unsure",
};

test("a statement's words tell what it may do", () => {
  assert.deepEqual(Object.fromEntries(Object.keys(CASES).map((text) => [text, traits(text)])), CASES);
});
