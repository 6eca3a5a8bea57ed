//! The backlogs that are drained: their tables, and the writes that make them.

use std::fs;

use crate::Result;
use crate::rig::{Rig, output};
use crate::tables::{self, COLUMNS, NARROW, ROW};

const WIDE_COLUMNS: &str = "id bigint PRIMARY KEY, revision int, note text, reference uuid, total numeric(12, 2), \
    weight float8, paid boolean, due date, created_at timestamptz, updated_at timestamptz, \
    tags text[], quantities int[], details jsonb";
const WIDE_ROW: &str = r#"n, 1, rpad('', 200, 'a "quoted" line' || chr(10) || md5(n::text)), md5(n::text)::uuid,
    n * 1.37, n / 7.0, n % 2 = 0, current_date + n % 90, clock_timestamp() - n * interval '1 s', clock_timestamp(),
    ARRAY['new', 'gift wrap', 'batch ' || n % 97, md5(n::text)], ARRAY[n % 3, n % 5, n % 7, n % 11, n % 13, n],
    jsonb_build_object('customer', 'Customer ' || n, 'address', jsonb_build_object('street', n || ' High Street',
    'postcode', n % 99999), 'lines', (SELECT jsonb_agg(jsonb_build_object('sku', md5((n + line)::text),
    'price', line * 9.99, 'taxed', true)) FROM generate_series(1, 5) line))"#;

const PGBENCH_CLIENTS: u32 = 4;

pub struct Workload {
    pub title: &'static str,
    pub changes: u32,
    pub tables: Vec<String>,
    /// The least share of `pg_recvlogical`'s speed that walcache should reach.
    pub of_recvlogical: Option<f64>,
    columns: &'static str,
    row: &'static str,
    writes: Writes,
}

#[derive(PartialEq)]
enum Writes {
    /// In transactions of this many rows, each to the next table.
    Inserts(u32),
    Pgbench,
    /// Updates in transactions of 100, of rows whose `note` is stored out of line.
    BesideLargeColumn,
}

impl Workload {
    pub fn narrow(changes: u32) -> Self {
        Self { of_recvlogical: Some(0.85), ..Self::plain("Narrow inserts", changes) }
    }

    pub fn updates(changes: u32) -> Self {
        Self {
            of_recvlogical: Some(0.7),
            writes: Writes::Pgbench,
            ..Self::plain("Single-row updates", changes)
        }
    }

    pub fn wide(changes: u32) -> Self {
        let plain = Self::plain("Wide inserts", changes);
        Self { of_recvlogical: Some(0.7), columns: WIDE_COLUMNS, row: WIDE_ROW, ..plain }
    }

    pub fn toast(changes: u32) -> Self {
        let row = "n, 1, 'customer' || n || '@example.com', true, repeat(md5(n::text), 128)";
        Self { row, writes: Writes::BesideLargeColumn, ..Self::plain("Unchanged large column", changes) }
    }

    pub fn huge(changes: u32) -> Self {
        Self { writes: Writes::Inserts(changes), ..Self::plain("One transaction", changes) }
    }

    pub fn tables(changes: u32) -> Self {
        Self { tables: tables::numbered(500), ..Self::plain("500 tables", changes) }
    }

    fn plain(title: &'static str, changes: u32) -> Self {
        Self {
            title,
            changes,
            tables: tables::only_narrow(),
            of_recvlogical: None,
            columns: COLUMNS,
            row: ROW,
            writes: Writes::Inserts(100),
        }
    }

    /// Whether the WAL holds every column of every change.
    pub fn streams_whole_rows(&self) -> bool {
        self.writes != Writes::BesideLargeColumn
    }

    /// An SQL condition for the rows that `write` changed.
    pub fn changed_rows(&self) -> &'static str {
        if matches!(self.writes, Writes::Inserts(_)) { "id > 0" } else { "revision > 1" }
    }

    /// Makes the tables, and the rows that are there beforehand.
    pub async fn prepare(&self, rig: &Rig) -> Result {
        tables::create(rig, &self.tables, self.columns).await?;
        if self.writes == Writes::BesideLargeColumn {
            rig.sql(&format!("ALTER TABLE {NARROW} ALTER note SET STORAGE EXTERNAL")).await?;
        }
        match self.writes {
            Writes::Inserts(_) => Ok(()),
            _ => {
                rig.sql(&format!("{}; ANALYZE {NARROW}", tables::insert(NARROW, self.row, self.changes)))
                    .await
            }
        }
    }

    pub async fn write(&self, rig: &Rig) -> Result {
        let update = format!("UPDATE {NARROW} SET revision = revision + 1 WHERE id");
        match self.writes {
            Writes::Inserts(size) => {
                let insert = format!(
                    "INSERT INTO %I SELECT {} FROM generate_series($1, $2) n",
                    self.row.replace('%', "%%")
                );
                self.in_transactions(rig, size, &insert).await
            }
            Writes::BesideLargeColumn => {
                self.in_transactions(rig, 100, &format!("{update} BETWEEN $1 AND $2")).await
            }
            Writes::Pgbench => {
                let script = rig.postgres_server.folder.path().join("update.sql");
                fs::write(&script, format!("\\set id random(1, {})\n{update} = :id;\n", self.changes))?;
                rig.postgres_server.hand_over(&script)?;
                let mut pgbench = rig.program("pgbench");
                pgbench.args(["--no-vacuum", "--protocol=prepared", "--file"]).arg(script);
                pgbench.arg(format!("--client={PGBENCH_CLIENTS}"));
                output(pgbench.arg(format!("--transactions={}", self.changes / PGBENCH_CLIENTS)))
                    .await
                    .map(drop)
            }
        }
    }

    /// In `statement`, `%I` is the table, and `$1` and `$2` are the first and last id.
    async fn in_transactions(&self, rig: &Rig, size: u32, statement: &str) -> Result {
        let (tables, last) = (self.tables.join(","), self.changes / size - 1);
        rig.sql(&format!(
            "DO $do$ DECLARE tables text[] = '{{{tables}}}'; BEGIN FOR turn IN 0..{last} LOOP
                EXECUTE format($sql${statement}$sql$, tables[1 + turn % cardinality(tables)])
                USING turn * {size} + 1, (turn + 1) * {size};
                COMMIT;
            END LOOP; END $do$"
        ))
        .await
    }
}
