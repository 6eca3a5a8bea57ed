//! Writers that record what they commit. A transaction reads its own rows back, so Postgres is the oracle.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::history::{Commit, Kind, Moment};
use super::recorder::Recorder;
use super::shop::{CROWDED, CROWDED_ROWS, CROWDED_TEAMS, Group, IDS, TABLES};
use super::subject::Subject;
use crate::support::{Postgres, Session, in_time};

/// One for each crowded team.
const WRITERS: i32 = CROWDED_TEAMS;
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
                    sleep(Duration::from_millis(rng.u64(PAUSE_MILLIS))).await;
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
        self.reconnect(pg).await;
        self.0[0].session.sql("begin").await;
        self.commit_everything(Some(since)).await;
    }

    pub async fn reconnect(&mut self, pg: &Postgres) {
        for writer in &mut self.0 {
            writer.session = Session::connect(&pg.url_as("writer")).await.unwrap();
        }
    }

    pub async fn on_each_session(&self, sql: &str) {
        for writer in &self.0 {
            writer.session.sql(sql).await;
        }
    }

    async fn commit_everything(&self, since: Option<Moment>) {
        let writer = &self.0[0];
        let (mut groups, mut crowds) = (Vec::new(), Vec::new());
        for table in TABLES {
            let rows = writer.rows_after("", table, IDS).await;
            let rows_of =
                |group: Group| rows.iter().filter(|row| row["team"] == group.number).cloned().collect();
            groups.extend(Group::all(table).map(|group| (group, rows_of(group))));
        }
        for team in 0..CROWDED_TEAMS {
            crowds.push(writer.crowd_after("", team).await);
        }
        let commit = writer.commit().await;
        // A Postgres that has lost commits has another boot marker, so no token or exact read may miss the loss.
        let commit = since.map_or(Commit { kind: Kind::Silent, ..commit }, |sent| Commit { sent, ..commit });
        writer.recorder.committed(commit, groups);
        for (subject, answer) in crowds {
            writer.recorder.answered(commit, subject, answer);
        }
    }
}

impl Writer {
    async fn ordinary_transaction(&mut self) {
        if self.rng.u8(..30) == 0 {
            return self.change_the_crowd().await;
        }
        let (group, mut kind) = (self.pick(0.85), Kind::Ordinary);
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
            9 | 10 => {
                kind = Kind::Unflushed;
                format!("set local synchronous_commit = off; {upsert}")
            }
            11..=15 => format!("update {table} set shelf = shelf # 1, stamp = {first} where id = {id}"),
            _ => upsert,
        };
        let rows = self.begin(&change, group).await;
        let raced = self.rng.choice(group.statements(id..id + 1)).filter(|_| self.rng.u8(..10) == 0);
        let _finished = self.let_readers_race(raced).await;
        self.recorder.committed(Commit { kind, ..self.commit().await }, vec![(group, rows)]);
    }

    /// A row that leaves marks nothing that the team's read set has, but for `rewritten`.
    async fn change_the_crowd(&mut self) {
        let (team, stamp) = (self.number, self.recorder.stamp());
        let id = self.rng.i32(1..CROWDED_ROWS / WRITERS) * WRITERS + team;
        let gone = format!(
            "select id from generate_series({WRITERS} + {team}, {CROWDED_ROWS}, {WRITERS}) id except select id from {CROWDED} where team = {team}"
        );
        let change = match self.rng.u8(..5) {
            0 | 1 => format!("delete from {CROWDED} where id = {id}"),
            2 | 3 => format!("update {CROWDED} set team = null where id = {id}"),
            _ => format!(
                "insert into {CROWDED} select id, {stamp}, {team} from ({gone}) gone on conflict (id) do update set team = {team}, stamp = {stamp}"
            ),
        };
        let (subject, answer) = self.crowd_after(&format!("begin; {change}"), team).await;
        let _finished = self.let_readers_race(Some(subject.clone())).await;
        self.recorder.answered(self.commit().await, subject, answer);
    }

    /// The commit may find their first read under way, or a later one that hits.
    async fn let_readers_race(&mut self, subject: Option<Subject>) -> Option<watch::Sender<()>> {
        let finished = self.recorder.announce(subject?);
        sleep(Duration::from_millis(self.rng.u64(..50))).await;
        Some(finished)
    }

    /// Changes a row before and after more data than the daemon buffers.
    pub async fn huge_transaction(&mut self, commit: bool) {
        let group = self.pick(0.0);
        let [before, after] = [(); 2].map(|()| self.change_all_of(group));
        let ballast = "insert into ballast select id, repeat('x', 1500) from generate_series(1, 12000) id";
        let rows = self.begin(&format!("{before}; {ballast}; {after}"), group).await;
        if commit {
            self.recorder.committed(self.commit().await, vec![(group, rows)]);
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
            Commit { sent, finished: self.recorder.now(), kind: Kind::Ordinary },
            vec![(group, rows)],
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

    async fn crowd_after(&self, sql: &str, team: i32) -> (Subject, Value) {
        let subject = Subject::Summary(CROWDED, team);
        let summary = subject.statement().unwrap().0.replace("$1", &team.to_string());
        let answer = self.session.one(&format!("{sql}; select json_agg(r) from ({summary}) r")).await;
        (subject, serde_json::from_str(&answer).unwrap())
    }

    async fn commit(&self) -> Commit {
        let sent = self.recorder.now();
        self.session.sql("commit").await;
        self.recorder.count_commit();
        Commit { sent, finished: self.recorder.now(), kind: Kind::Ordinary }
    }
}
