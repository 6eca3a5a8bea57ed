//! Readers that use every kind of read in the library, and report what they were given.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::task::JoinSet;
use walcache::{Builder, Cache, Error, Token};

use super::history::{Moment, Read, Subject};
use super::recorder::Recorder;
use super::shop::{CALM, Group, HOT_GROUPS, IDS, SHELF_LIMIT, shelf_offset};
use crate::support::{PATIENCE, in_time};

/// Each has its own connections and leases, as applications would.
const APPLICATIONS: [Application; 3] = [
    Application { local_bytes: 0, readers: 2, is_narrow: false },
    Application { local_bytes: 1 << 20, readers: 2, is_narrow: false },
    Application { local_bytes: 1 << 20, readers: 1, is_narrow: true },
];
const PAUSE_MILLIS: Range<u64> = 2..20;

pub struct Readers(Vec<Cache>);

struct Reader {
    cache: Cache,
    recorder: Arc<Recorder>,
    rng: Rng,
    /// With the moment at which it was asked for.
    token: Option<(Token, Moment)>,
    is_narrow: bool,
}

#[derive(Clone, Copy)]
struct Application {
    local_bytes: usize,
    readers: usize,
    /// It reads only what can be kept in the process, with no token. So nothing but the age of the fresh key
    /// sends it to Redis, where it learns of changes.
    is_narrow: bool,
}

/// A busy machine or a locked table must not look like an outage.
pub fn patient() -> Builder {
    Cache::builder().queue_timeout(PATIENCE).query_timeout(PATIENCE)
}

impl Readers {
    pub async fn start(
        urls: [&str; 2],
        recorder: &Arc<Recorder>,
        rng: &mut Rng,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let mut caches = Vec::new();
        for Application { local_bytes, readers, is_narrow } in APPLICATIONS {
            let cache = patient().local(local_bytes).connect(urls[0], urls[1]).await.unwrap();
            for _ in 0..readers {
                let (cache, recorder) = (cache.clone(), recorder.clone());
                tasks.spawn(Reader { cache, recorder, rng: rng.fork(), token: None, is_narrow }.run());
            }
            caches.push(cache);
        }
        Self(caches)
    }

    pub fn hits(&self) -> Hits {
        let mut hits = Hits::default();
        for stats in self.0.iter().map(Cache::stats) {
            hits.rows += stats.tables.values().map(|table| table.hits).sum::<u64>();
            hits.lists += stats.lists.values().map(|table| table.hits).sum::<u64>();
            hits.queries += stats.queries.hits;
            let all = stats.tables.values().chain(stats.lists.values()).chain([&stats.queries]);
            hits.local += all.map(|one| one.local_hits).sum::<u64>();
        }
        hits
    }
}

#[derive(Debug, Default)]
pub struct Hits {
    pub rows: u64,
    pub lists: u64,
    pub queries: u64,
    /// Counted among the others too.
    pub local: u64,
}

impl Hits {
    /// By enough that the next fault has cached lists and queries to spoil.
    pub fn has_grown_since(&self, before: &Self) -> bool {
        self.lists > before.lists + 100 && self.queries > before.queries + 20
    }
}

impl Reader {
    async fn run(mut self) {
        loop {
            let began = self.recorder.now();
            if let Err(error) = in_time("a read returns", self.read()).await {
                let excused = matches!(error, Error::Postgres { .. }) && self.recorder.excuses_failure(began);
                assert!(excused, "a read failed at {began:?} while Postgres was up: {error:?}");
            }
            tokio::time::sleep(Duration::from_millis(self.rng.u64(PAUSE_MILLIS))).await;
        }
    }

    /// Asks some things again at once, since only a quick read finds the fresh key young.
    async fn read(&mut self) -> Result<(), Error> {
        let calm = self.rng.i32(0..HOT_GROUPS);
        let calm = [Subject::Team(CALM, calm), Subject::Summary(CALM, calm)][self.rng.usize(..2)].clone();
        let token = if self.is_narrow { None } else { self.token().await? };
        let group = Group::pick(&mut self.rng, 0.3);
        let subjects = match self.rng.u8(..8) {
            _ if self.is_narrow => vec![calm],
            0 => vec![calm],
            1..4 => vec![Subject::Shelf(group.table, 2 * group.number + self.rng.i32(0..2))],
            4 if group.table == "accounts" => vec![Subject::Email(group.table, group.email())],
            5 | 6 => {
                let ids = group.ids().chain((0..8).map(|_| self.rng.i32(IDS)));
                ids.map(|id| Subject::Id(group.table, id)).collect()
            }
            _ => vec![Subject::Id(group.table, self.rng.i32(group.ids()))],
        };
        for _ in 0..if self.rng.u8(..4) == 0 { 3 } else { 1 } {
            let (token, token_asked) = token.clone().unzip();
            let began = self.recorder.now();
            let answers = self.ask(&subjects, token).await?;
            let ended = self.recorder.now();
            assert_eq!(answers.len(), subjects.len());
            for (subject, row) in subjects.iter().cloned().zip(answers) {
                self.recorder.read(Read { subject, began, ended, token: token_asked, row });
            }
        }
        Ok(())
    }

    /// Several subjects are rows of one table.
    async fn ask(&self, subjects: &[Subject], token: Option<Token>) -> Result<Vec<Option<Value>>, Error> {
        let table = |name| self.cache.table::<Value>(name).unwrap().after(token.clone());
        let rows = match subjects {
            [Subject::Id(name, id)] => return Ok(vec![table(name).get(id).await?]),
            [Subject::Email(name, email)] => return Ok(vec![table(name).get_by("email", email).await?]),
            [Subject::Team(name, team)] => table(name).list().eq("team", team).await?,
            [Subject::Shelf(name, shelf)] => {
                let list = table(name).list().eq("shelf", shelf).desc("stamp");
                list.limit(SHELF_LIMIT as u64).offset(shelf_offset(*shelf) as u64).await?
            }
            [Subject::Summary(name, team)] => {
                let sql = format!("select count(*), max(stamp) from {name} where team = $1");
                self.cache.query(&sql, (team,)).after(token).await?
            }
            [Subject::Id(name, _), ..] => {
                let id = |subject: &Subject| if let Subject::Id(_, id) = subject { Some(*id) } else { None };
                return table(name).get_many(Vec::from_iter(subjects.iter().filter_map(id))).await;
            }
            _ => unreachable!("{subjects:?}"),
        };
        Ok(vec![Some(rows.into())])
    }

    /// One read in five has a token: a new one, or one that has been in a cookie for a while.
    async fn token(&mut self) -> Result<Option<(Token, Moment)>, Error> {
        match self.rng.u8(..50) {
            0 => {
                let asked = self.recorder.now();
                self.token = Some((self.cache.token().await?, asked));
            }
            1..10 => {}
            _ => return Ok(None),
        }
        Ok(self.token.clone())
    }
}
