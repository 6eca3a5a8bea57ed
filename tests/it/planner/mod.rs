//! Which statements are cached, and what outdates their results.

mod generator;
mod plans;
mod random_statements;
mod read_set;

use crate::support::*;

/// A database that has been set up, with no daemon and no Redis.
struct Database {
    pg: Postgres,
    file: tempfile::NamedTempFile,
}

impl Database {
    async fn new(schema: &str, config: Config) -> Self {
        let (pg, file) = (Postgres::new().await, tempfile::NamedTempFile::with_suffix(".toml").unwrap());
        pg.sql(schema).await;
        let unused = Port::reserve().unwrap();
        let config =
            config.set("postgres", &*pg.url).set("redis", format!("redis://127.0.0.1:{}", unused.number));
        std::fs::write(&file, config.to_string()).unwrap();
        let database = Self { pg, file };
        database.cli(&["setup"]).await.success();
        database
    }

    async fn cli(&self, arguments: &[&str]) -> Output {
        let mut command = walcache();
        command.arg("--config").arg(self.file.path()).args(arguments);
        run(command, "").await
    }

    async fn explain(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[&["explain", "--json"], arguments].concat()).await.success())
            .unwrap()
    }
}
