//! What Postgres spends on a miss that takes a read set, beside the statement alone.

use serde_json::Value;
use tokio_postgres::types::Type;
use walcache::Cache;

use super::{change_row, hits, until_it_outlives};
use crate::library::demand;
use crate::plan::Plan;
use crate::report::{Bound, Report, Series};
use crate::rig::{self, Rig};
use crate::tools::Walcache;
use crate::{Result, usage};

const TABLES: [&str; 4] = ["customers", "orders", "lines", "products"];
const JOIN: &str = "SELECT c.note, o.id, l.quantity, p.name FROM customers c JOIN orders o ON o.customer_id = c.id \
    JOIN lines l ON l.order_id = o.id JOIN products p ON p.id = l.product_id WHERE c.id = $1";
const TURNS: u32 = 2;

/// Each customer has three orders of three lines.
fn schema(customers: u32) -> String {
    format!(
        "CREATE TABLE customers (id int PRIMARY KEY, note text);
        CREATE TABLE orders (id int PRIMARY KEY, customer_id int, note text);
        CREATE TABLE lines (id int PRIMARY KEY, order_id int, product_id int, quantity int, note text);
        CREATE TABLE products (id int PRIMARY KEY, name text, note text);
        INSERT INTO customers SELECT n, md5(n::text) FROM generate_series(0, {customers}) n;
        INSERT INTO orders SELECT n, n / 3 FROM generate_series(0, 3 * {customers} + 2) n;
        INSERT INTO lines SELECT n, n / 3, n * 7 % 5000, 1 + n % 4 FROM generate_series(0, 9 * {customers} + 8) n;
        INSERT INTO products SELECT n, md5(n::text) FROM generate_series(0, 4999) n;
        CREATE INDEX ON orders (customer_id);
        CREATE INDEX ON lines (order_id);
        ANALYZE"
    )
}

pub async fn read_set(plan: &Plan, report: &mut Report) -> Result {
    let (rig, per_turn) = (Rig::new().await?, plan.count(500));
    rig.sql(&schema(1 + per_turn * TURNS * plan.runs)).await?;
    let _daemon = Walcache::serving(&rig, &TABLES.map(str::to_owned)).await?;
    let cache = Cache::connect(rig.postgres_server.url(), rig.redis_server.url()).await?;
    let driver = rig::connect(&rig.postgres_server).await?;
    let is_hit = async |customer: u32| hits(&cache, cache.query::<Value>(JOIN, (customer,))).await;
    // With a token, the process does not go by a fresh key that it read before the change.
    let outlives = async |customer: u32| {
        hits(&cache, cache.query::<Value>(JOIN, (customer,)).after(cache.token().await?)).await
    };
    // Marks are taken only of tables that are written.
    for table in TABLES {
        until_it_outlives(&rig, (table, 0), async || outlives(1).await).await?;
    }

    let cpu = || usage::server_cpu_seconds(rig.postgres_server.process.as_ref());
    let (mut missed, mut alone, mut first) = (Series::default(), Series::default(), 2);
    for _ in 0..plan.runs {
        let mut seconds = [0.0; 2];
        for _ in 0..TURNS {
            let (began, mut misses) = (cpu()?, 0);
            // The second read of each hits, which keeps the statement from backing off.
            for customer in (first..first + per_turn).flat_map(|customer| [customer; 2]) {
                misses += u64::from(!is_hit(customer).await?);
            }
            let between = cpu()?;
            for customer in first..first + per_turn {
                driver.query_typed(JOIN, &[(&customer.cast_signed(), Type::INT4)]).await?;
            }
            seconds = [seconds[0] + between - began, seconds[1] + cpu()? - between];
            demand("misses", misses, per_turn.into())?;
            for table in TABLES {
                change_row(&rig, table, 0).await?;
            }
            demand("stored with a read set", outlives(first).await?.into(), 1)?;
            first += per_turn;
        }
        for (series, seconds) in [&mut missed, &mut alone].into_iter().zip(seconds) {
            series.push(seconds * 1e6 / f64::from(per_turn * TURNS));
        }
    }
    report.row(
        "Postgres's CPU for a join of four tables, µs",
        &[("A miss with a read set", &missed), ("The join alone", &alone)],
    );
    report.target(
        "A miss with a read set: Postgres's CPU ÷ the join's alone",
        &missed.over(&alone),
        Bound::AtMost(3.0),
    );
    Ok(())
}
