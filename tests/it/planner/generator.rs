//! Random statements and writes, over columns whose equal values are often spelled apart.

use fastrand::Rng;

pub const TABLES: [&str; 3] = ["a", "b", "c"];

/// The kind of each column says which others it can be compared with. `big` is stored out of line.
const COLUMNS: [(&str, &str); 14] = [
    ("id", "number"),
    ("id", "number"),
    ("i", "number"),
    ("i", "number"),
    ("n", "number"),
    ("t", "text"),
    ("t", "text"),
    ("v", "text"),
    ("ch", "text"),
    ("ci", "text"),
    ("nd", "text"),
    ("u", "uuid"),
    ("e", "enum"),
    ("big", "big"),
];

/// The keys are an integer, a `numeric`, and a pair on a partitioned table. Group 1 of `c` has more members than a
/// read set takes.
pub fn schema() -> String {
    let columns = "i bigint, n numeric, t text, v varchar(3), ch char(3), ci citext, nd text collate caseless, u uuid, e mood, big text";
    let caseless = include_str!("caseless.sql");
    format!(
        "create extension citext; create type mood as enum ('low', 'high');
        {caseless}
        create table a (id int primary key, {columns});
        alter table a alter big set storage external;
        create table b (id numeric primary key, {columns});
        create table c (id int2, {columns}, k char(2) default 'k', primary key (k, id)) partition by hash (id);
        create table c0 partition of c for values with (modulus 2, remainder 0);
        create table c1 partition of c for values with (modulus 2, remainder 1);
        insert into c (id, i) select id, 1 from generate_series(100, 1200) id"
    )
}

pub struct Generator(pub Rng);

impl Generator {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())]
    }

    fn value(&mut self, kind: &str) -> String {
        let big = |letter: &str| format!("'{}'", letter.repeat(2500));
        match kind {
            "number" => self.pick(&["1", "1", "2", "3", "4", "'01'", "'2'", "3.0"]).into(),
            "text" => self.pick(&["'a'", "'a'", "'A'", "'a '", "'b'", "''"]).into(),
            "uuid" => self
                .pick(&["'0000000000000000000000000000000A'", "'{00000000-0000-0000-0000-00000000000b}'"])
                .into(),
            "enum" => self.pick(&["'low'", "'high'"]).into(),
            _ => big(self.pick(&["x", "y"])),
        }
    }

    fn value_or_null(&mut self, kind: &str) -> String {
        if self.0.u8(..6) == 0 { "null".into() } else { self.value(kind) }
    }

    pub fn insert(&mut self, table: &str, id: u8) -> String {
        let kinds = ["number", "number", "text", "text", "text", "text", "text", "uuid", "enum", "big"];
        let values = kinds.map(|kind| self.value_or_null(kind)).join(", ");
        format!("insert into {table} values ({id}, {values}) on conflict do nothing")
    }

    pub fn write(&mut self) -> String {
        let (table, id, other) = (self.pick(&TABLES), self.0.u8(1..7), self.0.u8(1..7));
        let (column, kind) = self.pick(&COLUMNS[2..]);
        match self.0.u8(..10) {
            0..3 => self.insert(table, id),
            3..6 => format!("update {table} set {column} = {} where id = {id}", self.value_or_null(kind)),
            6 => format!(
                "update {table} set id = {other} where id = {id} and {other} not in (select id from {table})"
            ),
            7 => format!("delete from c where id = {}", self.0.u16(100..1200)),
            _ => format!("delete from {table} where id = {id}"),
        }
    }

    /// Its rows are in a fixed order, and few.
    pub fn statement(&mut self) -> String {
        let (mut from, mut aliases) = (self.item("x"), vec!["x"]);
        for alias in ["y", "z"].into_iter().take(self.pick(&[0, 1, 1, 2])) {
            let kind = self.pick(&["inner", "inner", "left", "left", "right"]);
            from += &format!(" {kind} join {} on {}", self.item(alias), self.link(alias, &aliases));
            aliases.push(alias);
            if self.0.u8(..4) == 0 {
                from += &format!(" and {}", self.pin(&aliases));
            }
        }
        let mut condition = self.pin(&aliases);
        if self.0.u8(..3) == 0 {
            let (test, inner) = (self.pick(&["exists", "not exists"]), self.item("w"));
            condition += &format!(" and {test} (select from {inner} where {})", self.link("w", &aliases));
        }
        let rows = aliases.join(", ");
        format!("select count(*), sum(hashtext(row({rows})::text)) from {from} where {condition}")
    }

    fn item(&mut self, alias: &str) -> String {
        let table = self.pick(&TABLES);
        // Joined with itself, the large group would make a million rows.
        let table = if alias == "x" || table != "c" { table } else { "(select * from c where id < 100)" };
        match self.0.u8(..8) {
            0 => format!("(select * from {table} s order by id limit 3) {alias}"),
            1 => format!("(select * from {table} s where {}) {alias}", self.pin(&["s"])),
            _ => format!("{table} {alias}"),
        }
    }

    fn link(&mut self, alias: &str, others: &[&str]) -> String {
        let (column, kind) = self.pick(&COLUMNS);
        let alike: Vec<_> = COLUMNS.into_iter().filter(|(_, other)| *other == kind).collect();
        format!("{alias}.{column} = {}.{}", self.pick(others), self.pick(&alike).0)
    }

    fn pin(&mut self, aliases: &[&str]) -> String {
        let (column, kind) = self.pick(&COLUMNS);
        let (column, first, second) =
            (format!("{}.{column}", self.pick(aliases)), self.value(kind), self.value(kind));
        match self.0.u8(..10) {
            0 => format!("{column} is null"),
            1 => format!("{column} in ({first}, {second})"),
            2 => format!("({column} = {first} or {column} = {second})"),
            3 if kind == "text" => {
                format!("{column} = {first}::{}", self.pick(&["text", "bpchar", "citext", "varchar(1)"]))
            }
            4..7 if column.ends_with(".id") => format!("{column} between {first} and {second}"),
            7 if column.ends_with(".id") => format!("{column} > {first} and {column} <= 5"),
            _ => format!("{column} = {first}"),
        }
    }
}
