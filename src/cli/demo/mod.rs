//! `walcache demo`: throwaway servers, a sample shop, and the daemon between them.

mod psql;

use std::fmt::Display;
use std::pin::pin;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use redis::FromRedisValue;
use redis::aio::MultiplexedConnection;
use serde_json::value::RawValue;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls};

use self::psql::Psql;
use super::{interrupted, say};
use crate::Cache;
use crate::error::{Error, Kind, Result};
use crate::sandbox::{Port, Postgres, Process, Redis};

const SHOP: &str = include_str!("../../../sql/shop.sql");
const TABLES: &str = "\
[tables.customers]
lookups = [\"email\"]
warm = true

[tables.orders]
lists = [\"customer_id\"]

[tables.order_lines]
ttl = \"2s\"
";

/// For any one step. Each takes a small fraction of it.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn run(keep: bool) -> Result<()> {
    let (interrupted, mut terminal_closed) = (interrupted()?, signal(SignalKind::hangup())?);
    let mut stopped = pin!(async {
        tokio::select! {
            () = interrupted => {}
            _ = terminal_closed.recv() => {}
        }
    });
    // Whichever way this ends, dropping the tour's future ends the servers and removes their files.
    let outcome = tokio::select! {
        biased;
        () = &mut stopped => None,
        outcome = tour(keep) => Some(outcome),
    };
    // Ctrl-C reaches the servers too, and the tour may notice their end before we notice the signal.
    match outcome {
        Some(Err(error)) if timeout(Duration::from_millis(100), stopped).await.is_err() => Err(error),
        _ => say("\nThe servers are stopped and their files removed."),
    }
}

async fn tour(keep: bool) -> Result<()> {
    say("Starting a throwaway Postgres and Redis, and loading a sample shop.")?;
    let servers = (Postgres::launch(&[])?, Redis::launch(&[])?);
    let (postgres_url, redis_url) = (servers.0.url(), servers.1.url());
    let (postgres, connection) = tokio_postgres::connect(&postgres_url, NoTls).await?;
    tokio::spawn(connection);
    postgres.batch_execute(SHOP).await?;

    let (folder, port) = (tempfile::TempDir::with_prefix("walcache-demo-")?, Port::reserve()?);
    let proxy = Port::reserve()?;
    let (config, listen) = (folder.path().join("walcache.toml"), port.address());
    let settings = format!(
        "postgres = \"{postgres_url}\"\nredis = \"{redis_url}\"\nlisten = \"{listen}\"\n\n[proxy]\nlisten = \"{}\"\n\n{TABLES}",
        proxy.address()
    );
    std::fs::write(&config, &settings)?;
    say("Starting `walcache run --proxy` with this walcache.toml:\n")?;
    settings.lines().filter(|line| !line.is_empty()).try_for_each(|line| say(format!("    {line}")))?;
    let (program, log) = (std::env::current_exe()?, folder.path().join("log"));
    // A cleared environment, because `WALCACHE_POSTGRES` would beat the file and name a real server.
    let mut command = Command::new(&program);
    let daemon = Process::spawn(
        command.env_clear().args(["run", "--proxy", "--config"]).arg(&config),
        &log,
        Signal::SIGKILL,
    )?;

    let url = postgres_url.replace(&servers.0.port.address().to_string(), &proxy.address().to_string());
    let psql = Psql { program: servers.0.bin.join("psql"), url, metrics: listen };
    let shop = Shop { postgres, redis: connect(&redis_url).await? };
    let shown = shop.show(&psql, &postgres_url, &redis_url).await;
    shown.map_err(|error| error.reword(|cause| format!("{cause}\nThe daemon's log:\n{}", daemon.log())))?;
    if keep {
        let valkey = servers.1.program.ends_with("valkey-server");
        let redis_cli = servers.1.program.with_file_name(if valkey { "valkey-cli" } else { "redis-cli" });
        say("\nEverything stays up until Ctrl-C. In another terminal, try:\n")?;
        say(format!("    {} {}", psql.program.display(), psql.url))?;
        say(format!("    {} -u {redis_url}", redis_cli.display()))?;
        say(format!("    {} status --config {}", program.display(), config.display()))?;
        say(format!("    curl http://{listen}/metrics"))?;
        std::future::pending::<()>().await;
    }
    Ok(())
}

async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PATIENCE))
        .set_response_timeout(Some(PATIENCE));
    let client = redis::Client::open(url).map_err(failed)?;
    client.get_multiplexed_async_connection_with_config(&config).await.map_err(failed)
}

/// Plain clients of both servers, which know nothing of walcache.
struct Shop {
    postgres: Client,
    redis: MultiplexedConnection,
}

