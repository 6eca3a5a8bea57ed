//! The daemon's replication slot, on a server that has no other.

use super::{Postgres, until};

impl Postgres {
    /// Whether the slot exists and `condition` holds for its row of `pg_replication_slots`.
    pub async fn slot_is(&self, condition: &str) -> bool {
        self.holds(&format!("select {condition} from pg_replication_slots")).await
    }

    pub async fn until_slot_is_free(&self) {
        until("nobody holds the slot", || self.slot_is("not active")).await;
    }

    /// Returns once Postgres has sent all that is flushed now.
    pub async fn until_streamed(&self) {
        let flushed = self.one("select pg_current_wal_flush_lsn()").await;
        let sent = format!("select sent_lsn >= '{flushed}' from pg_stat_replication");
        until("the stream has it", || self.holds(&sent)).await;
    }

    /// Returns once nothing that is committed now can be streamed again.
    pub async fn until_slot_is_confirmed(&self) {
        let past =
            format!("confirmed_flush_lsn >= '{}'", self.one("select pg_current_wal_flush_lsn()").await);
        until("the slot is confirmed", || self.slot_is(&past)).await;
    }

    /// Has Postgres remove WAL that the slot needs.
    pub async fn invalidate_slot(&self) {
        self.set("max_slot_wal_keep_size", "1MB").await;
        until("the slot is invalidated", || async {
            self.sql("select pg_logical_emit_message(false, 'test', ''), pg_switch_wal()").await;
            self.sql("checkpoint").await;
            self.slot_is("wal_status = 'lost'").await
        })
        .await;
        self.set("max_slot_wal_keep_size", "20GB").await;
    }
}
