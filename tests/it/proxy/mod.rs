//! The proxy, through its sockets.

mod bounds;
mod clients;
mod conversations;
mod forgery;
mod lifecycle;
mod logins;
mod migrations;
mod sessions;
mod wire;

use self::wire::*;
use crate::support::*;

const SCHEMA: &str = "create role app login; create role guest; grant guest to app; create role visitor login;
    create table items (id int primary key, g int, name text, at timestamptz); grant all on items to app;
    create schema other; create table other.items as select 0 as id, 1 as g, 'theirs' as name, now() as at;
    grant usage on schema other to app; grant select on other.items to app; grant create on schema public to app";
const ROWS: &str = "delete from items;
    insert into items select i, i % 3, 'n' || i, '2026-01-01 00:00Z' from generate_series(1, 9) i";
const NAME: &str = "select name from items where id = 1";

struct Scene {
    proxy: WireProxy,
    daemon: Daemon,
    rig: Rig,
}

impl Scene {
    async fn new() -> Self {
        Self::with(&[]).await
    }

    async fn with(flags: &[&str]) -> Self {
        let rig = Rig::new().await;
        rig.pg.sql(SCHEMA).await;
        rig.pg.sql(ROWS).await;
        let daemon = rig.start(Config::from(["items"]).set("max_staleness", "30s")).await;
        Self { proxy: rig.proxy(flags).await, daemon, rig }
    }

    async fn wire(&self) -> Wire {
        Wire::connect(self.proxy.port, "app").await
    }

    /// Sends the messages until they are a hit, and gives its replies.
    async fn until_hit(&self, wire: &mut Wire, messages: &[u8]) -> Replies {
        let wire = tokio::sync::Mutex::new(wire);
        until_some("a read hits", || async {
            let before = self.proxy.hits().await;
            let replies = wire.lock().await.ask(messages).await;
            (self.proxy.hits().await > before).then_some(replies)
        })
        .await
    }
}
