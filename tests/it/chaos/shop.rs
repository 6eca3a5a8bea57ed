//! The tables under test, one for each mode and one that seldom changes, and how their rows are grouped.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use super::history::Subject;
use crate::support::Config;

pub const TABLES: [&str; 4] = ["accounts", "orders", "carts", CALM];
/// Only here does what depends on the table stamp last long enough to be read: queries, lists without a
/// grouping, and all that is kept in the process.
pub const CALM: &str = "prices";
const CALM_SHARE: f64 = 0.04;
pub const SHELF_LIMIT: usize = 2;
pub const IDS: Range<i32> = 0..GROUPS * GROUP_SIZE;
const GROUPS: i32 = 48;
const GROUP_SIZE: i32 = 4;
/// These get most writes. In the rest, a stale key stays stale for long enough to be read.
pub const HOT_GROUPS: i32 = 6;

/// `notes` is stored out of line where it is long, so that updates leave it out of the stream.
pub fn schema() -> String {
    let columns = "id int primary key, stamp bigint not null, email text, notes text,
        tier tier default 'tier', label int default 0, team int, shelf int";
    let filled = TABLES.map(|table| fill(table, 0)).join(";");
    format!(
        "create type tier as enum ('tier');
        create table accounts ({columns}, unique (email));
        create table prices ({columns});
        create table carts ({columns}, unique (email));
        create table orders ({columns}) partition by range (id);
        alter table accounts alter notes set storage external;
        alter table orders alter notes set storage external;
        create table orders_low partition of orders for values from (0) to (100);
        create table orders_high partition of orders default;
        create table ballast (id int primary key, filler text);
        {filled};
        update accounts set email = 'customer-' || id / {GROUP_SIZE} || '@example.com'
            where id % {GROUP_SIZE} = 0"
    )
}

/// The TTL outlasts any run, so that expiry hides nothing.
pub fn config() -> Config {
    Config::new()
        .set("ttl", "24h")
        .table("accounts", "lists = ['shelf']\nlookups = ['email']")
        .table("orders", "lists = ['shelf']\nmode = 'update-if-cached'")
        .table("carts", "lists = ['shelf']\nmode = 'invalidate'")
        .table(CALM, "")
        .table("ballast", "ttl = '10s'")
}

/// Inserts a row for each `id` that follows. Each group has two shelves, between which its rows move.
fn insert(table: &str, stamp: u64) -> String {
    let (notes, team) = ("case when id % 16 = 1 then repeat('n', 2500) end", format!("id / {GROUP_SIZE}"));
    format!(
        "insert into {table} (id, stamp, notes, team, shelf) select id, {stamp}, {notes}, {team}, {team} * 2 + id % 2"
    )
}

/// What a read of `subject` must give, when `rows` include all of its group's.
pub fn answer(subject: &Subject, rows: &[Value]) -> Option<Value> {
    let sorted = |column: &str, value: Value| {
        let mut found = Vec::from_iter(rows.iter().filter(|row| row[column] == value).cloned());
        found.sort_by_key(|row| row["id"].as_i64());
        found
    };
    let stamp = |row: &Value| row["stamp"].as_i64();
    match subject {
        Subject::Id(_, id) => sorted("id", json!(id)).pop(),
        Subject::Email(_, email) => sorted("email", json!(email)).pop(),
        Subject::Team(_, team) => Some(sorted("team", json!(team)).into()),
        Subject::Shelf(_, shelf) => {
            let mut found = sorted("shelf", json!(shelf));
            found.sort_by_key(|row| std::cmp::Reverse(stamp(row)));
            Some(found.into_iter().skip(shelf_offset(*shelf)).take(SHELF_LIMIT).collect())
        }
        Subject::Summary(_, team) => {
            let found = sorted("team", json!(team));
            Some(json!([{ "count": found.len(), "max": found.iter().filter_map(stamp).max() }]))
        }
    }
}

pub fn shelf_offset(shelf: i32) -> usize {
    usize::from(shelf % 4 == 0)
}

/// Inserts the missing rows, all but a tenth that `stamp` picks.
pub fn fill(table: &str, stamp: u64) -> String {
    format!(
        "{} from generate_series(0, {}) id where (id + {stamp}) % 10 <> 0 on conflict (id) do nothing",
        insert(table, stamp),
        IDS.end - 1
    )
}

/// Neighbouring rows and one email address that moves among them. Only one writer changes a group.
#[derive(Clone, Copy)]
pub struct Group {
    pub table: &'static str,
    pub number: i32,
}

impl Group {
    pub fn all(table: &'static str) -> impl Iterator<Item = Self> {
        (0..GROUPS).map(move |number| Self { table, number })
    }

    pub fn pick(rng: &mut Rng, hot_share: f64) -> Self {
        let numbers = if rng.f64() < hot_share { 0..HOT_GROUPS } else { HOT_GROUPS..GROUPS };
        let table = if rng.f64() < CALM_SHARE { CALM } else { TABLES[rng.usize(..TABLES.len() - 1)] };
        Self { table, number: rng.i32(numbers) }
    }

    pub fn ids(self) -> Range<i32> {
        self.number * GROUP_SIZE..(self.number + 1) * GROUP_SIZE
    }

    pub fn email(self) -> String {
        format!("customer-{}@example.com", self.number)
    }

    pub fn subjects(self) -> impl Iterator<Item = Subject> {
        let by_id = self.ids().map(move |id| Subject::Id(self.table, id));
        let Self { table, number } = self;
        let shelves = [0, 1].map(|side| Subject::Shelf(table, 2 * number + side));
        let whole = [
            Subject::Email(table, self.email()),
            Subject::Team(table, number),
            Subject::Summary(table, number),
        ];
        by_id.chain(shelves).chain(whole)
    }

    pub fn upsert(self, id: i32, stamp: u64) -> String {
        let insert = insert(self.table, stamp);
        format!("{insert} from (values ({id})) v (id) on conflict (id) do update set stamp = {stamp}")
    }
}
