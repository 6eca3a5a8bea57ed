//! The little that statements need of the manifest. It is read again in the background, so no read waits for it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::postgres::manifest;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::protocol::manifest::Manifest;
use crate::reader::route::Route;
use crate::reader::servers::{Connected, Servers};

const BETWEEN_READS: Duration = Duration::from_millis(500);

pub(super) struct Installation {
    pub keys: InternalKeys,
    pub salt: String,
    pub is_sharded: bool,
}

impl Installation {
    fn of(manifest: &Manifest) -> Option<Arc<Self>> {
        let Manifest { settings, salt, .. } = manifest;
        let salt = salt.clone().filter(|_| settings.later.required().is_none())?;
        Some(Arc::new(Self { keys: InternalKeys::new(&settings.prefix), salt, is_sharded: settings.sharded }))
    }
}

/// The installation's keys in Redis.
#[derive(Clone)]
pub(super) struct Keyspace {
    pub servers: Arc<Servers>,
    current: Arc<ArcSwapOption<Installation>>,
    doubts: mpsc::Sender<()>,
}

pub(super) struct Reached<'a> {
    pub connected: Connected<'a>,
    pub installation: Arc<Installation>,
    pub home: Bucket,
}

impl Keyspace {
    pub fn start(servers: Arc<Servers>, manifest: Option<&Manifest>) -> Self {
        let current = Arc::new(ArcSwapOption::new(manifest.and_then(Installation::of)));
        let (doubts, mut doubted) = mpsc::channel(1);
        let (database, read) = (servers.database.clone(), current.clone());
        tokio::spawn(async move {
            let Some(schema) = &database.schema else { return };
            let mut is_warned = false;
            while doubted.recv().await.is_some() {
                let outcome = manifest::read(&database.pool, schema, Some(&[])).await;
                if !outcome.as_ref().is_err_and(|error| !error.definite) {
                    read.store(outcome.as_ref().ok().and_then(Option::as_ref).and_then(Installation::of));
                }
                let was_warned = std::mem::replace(&mut is_warned, read.load().is_none());
                match outcome {
                    Err(error) if is_warned && !was_warned => {
                        tracing::warn!("no statement is cached until the manifest can be read: {error}")
                    }
                    Ok(_) if is_warned && !was_warned => tracing::warn!(
                        "no statement is cached until a daemon of this version has set up the schema {schema}: run one, or correct the name"
                    ),
                    _ if was_warned && !is_warned => {
                        tracing::info!("statements are cached, now that the manifest has been read")
                    }
                    _ => {}
                }
                sleep(BETWEEN_READS).await;
            }
        });
        if manifest.is_none() {
            let _ = doubts.try_send(());
        }
        Self { servers, current, doubts }
    }

    /// Has the manifest read again soon. An old copy only names keys that are not there.
    pub fn doubt(&self) {
        let _ = self.doubts.try_send(());
    }

    /// The error says why a read must do without Redis.
    pub fn for_reads(&self) -> Result<Reached<'_>, Route> {
        let Some(installation) = self.current.load_full() else {
            self.doubt();
            return Err(Route::Unmanaged);
        };
        let connected = self.servers.connected(installation.is_sharded)?;
        Ok(Reached { home: Bucket::home(connected.redis.has_tags()), connected, installation })
    }

    pub fn for_writes(&self) -> Option<Reached<'_>> {
        let reached = self.for_reads().ok()?;
        Some(Reached { connected: reached.connected.for_writes()?, ..reached })
    }
}

impl Reached<'_> {
    pub async fn get(&self, key: &[u8], bucket: Bucket) -> Result<Option<Vec<u8>>, Route> {
        // Unlike `GET`, it takes a key of another type for a missing one.
        let mut mget = redis::cmd("MGET");
        let reply = self.connected.redis.node(bucket).query::<Vec<Option<Vec<u8>>>>(mget.arg(key)).await;
        Ok(self.connected.survive(reply).ok_or(Route::RedisDown)?.pop().flatten())
    }
}
