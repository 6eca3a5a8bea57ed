//! Every fault that the test can inflict.

use super::daemon_faults::{self, DaemonFault};
use super::postgres_faults::{self, PostgresFault, SlotFault};
use super::redis_faults::{self, RedisFault, Topology};
use super::run::Run;
use super::schema_faults::{self, SchemaChange};
use super::transactions::{self, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Daemon(DaemonFault),
    Redis(RedisFault),
    Postgres(PostgresFault),
    Slot(SlotFault),
    Schema(SchemaChange),
    Transaction(Transaction),
}

impl Fault {
    pub fn families<T: Topology>() -> [Vec<Self>; 6] {
        [
            daemon_faults::ALL.map(Self::Daemon).into(),
            T::FAULTS.iter().copied().map(Self::Redis).collect(),
            postgres_faults::OF_THE_SERVER.map(Self::Postgres).into(),
            postgres_faults::OF_THE_SLOT.map(Self::Slot).into(),
            schema_faults::ALL.map(Self::Schema).into(),
            transactions::ALL.map(Self::Transaction).into(),
        ]
    }

    /// Whether it makes sense to strike while no daemon runs.
    pub fn can_go_unwatched(self) -> bool {
        use RedisFault::{ChangeSetsEvicted, PrimaryKilled, Resharded};
        use Transaction::{AsynchronousRole, SynchronousStandby};
        !matches!(
            self,
            Self::Daemon(_)
                | Self::Redis(ChangeSetsEvicted | PrimaryKilled | Resharded)
                | Self::Transaction(AsynchronousRole | SynchronousStandby)
        )
    }

    /// Returns once the fault itself is over. The product may still be recovering.
    pub async fn strike<T: Topology>(self, run: &mut Run<T>) {
        match self {
            Self::Daemon(fault) => daemon_faults::strike(run, fault).await,
            Self::Redis(fault) => redis_faults::strike(run, fault).await,
            Self::Postgres(fault) => postgres_faults::strike_server(run, fault).await,
            Self::Slot(fault) => postgres_faults::strike_slot(run, fault).await,
            Self::Schema(change) => schema_faults::strike(run, change).await,
            Self::Transaction(transaction) => transactions::strike(run, transaction).await,
        }
    }
}
