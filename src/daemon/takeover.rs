//! Takes Redis's state once the slot is ours, and gathers what leading needs.

use std::sync::Arc;

use crate::admin::slot::Slot;
use crate::admin::store::Store;
use crate::daemon::context::Context;
use crate::daemon::freshness::continuity::{Continuity, PostgresState, explain, has_gap, judge};
use crate::daemon::freshness::probe::{Probe, Prober, Signals};
use crate::daemon::freshness::tables::Tables;
use crate::daemon::other_database::OtherDatabase;
use crate::daemon::stream::replication::Stream;
use crate::daemon::stream::writer::BucketState;
use crate::error::{Error, Result};
use crate::postgres::session::Session;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Settings;
use crate::redis::connect::Redis;
use crate::redis::state::State;

pub(crate) struct Takeover {
    pub stream: Stream,
    /// The backend that sends it.
    pub sender: Option<i32>,
    pub confirmed: Lsn,
    pub bucket_states: Vec<BucketState>,
    pub tables: Tables,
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
        stream: Stream,
        other_database: &mut OtherDatabase,
    ) -> Result<Self> {
        let config = &context.config;
        // From here no other daemon can move the slot or write the marker.
        let store = Store { session: &session, schema: &config.schema };
        let internal_keys = InternalKeys::new(&settings.prefix);
        let slot = Slot::read(&session, &settings.slot).await?;
        let (sender, confirmed) = slot
            .and_then(|slot| Some((slot.holder, slot.confirmed?)))
            .ok_or_else(|| Error::postgres("the slot vanished as streaming began"))?;
        let states = State::read(redis, &internal_keys).await?;
        let found_marker = store.marker().await?;
        other_database.note_own(found_marker.as_deref());
        other_database.require_none_since(&states)?;
        let position = store.position().await?;
        let continuity =
            judge(&states, &PostgresState { marker: found_marker.as_deref(), confirmed, position });
        let marker = match found_marker {
            Some(marker) if continuity == Continuity::Unbroken => marker,
            _ => store.replace_marker().await?,
        };
        other_database.note_own(Some(&marker));
        if has_gap(&states, confirmed) || store.lacks_horizons().await? {
            store.raise_horizons().await?;
        }
        if let Continuity::Reset(reason) = continuity {
            tracing::info!(%reason, "reset, because {}", explain(reason));
            context.metrics.resets.with_label_values(&[reason]).inc();
        }
        let is_reset = matches!(continuity, Continuity::Reset(_));

        let manifest = store.read().await?;
        let signals = Arc::new(Signals::default());
        let catalog_epoch = State::agreed_catalog(&states).filter(|_| !is_reset);
        let mut prober = Prober::new(
            context.clone(),
            session,
            redis.clone(),
            signals.clone(),
            marker.clone(),
            manifest,
            catalog_epoch,
        );
        let first_probe = prober.probe().await?;

        let bucket_states = Bucket::all(redis.has_tags()).into_iter().zip(&states).map(|(bucket, state)| {
            let checkpoint = state.checkpoint.as_ref().filter(|_| !is_reset);
            BucketState {
                bucket,
                fence: state.fence.clone(),
                applied: checkpoint.map_or(confirmed, |old| old.applied),
            }
        });
        let bucket_states = bucket_states.collect();
        let tables = Tables::new(context.clone(), &first_probe, marker, &states, is_reset, confirmed);
        Ok(Self { stream, sender, confirmed, bucket_states, tables, prober, signals, first_probe })
    }
}
