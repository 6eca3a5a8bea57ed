//! Writers that record what they commit. A transaction reads its own rows back, so Postgres is the oracle.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinSet;

use super::history::{Commit, Moment};
use super::recorder::Recorder;
use super::shop::{Group, IDS, TABLES};
use crate::support::{Postgres, Session, in_time};

const WRITERS: i32 = 3;
const PAUSE_MILLIS: Range<u64> = 10..70;

/// Whoever holds a writer's lock may write its groups, and knows that it has no commit under way.
pub struct Writers(Vec<Arc<Mutex<Writer>>>);

pub struct Writer {
    number: i32,
    session: Session,
    rng: Rng,
    recorder: Arc<Recorder>,
}

/// Every writer, stopped between transactions.
pub struct Halted<'a>(Vec<MutexGuard<'a, Writer>>);

impl Writers {
    pub async fn start(
        pg: &Postgres,
        recorder: &Arc<Recorder>,
        rng: &mut Rng,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let mut writers = Self(Vec::new());
        for number in 0..WRITERS {
            let (session, recorder) = (pg.connect().await, recorder.clone());
            writers.0.push(Arc::new(Mutex::new(Writer { number, session, rng: rng.fork(), recorder })));
        }
        writers.halt().await.start_over(pg, Moment::ZERO).await;
        for writer in writers.0.clone() {
            let mut rng = rng.fork();
            tasks.spawn(async move {
                loop {
                    writer.lock().await.ordinary_transaction().await;
                    tokio::time::sleep(Duration::from_millis(rng.u64(PAUSE_MILLIS))).await;
                }
            });
        }
        writers
    }

    pub async fn one(&self) -> MutexGuard<'_, Writer> {
        in_time("a writer is free", self.0[0].lock()).await
    }

    pub async fn halt(&self) -> Halted<'_> {
        let all = futures_util::future::join_all(self.0.iter().map(|writer| writer.lock()));
        Halted(in_time("the writers halt", all).await)
    }
}

impl Halted<'_> {
    /// Commits a change that may touch any row without saying so in the stream.
    pub async fn migrate(&self, sql: &str) {
        // Without the lock, Postgres itself could pair a row with a later enum label.
        self.0[0].session.sql(&format!("begin; lock table {}; {sql}", TABLES.join(", "))).await;
        self.commit_everything(None).await;
    }

    /// Carries on with what Postgres holds now. Commits that it lost were undone at some time after `since`.
    pub async fn start_over(&mut self, pg: &Postgres, since: Moment) {
        for writer in &mut self.0 {
            writer.session = pg.connect().await;
        }
        self.0[0].session.sql("begin").await;
        self.commit_everything(Some(since)).await;
    }

    async fn commit_everything(&self, since: Option<Moment>) {
        let writer = &self.0[0];
        let mut tables = Vec::new();
        for table in TABLES {
            tables.push((table, writer.rows_after("", table, IDS).await));
        }
        let commit = writer.commit().await;
        let commit = Commit { sent: since.unwrap_or(commit.sent), silent: true, ..commit };
        for (table, rows) in tables {
            writer.recorder.committed(commit, Group::all(table), &rows);
        }
    }
}

impl Writer {
    async fn ordinary_transaction(&mut self) {
        let group = self.pick(0.85);
        let (table, email) = (group.table, group.email());
        let (id, other) = (self.rng.i32(group.ids()), self.rng.i32(group.ids()));
        let (first, second) = (self.recorder.stamp(), self.recorder.stamp());
        let (upsert, again) = (group.upsert(id, first), group.upsert(id, second));
        let change = match self.rng.u8(..20) {
            0 => format!("delete from {table} where id = {id}"),
            1 => format!(
                "delete from {table} where id = {other}; update {table} set id = {other} where id = {id}"
            ),
            2 => format!("delete from {table} where id = {id}; {upsert}"),
            3 => format!("{upsert}; {again}"),
            4 => format!("{upsert}; savepoint s; {again}; rollback to s"),
            5 => return self.session.sql(&format!("begin; {upsert}; rollback")).await,
            6..=8 => format!(
                "update {table} set email = null, stamp = {first} where email = '{email}'; {upsert};
                update {table} set email = '{email}', stamp = {second} where id = {id}"
            ),
            // Visible before it is flushed, and so before it is streamed.
            9 | 10 => format!("set local synchronous_commit = off; {upsert}"),
            11..=15 => format!("update {table} set shelf = shelf # 1, stamp = {first} where id = {id}"),
            _ => upsert,
        };
        let rows = self.begin(&change, group).await;
        self.recorder.committed(self.commit().await, [group], &rows);
    }

    /// Changes a row before and after more data than the daemon buffers.
    pub async fn huge_transaction(&mut self, commit: bool) {
        let group = self.pick(0.0);
        let [before, after] = [(); 2].map(|()| self.change_all_of(group));
        let ballast = "insert into ballast select id, repeat('x', 1500) from generate_series(1, 12000) id";
        let rows = self.begin(&format!("{before}; {ballast}; {after}"), group).await;
        if commit {
            self.recorder.committed(self.commit().await, [group], &rows);
        } else {
            self.session.sql("rollback").await;
        }
        self.session.sql("truncate ballast").await;
    }

    /// A commit that is flushed and streamed, then waits for an absent standby until `released`.
    pub async fn held_commit(&mut self, pg: &Postgres, released: impl Future<Output = ()>) {
        let group = self.pick(0.0);
        let rows = self.begin(&self.change_all_of(group), group).await;
        let meanwhile = async {
            released.await;
            self.recorder.now()
        };
        let sent = pg.hold_commit(&self.session, "", meanwhile).await;
        self.recorder.committed(
            Commit { sent, finished: self.recorder.now(), silent: false },
            [group],
            &rows,
        );
    }

    fn change_all_of(&self, group: Group) -> String {
        Vec::from_iter(group.ids().map(|id| group.upsert(id, self.recorder.stamp()))).join(";")
    }

    fn pick(&mut self, hot_share: f64) -> Group {
        let mut groups = std::iter::repeat_with(|| Group::pick(&mut self.rng, hot_share));
        groups.find(|group| group.number % WRITERS == self.number).unwrap()
    }

    async fn begin(&self, change: &str, group: Group) -> Vec<Value> {
        self.rows_after(&format!("begin; {change}"), group.table, group.ids()).await
    }

    async fn rows_after(&self, sql: &str, table: &str, Range { start, end }: Range<i32>) -> Vec<Value> {
        let select =
            format!("select coalesce(json_agg(r), '[]') from {table} r where id >= {start} and id < {end}");
        serde_json::from_str(&self.session.one(&format!("{sql}; {select}")).await).unwrap()
    }

    async fn commit(&self) -> Commit {
        let sent = self.recorder.now();
        self.session.sql("commit").await;
        self.recorder.count_commit();
        Commit { sent, finished: self.recorder.now(), silent: false }
    }
}
