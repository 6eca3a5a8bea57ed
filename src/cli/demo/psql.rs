//! The demo's first steps: an unchanged client, through the proxy.

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_postgres::Client;

use super::{failed, say, step, wait};
use crate::error::Result;

const JOIN: &str = "SELECT c.name, count(*) AS orders FROM customers c JOIN orders o ON o.customer_id = c.id \
    WHERE c.id = 400 GROUP BY 1";

pub(super) struct Psql {
    pub program: PathBuf,
    /// The proxy's.
    pub url: String,
    pub metrics: SocketAddr,
}

impl Psql {
    /// `direct` does not pass through the proxy.
    pub async fn show(&self, direct: &Client) -> Result<()> {
        let order = async |id: i64, customer: i64| {
            let insert = format!("INSERT INTO orders (id, customer_id) VALUES ({id}, {customer})");
            step("sql", &insert)?;
            direct.batch_execute(&insert).await.map_err(failed)
        };
        let until_hit = || wait("a hit through the proxy", async || Ok(self.read().await?.1));

        say(
            "\n1. psql connects to the proxy's port in place of Postgres's. Once it has met a join, that is cached.",
        )?;
        step("psql", JOIN)?;
        until_hit().await?;
        self.show_read().await?;

        say("\n2. Other customers order, straight in Postgres. The join stays cached.")?;
        let mut id = 9000;
        let outlives_an_order = async || {
            id += 1;
            order(id, 404).await?;
            self.show_read().await
        };
        wait("a hit after another's order", outlives_an_order).await?;

        say("\n3. This customer orders, straight in Postgres. The very next read has it.")?;
        order(9000, 400).await?;
        self.show_read().await?;
        self.show_read().await.map(drop)
    }

    /// Gives whether it was a hit.
    async fn show_read(&self) -> Result<bool> {
        let (row, is_hit) = self.read().await?;
        step(
            "psql",
            format!(
                "{}: {}",
                row.trim(),
                if is_hit { "a hit, from the proxy" } else { "a miss, from Postgres" }
            ),
        )?;
        Ok(is_hit)
    }

    /// The row, and whether it was a hit.
    async fn read(&self) -> Result<(String, bool)> {
        let before = self.hits().await?;
        let mut psql = Command::new(&self.program);
        let output = psql
            .env_clear()
            .args(["-XAtF", " | ", "-c", JOIN, &self.url])
            .kill_on_drop(true)
            .output()
            .await?;
        if !output.status.success() {
            return Err(failed(String::from_utf8_lossy(&output.stderr)));
        }
        Ok((String::from_utf8_lossy(&output.stdout).into_owned(), self.hits().await? > before))
    }

    async fn hits(&self) -> Result<u64> {
        let (mut socket, mut page) = (TcpStream::connect(self.metrics).await?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        socket.read_to_string(&mut page).await?;
        let count = |outcome| {
            let series = format!("walcache_proxy_reads_total{{outcome=\"{outcome}\"}} ");
            page.lines().find_map(|line| line.strip_prefix(&series)?.parse::<u64>().ok())
        };
        Ok(["local", "hit"].into_iter().filter_map(count).sum())
    }
}
