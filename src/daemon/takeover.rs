//! Takes the slot and Redis's state, and gathers what leading needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::admin::slot::Slot;
use crate::admin::store::Store;
use crate::daemon::context::Context;
use crate::daemon::stream::replication::{self, Stream};
use crate::daemon::stream::writer::{Bulletin, Ledger};
use crate::daemon::trust::continuity::{Continuity, Present, explain, has_gap, judge};
use crate::daemon::trust::probe::{Probe, Prober, Signals};
use crate::daemon::trust::tables::Tables;
use crate::fault::{Fault, Result};
use crate::fresh_value::FORMAT;
use crate::key::{Bookkeeping, Bucket};
use crate::lsn::Lsn;
use crate::manifest::Settings;
use crate::postgres::session::Session;
use crate::redis::connect::Redis;
use crate::redis::state::{State, TABLE_FIELD};

pub(crate) struct Takeover {
    pub stream: Stream,
    /// The backend that sends it.
    pub sender: Option<i32>,
    pub is_over_tcp: bool,
    pub confirmed: Lsn,
    pub marker: String,
    pub ledgers: Vec<Ledger>,
    pub tables: Tables,
    /// Must go with the first write, which makes the state ours.
    pub claim: Bulletin,
    pub prober: Prober,
    pub signals: Arc<Signals>,
    pub first_probe: Probe,
}

impl Takeover {
    pub async fn begin(
        context: &Arc<Context>,
        session: Session,
        redis: &Redis,
        settings: &Settings,
    ) -> Result<Self> {
        let config = &context.config;
        let stream = Stream::start(replication::open(&config.postgres, &session).await?, settings).await?;

        // From here no other daemon can move the slot or write the marker.
        let store = Store { session: &session, schema: &config.schema };
        let bookkeeping = Bookkeeping::new(&settings.prefix);
        let slot = Slot::read(&session, &settings.slot).await?;
        let (sender, confirmed) = slot
            .and_then(|slot| Some((slot.holder, slot.confirmed?)))
            .ok_or_else(|| Fault::postgres("the slot vanished as streaming began"))?;
        let states = State::read(redis, &bookkeeping).await?;
        let found_marker = store.marker().await?;
        let position = store.position().await?;
        let continuity = judge(&states, &Present { marker: found_marker.as_deref(), confirmed, position });
        let marker = match found_marker {
            Some(marker) if continuity == Continuity::Unbroken => marker,
            _ => store.replace_marker().await?,
        };
        if has_gap(&states, confirmed) {
            store.raise_horizons().await?;
        }
        let kept = match continuity {
            Continuity::Reset(reason) => {
                tracing::info!(%reason, "reset, because {}", explain(reason));
                context.metrics.resets.with_label_values(&[reason]).inc();
                None
            }
            _ => Some(&states[..]),
        };

        let manifest = store.read().await?;
        let is_over_tcp = session.connection.endpoint.is_tcp();
        let signals = Arc::new(Signals::default());
        let mut prober =
            Prober::new(context.clone(), session, redis.clone(), signals.clone(), marker.clone(), manifest);
        let first_probe = prober.probe().await?;

        let fields = vec![
            ("format".to_owned(), Some(FORMAT.to_string())),
            ("marker".to_owned(), Some(marker.clone())),
        ];
        let mut claim = Bulletin { fields, ..Bulletin::default() };
        let recorded: BTreeSet<_> = states.iter().flat_map(|state| state.tables.keys()).collect();
        for removed in recorded.into_iter().filter(|label| !first_probe.manifest.tables.contains_key(*label))
        {
            claim.revoked.push(bookkeeping.fresh(removed));
            claim.fields.push((format!("{TABLE_FIELD}{removed}"), None));
        }
        let ledgers = Bucket::all(redis.is_cluster()).into_iter().zip(&states).map(|(bucket, state)| {
            let checkpoint = state.checkpoint.as_ref().filter(|_| kept.is_some());
            Ledger {
                bucket,
                fence: state.fence.clone(),
                applied: checkpoint.map_or(confirmed, |old| old.applied),
            }
        });
        let ledgers = ledgers.collect();
        let tables =
            Tables::new(&first_probe.manifest, kept, first_probe.mark.began, context.metrics.clone());
        Ok(Self {
            stream,
            sender,
            is_over_tcp,
            confirmed,
            marker,
            ledgers,
            tables,
            claim,
            prober,
            signals,
            first_probe,
        })
    }
}
