//! A rig with a library reader, and the checks that the fault tests share.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use walcache::{Cache, Token};

use crate::support::*;

/// The rows that checks look at, whether or not they exist.
const IDS: [i32; 4] = [1, 2, 3, 15];

pub const CHANGE_ROWS: &str = "update t set v = 'new' where id = 1; delete from t where id = 2";

pub struct Scene {
    rig: Rig,
    cache: Cache,
}

impl Scene {
    /// Rows 1 and 2 of `t` say `old`, and are cached.
    pub async fn new() -> (Self, Daemon) {
        Self::on(Rig::new().await, ["t"]).await
    }

    pub async fn on(rig: Rig, config: impl Into<Config>) -> (Self, Daemon) {
        let daemon = rig.start(config).await;
        let cache = Cache::connect(&rig.postgres_url, &rig.redis_url).await.unwrap();
        let scene = Self { rig, cache };
        scene.pg.sql("insert into t values (1, 'old'), (2, 'old')").await;
        scene.until_served("t").await;
        (scene, daemon)
    }

    /// For [`Postgres::hold_commit`].
    pub async fn with_absent_standby() -> (Self, Daemon) {
        Self::on(rig_with(&ABSENT_STANDBY).await, ["t"]).await
    }

    /// Only the daemon reaches Redis through the proxy.
    pub async fn with_redis_proxy(rig: Rig, config: impl Into<Config>) -> (Self, Daemon, Proxy) {
        let proxy = Proxy::to(rig.redis.port).await;
        let config = config.into().set("redis", rig.redis.url_via(proxy.port));
        let (scene, daemon) = Self::on(rig, config).await;
        (scene, daemon, proxy)
    }

    /// Another daemon with the same configuration, straight to Redis.
    pub fn spawn_again(&self) -> Daemon {
        self.spawn(self.config().set("redis", &*self.redis_url))
    }

    pub async fn change_rows(&self) {
        self.pg.sql(CHANGE_ROWS).await;
    }

    /// A missing row is null.
    pub async fn try_read(
        &self,
        table: &str,
        id: i32,
        token: Option<Token>,
    ) -> Result<(Source, Value), walcache::Error> {
        let hits = || self.cache.stats().tables.get(table).map_or(0, |table| table.hits);
        let before = hits();
        let row = self.cache.table::<Value>(table)?.after(token).get(id).await?;
        Ok((if hits() > before { Source::Cache } else { Source::Postgres }, row.unwrap_or_default()))
    }

    pub async fn read(&self, table: &str, id: i32) -> (Source, Value) {
        self.try_read(table, id, None).await.unwrap_or_else(|error| panic!("reading {table}:{id}: {error:?}"))
    }

    pub async fn truth(&self, table: &str, id: i32) -> Value {
        let row = self.pg.oracle(table, &format!("id = {id}")).await;
        row.map_or(Value::Null, |row| serde_json::from_str(&row).unwrap())
    }

    /// Sleeps until everything committed so far is older than `max_staleness`.
    pub async fn outlast_the_bound(&self) {
        let bound = humantime::parse_duration(self.config().text("max_staleness").unwrap()).unwrap();
        // Redis expires keys by the millisecond.
        tokio::time::sleep(bound + Duration::from_millis(5)).await;
    }

    /// Asserts that every read is right, and says whether the cache had all the rows that exist.
    pub async fn assert_reads_are_right(&self, table: &str) -> bool {
        let mut all_cached = true;
        for id in IDS {
            let (source, row) = self.read(table, id).await;
            assert_eq!(row, self.truth(table, id).await, "{table}:{id} from {source:?}");
            all_cached &= source == Source::Cache || row.is_null();
        }
        all_cached
    }

    /// Returns once the daemon has dealt with everything committed so far, and the table's rows are cached.
    pub async fn until_served(&self, table: &str) {
        self.until_all_served(&[table]).await;
    }

    pub async fn until_all_served(&self, tables: &[&str]) {
        let waiting = RefCell::new(Vec::from_iter(tables.iter().flat_map(|table| IDS.map(|id| (table, id)))));
        until_with_token(&self.rig, &self.cache, &format!("{tables:?} are served"), async |token| {
            for (table, id) in waiting.take() {
                let read = self.try_read(table, id, Some(token.clone())).await;
                // Row 1 must be a hit even if it is absent, or an empty table would pass unseen.
                if !read.is_ok_and(|(source, row)| source == Source::Cache || row.is_null() && id > 1) {
                    waiting.borrow_mut().push((table, id));
                }
            }
            waiting.borrow().is_empty()
        })
        .await;
    }

    /// From the bound on, no read is wrong; the cache comes back by itself; and then no key is wrong.
    pub async fn heals(&self, tables: &[&str]) {
        self.outlast_the_bound().await;
        for table in tables {
            until(&format!("{table} is cached again"), || self.assert_reads_are_right(table)).await;
        }
        self.until_all_served(tables).await;
        for table in tables {
            for id in IDS {
                let key = self.raw(&format!("{table}:{id}")).await;
                assert_eq!(
                    key,
                    self.pg.oracle(table, &format!("id = {id}")).await,
                    "the key of {table}:{id}"
                );
            }
        }
    }

    /// Leaves a row in Redis that nothing but a sweep will remove.
    pub async fn plant_canary(&self, table: &str) {
        self.redis.run(&["SET", &format!("walcache:{table}:9999"), "{}"]).await;
    }

    pub async fn was_swept(&self, table: &str) -> bool {
        self.raw(&format!("{table}:9999")).await.is_none()
    }
}

impl Deref for Scene {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}

pub async fn rig_with(postgres_settings: &[(&str, &str)]) -> Rig {
    Rig::on(Postgres::with(postgres_settings).await, Redis::new().await).await
}

pub async fn resets(daemon: &Daemon, reason: &str) -> f64 {
    daemon.metric("walcache_resets_total", &[("reason", reason)]).await
}

pub async fn slots_dropped(daemon: &Daemon, reason: &str) -> f64 {
    daemon.metric("walcache_slots_dropped_total", &[("reason", reason)]).await
}

pub fn row(id: i32, v: &str) -> Value {
    json!({"id": id, "v": v})
}
