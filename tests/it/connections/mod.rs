//! Every way to reach and log in to the two servers, through the daemon, the commands and the library.

pub mod certificates;
mod postgres;
mod postgres_tls;
mod redis;
mod redis_acl;
mod redis_tls;
mod shipped;

use std::process::Command;

use walcache::Cache;

use crate::support::*;

/// Stands in for every password, so that any leak is noticed.
pub const SECRET: &str = "hunter2";

/// [`SECRET`] with one round of hashing. The usual 4,096 take seconds in a debug build on a busy machine.
pub const STORED_SECRET: &str = "SCRAM-SHA-256$1:c2FsdA==$D6pBNk/fZ+AdWR2RVdRNcpUTyVhFR0RLzhP9kjnrl5I=:\
    LJw6fc41zRzglYiL3NVxr6LMUEOxd9wV7M4i1MiCwpU=";

/// One way for the product to connect to a rig's servers.
struct Route<'a> {
    rig: &'a Rig,
    config: Config,
    postgres: String,
    redis: String,
    environment: Vec<(String, String)>,
}

impl<'a> Route<'a> {
    fn new(rig: &'a Rig, postgres: &str, redis: &str) -> Self {
        let config = Config::from(["t"]).set("postgres", postgres).set("redis", redis);
        Self { rig, config, postgres: postgres.into(), redis: redis.into(), environment: Vec::new() }
    }

    fn postgres(rig: &'a Rig, url: &str) -> Self {
        Self::new(rig, url, &rig.redis_url)
    }

    fn redis(rig: &'a Rig, url: &str) -> Self {
        Self::new(rig, &rig.postgres_url, url)
    }

    /// The library is then tried only through `get`, since tests share this process's environment.
    fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.push((name.into(), value.to_string()));
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.rig.configure(self.config.clone());
        let mut command = self.rig.command(arguments);
        // Away from the developer's own ~/.pgpass and ~/.postgresql.
        command.env("HOME", self.rig.folder.path()).envs(self.environment.clone());
        command
    }

    async fn cli(&self, arguments: &[&str]) -> Output {
        run(self.command(arguments), "").await
    }

    async fn start(&self) -> Daemon {
        let daemon = Daemon::spawn(self.command(&["run"]), self.rig.folder.path());
        daemon.until_ready().await;
        daemon
    }

    /// A change to a cached row arrives, which takes both connections to Postgres and the one to Redis.
    async fn works(&self) {
        let daemon = self.start().await;
        let mut reader = Reader::spawn(self.command(&["get", "--show-source", "t", "-"]));
        for _ in 0..2 {
            let value = fastrand::u64(..);
            let change =
                format!("insert into t values (1, '{value}') on conflict (id) do update set v = excluded.v");
            self.rig.pg.sql(&change).await;
            reader.until_hit(json!({"id": 1, "v": value.to_string()})).await;
        }
        if self.environment.is_empty() {
            let cache = Cache::connect(&self.postgres, &self.redis).await.unwrap();
            let table = cache.table::<Value>("t").unwrap();
            until("the library hits", || async {
                table.get(1).await.unwrap().is_some() && cache.stats().tables["t"].hits > 0
            })
            .await;
        }
        assert!(daemon.terminate().await.success());
        assert!(!daemon.log().contains(SECRET), "{}", daemon.log());
    }

    /// The daemon exits with this code and says so, and `check` fails in the same words.
    async fn is_refused(&self, code: i32, phrases: &[&str]) {
        let daemon = Daemon::spawn(self.command(&["run"]), self.rig.folder.path());
        assert_eq!(daemon.exited().await.code(), Some(code), "{}", daemon.log());
        assert_says(&daemon.log(), phrases);
        self.fails_check(phrases).await;
    }

    async fn fails_check(&self, phrases: &[&str]) {
        let check = self.cli(&["check"]).await;
        assert_ne!(check.code, Some(0), "{check:?}");
        assert_says(&(check.stdout + &check.stderr), phrases);
    }
}

fn assert_says(said: &str, phrases: &[&str]) {
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    assert_mentions(&said, phrases);
    assert!(!said.contains(SECRET), "{said}");
}

/// Creates the role `app`, and lets it in by these lines of pg_hba.conf alone.
async fn admit_app(pg: &Postgres, rules: &str) {
    if !pg.holds("select to_regrole('app') is not null").await {
        pg.sql(&format!("create role app superuser login password '{STORED_SECRET}'")).await;
    }
    pg.write_file("pg_hba.conf", format!("host all postgres 127.0.0.1/32 trust\n{rules}\n"));
    pg.reload().await;
}

#[tokio::test]
async fn both_urls_can_come_from_files() {
    let rig = Rig::new().await;
    let mut route = Route::postgres(&rig, &rig.postgres_url);
    for (server, url) in [("postgres", &rig.postgres_url), ("redis", &rig.redis_url)] {
        let file = rig.folder.path().join(server);
        std::fs::write(&file, format!("{url}\n")).unwrap();
        route.config = route.config.set(server, Value::Null).set(&format!("{server}_file"), file.to_str());
    }
    route.works().await;
}

#[tokio::test]
async fn both_servers_are_reached_over_ipv6() {
    let pg = Postgres::with(&[("listen_addresses", "127.0.0.1,::1")]).await;
    let rig = Rig::on(pg, Redis::with(&["--bind", "127.0.0.1", "::1"]).await).await;
    admit_app(&rig.pg, "host all app ::1/128 trust").await;
    let postgres = format!("postgres://app@[::1]:{}/postgres", rig.pg.port);
    Route::new(&rig, &postgres, &format!("redis://[::1]:{}", rig.redis.port)).works().await;
}
