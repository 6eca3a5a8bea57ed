//! Transactions that are hard to follow: large ones, and those whose commits are flushed and visible at different times.

use self::Transaction::*;
use super::redis_faults::Topology;
use super::run::Run;
use crate::support::until;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transaction {
    Huge,
    HugeRolledBack,
    StreamedBeforeVisible,
    ExclusiveLock,
    /// The writers' role has `synchronous_commit = off`, so each commit is visible before it is flushed.
    AsynchronousRole,
    /// Each commit is flushed, and visible only once a slow standby has applied it.
    SynchronousStandby,
}

pub const ALL: [Transaction; 6] =
    [Huge, HugeRolledBack, StreamedBeforeVisible, ExclusiveLock, AsynchronousRole, SynchronousStandby];

pub async fn strike<T: Topology>(run: &mut Run<T>, transaction: Transaction) {
    let (outlast, pg) = (run.outlast(), &run.rig.pg);
    match transaction {
        Huge => run.writers.one().await.huge_transaction(true).await,
        HugeRolledBack => run.writers.one().await.huge_transaction(false).await,
        StreamedBeforeVisible => run.writers.one().await.held_commit(pg, outlast).await,
        ExclusiveLock => {
            let migration = pg.connect().await;
            migration.sql("begin; lock table orders").await;
            outlast.await;
            migration.sql("commit").await;
        }
        AsynchronousRole => {
            pg.sql("alter role writer set synchronous_commit = off").await;
            run.writers.halt().await.reconnect(pg).await;
            // A new role setting starts a catalog epoch, and there must be entries again for commits to outdate.
            // Beside such commits an exact read seldom hits, since it waits for Postgres to flush them.
            run.until_all_hit(true).await;
            outlast.await;
            let (pg, mut halted) = (&run.rig.pg, run.writers.halt().await);
            pg.sql("alter role writer reset all").await;
            halted.reconnect(pg).await;
        }
        SynchronousStandby => {
            let standby = pg.standby().await;
            standby.set("recovery_min_apply_delay", "20ms").await;
            pg.set("synchronous_standby_names", "standby").await;
            let is_synchronous = "select true from pg_stat_replication where sync_state = 'sync'";
            until("the standby is synchronous", || pg.holds(is_synchronous)).await;
            run.writers.halt().await.on_each_session("set synchronous_commit = remote_apply").await;
            outlast.await;
            run.writers.halt().await.on_each_session("reset synchronous_commit").await;
            pg.sql("alter system reset synchronous_standby_names").await;
            pg.reload().await;
        }
    }
}
