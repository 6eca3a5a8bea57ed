//! Faults of Postgres, of the way to it, and of the slot.

use self::PostgresFault::*;
use self::SlotFault::*;
use super::redis_faults::Topology;
use super::run::Run;
use crate::support::{Backup, Postgres};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PostgresFault {
    Restarted,
    Crashed,
    LaggingStandbyPromoted,
    HotBackupRestored,
    ColdBackupRestored,
    ConnectionsCut,
    ConnectionsSilent,
}

pub const OF_THE_SERVER: [PostgresFault; 7] = [
    Restarted,
    Crashed,
    LaggingStandbyPromoted,
    HotBackupRestored,
    ColdBackupRestored,
    ConnectionsCut,
    ConnectionsSilent,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotFault {
    Dropped,
    Recreated,
    Advanced,
    Invalidated,
    PublicationDropped,
}

pub const OF_THE_SLOT: [SlotFault; 5] = [Dropped, Recreated, Advanced, Invalidated, PublicationDropped];

pub async fn strike_server<T: Topology>(run: &mut Run<T>, fault: PostgresFault) {
    let outlast = run.outlast();
    match fault {
        Restarted => outage(run, async |pg| pg.restart().await).await,
        Crashed => {
            outage(run, async |pg| {
                pg.crash().await;
                outlast.await;
                pg.start().await;
            })
            .await;
        }
        LaggingStandbyPromoted => {
            let standby = run.rig.pg.standby().await;
            standby.stop().await;
            outlast.await;
            outage(run, async |pg| {
                pg.crash().await;
                standby.start().await;
                standby.promote().await;
                *pg = standby;
            })
            .await;
        }
        HotBackupRestored => {
            let backup = run.rig.pg.hot_backup().await;
            outlast.await;
            restore(run, &backup).await;
        }
        ColdBackupRestored => {
            let backup = outage(run, async |pg| {
                pg.stop().await;
                let backup = pg.cold_backup().await;
                pg.start().await;
                backup
            })
            .await;
            outlast.await;
            restore(run, &backup).await;
        }
        ConnectionsCut => {
            run.endpoints[0].refuse();
            outlast.await;
            run.endpoints[0].retarget(run.rig.pg.port);
        }
        ConnectionsSilent => {
            run.endpoints[0].silence();
            outlast.await;
            run.endpoints[0].resume();
        }
    }
}

async fn restore<T: Topology>(run: &mut Run<T>, backup: &Backup) {
    outage(run, async |pg| {
        pg.crash().await;
        pg.restore(backup).await;
        pg.start().await;
    })
    .await;
}

/// Writers sit it out, so the outcome of every commit is known. Readers and daemons do not.
async fn outage<T: Topology, R>(run: &mut Run<T>, event: impl AsyncFnOnce(&mut Postgres) -> R) -> R {
    let mut halted = run.writers.halt().await;
    let since = run.recorder.now();
    run.recorder.postgres_goes_away();
    let outcome = event(&mut run.rig.pg).await;
    run.endpoints.iter().for_each(|endpoint| endpoint.retarget(run.rig.pg.port));
    halted.start_over(&run.rig.pg, since).await;
    outcome
}

pub async fn strike_slot<T: Topology>(run: &mut Run<T>, fault: SlotFault) {
    let outlast = run.outlast();
    let pg = &run.rig.pg;
    if fault == PublicationDropped {
        pg.sql("drop publication walcache").await;
        return outlast.await;
    }
    // The slot cannot be touched while a daemon holds it.
    run.endpoints[0].refuse();
    pg.until_slot_is_free().await;
    outlast.await;
    match fault {
        Advanced => pg.sql("select pg_replication_slot_advance('walcache', pg_current_wal_lsn())").await,
        Invalidated => pg.invalidate_slot().await,
        _ => pg.sql("select pg_drop_replication_slot('walcache')").await,
    }
    if fault == Recreated {
        pg.sql("select pg_create_logical_replication_slot('walcache', 'pgoutput')").await;
    }
    run.endpoints[0].retarget(pg.port);
}
