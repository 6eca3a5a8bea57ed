//! The tables under test, one for each mode and one that seldom changes, and how their rows are grouped.

use std::ops::Range;

use fastrand::Rng;

use super::subject::Subject;
use crate::support::Config;

pub const TABLES: [&str; 4] = ["accounts", "orders", "carts", CALM];
/// Only here does what depends on the table stamp last long enough to be read, as a row in the process does.
pub const CALM: &str = "prices";
const CALM_SHARE: f64 = 0.04;
/// Each of its teams has more rows than a read set has room for the keys of.
pub const CROWDED: &str = "events";
pub const CROWDED_TEAMS: i32 = 3;
pub const CROWDED_ROWS: i32 = 1200 * CROWDED_TEAMS;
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
        create table {CROWDED} (id int primary key, stamp bigint, team int, shelf int);
        insert into {CROWDED} select id, 0, id % {CROWDED_TEAMS} from generate_series(1, {CROWDED_ROWS}) id;
        create index on {CROWDED} (team);
        create role writer login superuser;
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
        .table(CROWDED, "")
        .table("ballast", "ttl = '10s'")
}

/// Inserts a row for each `id` that follows. Each group has two shelves, between which its rows move.
fn insert(table: &str, stamp: u64) -> String {
    let (notes, team) = ("case when id % 16 = 1 then repeat('n', 2500) end", format!("id / {GROUP_SIZE}"));
    format!(
        "insert into {table} (id, stamp, notes, team, shelf) select id, {stamp}, {notes}, {team}, {team} * 2 + id % 2"
    )
}

/// Inserts the missing rows, all but a tenth that `stamp` picks.
pub fn fill(table: &str, stamp: u64) -> String {
    format!(
        "{} from generate_series(0, {}) id where (id + {stamp}) % 10 <> 0 on conflict (id) do nothing",
        insert(table, stamp),
        IDS.end - 1
    )
}

pub fn pick_statement(rng: &mut Rng) -> Subject {
    let group = Group::pick(rng, 0.5);
    let id = rng.i32(group.ids());
    match rng.u8(..10) {
        0 => Subject::Summary(CROWDED, rng.i32(0..CROWDED_TEAMS)),
        _ => rng.choice(group.statements(id..id + 1)).unwrap(),
    }
}

/// Neighbouring rows and one email address that moves among them. One writer changes the groups that have a number,
/// in every table, so it knows what a join of them gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

    /// All that a change to the group can alter.
    pub fn subjects(self) -> impl Iterator<Item = Subject> {
        let Self { table, number } = self;
        let by_id = self.ids().map(move |id| Subject::Id(table, id));
        let shelves = [0, 1].map(|side| Subject::Shelf(table, 2 * number + side));
        let whole = [Subject::Email(table, self.email()), Subject::Team(table, number)];
        by_id.chain(shelves).chain(whole).chain(self.statements(self.ids()))
    }

    /// Those that a change to one of these rows is likely to alter.
    pub fn statements(self, ids: Range<i32>) -> Vec<Subject> {
        let Self { table, number } = self;
        let mut statements = vec![Subject::Summary(table, number)];
        statements.extend([0, 1].map(|side| Subject::Members(table, 2 * number + side)));
        statements.extend(ids.clone().map(|id| Subject::Stamp(table, id)));
        if matches!(table, "accounts" | "orders") {
            statements.extend(ids.map(Subject::Neighbours));
        }
        statements
    }

    pub fn upsert(self, id: i32, stamp: u64) -> String {
        let insert = insert(self.table, stamp);
        format!("{insert} from (values ({id})) v (id) on conflict (id) do update set stamp = {stamp}")
    }
}
