//! Readers choose what their application asks for, and report what it was given.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::applications::{Application, AsksFor};
use super::history::{Moment, Read};
use super::recorder::{ComingCommit, Recorder};
use super::shop::{self, CALM, Group, HOT_GROUPS, IDS};
use super::subject::Subject;
use crate::support::in_time;

const PAUSE_MILLIS: Range<u64> = 2..20;
/// A statement hits only if it is asked again, and its marks are put to the test only if writes come between.
const FAVOURITES: usize = 8;

pub struct Reader {
    application: Arc<Application>,
    recorder: Arc<Recorder>,
    rng: Rng,
    /// With the moment at which it was asked for.
    token: Option<(String, Moment)>,
    favourites: Vec<Subject>,
}

impl Reader {
    pub fn new(application: Arc<Application>, recorder: Arc<Recorder>, mut rng: Rng) -> Self {
        let favourites = Vec::from_iter((0..FAVOURITES).map(|_| shop::pick_statement(&mut rng)));
        Self { application, recorder, rng, token: None, favourites }
    }

    /// Asks some things again at once, since only a quick read finds the fresh key young.
    pub async fn read_at_random(mut self) {
        loop {
            let (subjects, token) = (self.subjects(), self.token().await);
            for _ in 0..if self.rng.u8(..4) == 0 { 3 } else { 1 } {
                self.read(&subjects, token.as_ref()).await;
            }
            sleep(Duration::from_millis(self.rng.u64(PAUSE_MILLIS))).await;
        }
    }

    /// Reads what a writer is about to change until it has, and again at that very moment. The later read then finds
    /// a miss or a question to Postgres under way that is too old for it.
    pub async fn race_commits(self) {
        let mut coming = self.recorder.coming_commits();
        while coming.changed().await.is_ok() {
            let Some(ComingCommit { subject, under_way }) = coming.borrow_and_update().clone() else {
                continue;
            };
            let subjects = [subject];
            let before = async {
                while under_way.has_changed().is_ok() {
                    self.read(&subjects, None).await;
                }
            };
            let after = async {
                under_way.clone().changed().await.ok();
                self.read(&subjects, None).await;
            };
            tokio::join!(before, after);
            // An entry that the race left behind must not be stale either.
            self.read(&subjects, None).await;
        }
    }

    fn subjects(&mut self) -> Vec<Subject> {
        let (calm, group) = (self.rng.i32(0..HOT_GROUPS), Group::pick(&mut self.rng, 0.3));
        let calm = [Subject::Team(CALM, calm), Subject::Summary(CALM, calm)][self.rng.usize(..2)].clone();
        vec![match (self.application.asks_for, self.rng.u8(..11)) {
            (AsksFor::Statements, _) | (AsksFor::Anything, 8..) => self.statement(),
            (AsksFor::CalmTable, _) | (_, 0) => calm,
            (_, 1..4) => Subject::Shelf(group.table, 2 * group.number + self.rng.i32(0..2)),
            (_, 4) if group.table == "accounts" => Subject::Email(group.table, group.email()),
            (_, 5 | 6) => {
                let ids = group.ids().chain((0..8).map(|_| self.rng.i32(IDS)));
                return ids.map(|id| Subject::Id(group.table, id)).collect();
            }
            _ => Subject::Id(group.table, self.rng.i32(group.ids())),
        }]
    }

    fn statement(&mut self) -> Subject {
        let favourite = &mut self.favourites[self.rng.usize(..FAVOURITES)];
        if self.rng.u8(..6) == 0 {
            *favourite = shop::pick_statement(&mut self.rng);
        }
        favourite.clone()
    }

    async fn read(&self, subjects: &[Subject], token: Option<&(String, Moment)>) {
        let Application { name: reader, client, is_exact, reads, rows_read, .. } = &*self.application;
        let began = self.recorder.now();
        let Some(answers) = self.attempt(client.ask(subjects, token.map(|(token, _)| &**token))).await else {
            return;
        };
        let (ended, token) = (self.recorder.now(), token.map(|&(_, asked)| asked));
        assert_eq!(answers.len(), subjects.len());
        for (subject, row) in subjects.iter().cloned().zip(answers) {
            reads.fetch_add(1, Relaxed);
            rows_read.fetch_add(matches!(subject, Subject::Id(..) | Subject::Email(..)).into(), Relaxed);
            self.recorder.read(Read { reader, is_exact: *is_exact, subject, began, ended, token, row });
        }
    }

    /// One read in five has a token: a new one, or one that has been in a cookie for a while.
    async fn token(&mut self) -> Option<(String, Moment)> {
        match self.rng.u8(..50) {
            _ if self.application.is_exact || self.application.asks_for != AsksFor::Anything => return None,
            0 => {
                let asked = self.recorder.now();
                self.token = Some((self.attempt(self.application.client.token()).await?, asked));
            }
            1..10 => {}
            _ => return None,
        }
        self.token.clone()
    }

    /// `None` if it failed while Postgres was away.
    async fn attempt<T>(&self, call: impl Future<Output = Result<T, String>>) -> Option<T> {
        let (began, name) = (self.recorder.now(), self.application.name);
        let outcome = in_time(&format!("a read of {name} returns"), call).await;
        let excuse = |error: &String| {
            assert!(
                self.recorder.excuses_failure(began),
                "{name} failed at {began:?} while Postgres was up: {error}"
            );
        };
        outcome.inspect_err(excuse).ok()
    }
}