impl Shop {
    async fn show(mut self, psql: &Psql, postgres_url: &str, redis_url: &str) -> Result<()> {
        self.wait_for_all_customers().await?;
        psql.show(&self.postgres).await?;

        say("\n4. A plain SQL update arrives in Redis.")?;
        let key = "walcache:customers:12345";
        self.show_key(key).await?;
        self.change("UPDATE customers SET tier = 'gold' WHERE id = 12345", key).await?;

        say("\n5. A delete removes the key.")?;
        self.change("DELETE FROM customers WHERE id = 12345", key).await?;

        say("\n6. The library loads a row that is not cached, and the next read hits.")?;
        self.wait_for_key("walcache:~fresh:orders", |fresh| fresh.is_some()).await?;
        let cache = Cache::connect(postgres_url, redis_url).await.map_err(failed)?;
        self.show_key("walcache:orders:42").await?;
        read(&cache, "orders", 42).await?;
        read(&cache, "orders", 42).await?;

        say("\n7. A cached list follows an insert made in plain SQL.")?;
        step("rust", "orders.list().eq(\"customer_id\", 168).desc(\"id\").exact()")?;
        wait("a hit", async || list_orders(&cache, 168).await).await?;
        self.change("INSERT INTO orders (customer_id) VALUES (168)", "walcache:orders:5001").await?;
        wait("a hit", async || list_orders(&cache, 168).await).await?;

        say("\n8. A key expires. This table's TTL is 2 s, less up to a tenth.")?;
        let key = "walcache:order_lines:42:1";
        self.change("UPDATE order_lines SET quantity = 9 WHERE order_id = 42 AND line = 1", key).await?;
        let lived = self.wait_for_key(key, |row| row.is_none()).await?;
        step("", format!("expired after {lived:.1?}"))?;

        say("\n9. Redis is flushed. Reads stay right, and a table with `warm = true` refills by itself.")?;
        step("redis", "FLUSHALL")?;
        self.ask::<()>(&["FLUSHALL"]).await?;
        let flushed = Instant::now();
        read(&cache, "customers", 777).await?;
        let count = self.wait_for_all_customers().await?;
        step("", format!("all {count} customers are back in Redis after {:.1?}", flushed.elapsed()))?;
        read(&cache, "customers", 777).await
    }

    /// Runs a statement, and times how long the key takes to change once it has committed.
    async fn change(&mut self, statement: &str, key: &str) -> Result<()> {
        let before: Option<String> = self.ask(&["GET", key]).await?;
        step("sql", statement)?;
        self.postgres.batch_execute(statement).await?;
        let lag = self.wait_for_key(key, |row| *row != before).await?;
        step("", format!("Redis had it {lag:.1?} after the commit"))?;
        self.show_key(key).await
    }

    async fn ask<T: FromRedisValue>(&mut self, command: &[&str]) -> Result<T> {
        redis::Cmd::new().arg(command).query_async(&mut self.redis).await.map_err(failed)
    }

    async fn show_key(&mut self, key: &str) -> Result<()> {
        step("redis", format!("GET {key}"))?;
        match self.ask::<Option<String>>(&["GET", key]).await? {
            Some(row) => step("", format!("{row}  (TTL {} s)", self.ask::<i64>(&["TTL", key]).await?)),
            None => step("", "(nil)"),
        }
    }

    async fn wait_for_key(
        &mut self,
        key: &str,
        wanted: impl Fn(&Option<String>) -> bool,
    ) -> Result<Duration> {
        wait(key, async || Ok(wanted(&self.ask(&["GET", key]).await?))).await
    }

    async fn wait_for_all_customers(&mut self) -> Result<i64> {
        let census = self.postgres.query_one("select count(*), max(id) from customers", &[]).await?;
        let (count, last): (i64, i64) = (census.get(0), census.get(1));
        // Counting keys is slow, so it waits until warming has reached the end of the table.
        self.wait_for_key(&format!("walcache:customers:{last}"), Option::is_some).await?;
        let cached = async || {
            Ok(self.ask::<Vec<String>>(&["KEYS", "walcache:customers:*"]).await?.len() as i64 == count)
        };
        wait("the customers", cached).await.map(|_| count)
    }
}

async fn read(cache: &Cache, table: &str, id: i64) -> Result<()> {
    let hits = || cache.stats().tables.get(table).map_or(0, |stats| stats.hits);
    let rows = cache.table::<Box<RawValue>>(table).map_err(failed)?;
    let (hits_before, began) = (hits(), Instant::now());
    let row = rows.get(id).await.map_err(failed)?;
    let outcome = outcome(began, hits() > hits_before);
    step("rust", format!("{table}.get({id})"))?;
    step("", outcome)?;
    step("", row.as_deref().map_or("None", RawValue::get))
}

/// Gives whether it was a hit.
async fn list_orders(cache: &Cache, customer: i64) -> Result<bool> {
    let hits = || cache.stats().lists.get("orders").map_or(0, |stats| stats.hits);
    let orders = cache.table::<serde_json::Value>("orders").map_err(failed)?;
    let (hits_before, began) = (hits(), Instant::now());
    let rows = orders.list().eq("customer_id", customer).desc("id").exact().await.map_err(failed)?;
    let outcome = outcome(began, hits() > hits_before);
    let ids: Vec<_> = rows.iter().filter_map(|row| row["id"].as_i64()).collect();
    step("", format!("orders {ids:?}: {outcome}"))?;
    Ok(hits() > hits_before)
}

fn outcome(began: Instant, is_hit: bool) -> String {
    let source = if is_hit { "a hit, from Redis" } else { "a miss, from Postgres" };
    format!("{source}, in {:.1?}", began.elapsed())
}

/// How long it took. The first moments are polled without a pause, since timers are coarser than the usual lag.
async fn wait(what: &str, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<Duration> {
    let began = Instant::now();
    while !done().await? {
        match began.elapsed() {
            waited if waited > PATIENCE => {
                return Err(failed(format!("gave up waiting for {what}")));
            }
            waited if waited > Duration::from_millis(5) => sleep(waited / 16).await,
            _ => {}
        }
    }
    Ok(began.elapsed())
}

fn failed(error: impl Display) -> Error {
    Error::new(Kind::Local, error.to_string())
}

fn step(prompt: &str, text: impl Display) -> Result<()> {
    say(format!("    {prompt:<7}{text}"))
}
