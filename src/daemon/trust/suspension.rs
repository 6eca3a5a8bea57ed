//! Whether a table's keys can be trusted, and what must happen before they are again.
//!
//! No row enters Redis while its table is suspended, so one sweep is enough however much else goes wrong
//! meanwhile. What remains is to be sure that the stream has nothing more from before the trouble. For
//! that, one probe must find the table in order, and the stream must pass the position of a later one.

use tokio::time::Instant;

use crate::daemon::trust::freshness::Mark;
use crate::lsn::Lsn;

#[derive(Debug, Default)]
pub(crate) struct Standing {
    suspension: Option<Suspension>,
    /// Tells one sweep, or one warming, from the next.
    pub round: u64,
}

#[derive(Debug)]
struct Suspension {
    cause: &'static str,
    /// When the latest trouble was noticed.
    since: Instant,
    /// Writes that were gathered before then are older than this checkpoint.
    frontier: Lsn,
    swept: bool,
    found_in_order_by: Option<u64>,
}

impl Standing {
    pub fn is_trusted(&self) -> bool {
        self.suspension.is_none()
    }

    pub fn cause(&self) -> Option<&'static str> {
        self.suspension.as_ref().map(|suspension| suspension.cause)
    }

    /// Whether this starts a suspension, rather than prolongs one.
    pub fn suspend(&mut self, cause: &'static str, since: Instant, frontier: Lsn) -> bool {
        let earlier = self.suspension.take();
        let is_new = earlier.is_none();
        self.round += u64::from(is_new);
        let (cause, swept, since) =
            earlier.map_or((cause, false, since), |old| (old.cause, old.swept, old.since.max(since)));
        self.suspension = Some(Suspension { cause, since, frontier, swept, found_in_order_by: None });
        is_new
    }

    /// For a new version, whose keys may have other names.
    pub fn sweep_again(&mut self, cause: &'static str) {
        if let Some(suspension) = &mut self.suspension {
            (suspension.cause, suspension.swept) = (cause, false);
            self.round += 1;
        }
    }

    pub fn needs_sweep(&self) -> bool {
        self.suspension.as_ref().is_some_and(|suspension| !suspension.swept)
    }

    pub fn swept(&mut self, round: u64) {
        if let Some(suspension) = self.suspension.as_mut().filter(|_| round == self.round) {
            suspension.swept = true;
        }
    }

    /// A probe found nothing wrong with the table. Gives whether that was waited for.
    pub fn found_in_order(&mut self, probe: &Mark) -> bool {
        let waiting = self
            .suspension
            .as_mut()
            .filter(|waiting| waiting.found_in_order_by.is_none() && probe.began >= waiting.since);
        waiting.map(|suspension| suspension.found_in_order_by = Some(probe.number)).is_some()
    }

    /// Whether the suspension ends now.
    pub fn resume(&mut self, passed: &Mark, checkpoint: Lsn) -> bool {
        let is_over = |suspension: &mut Suspension| {
            suspension.swept
                && checkpoint >= suspension.frontier
                && suspension.found_in_order_by.is_some_and(|number| passed.number > number)
        };
        self.suspension.take_if(is_over).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Suspended at second 10 and position 100, and swept. Probe `n` begins at second `n`.
    fn suspended() -> (Standing, impl Fn(u64) -> Mark) {
        let start = Instant::now();
        let probe = move |number| Mark {
            number,
            began: start + Duration::from_secs(number),
            clocks: Vec::new(),
            position: Lsn(0),
        };
        let mut standing = Standing::default();
        assert!(standing.suspend("truncate", probe(10).began, Lsn(100)));
        standing.swept(standing.round);
        (standing, probe)
    }

    #[test]
    fn it_takes_a_probe_after_the_trouble_and_passing_one_after_that() {
        let (mut standing, probe) = suspended();
        assert!(!standing.found_in_order(&probe(9)) && !standing.resume(&probe(11), Lsn(100)));
        assert!(standing.found_in_order(&probe(11)) && !standing.resume(&probe(11), Lsn(100)));
        assert!(!standing.resume(&probe(12), Lsn(99)));
        assert!(standing.resume(&probe(12), Lsn(100)) && standing.is_trusted());
    }

    #[test]
    fn more_trouble_restarts_the_wait_but_not_the_sweep() {
        let (mut standing, probe) = suspended();
        standing.found_in_order(&probe(11));
        assert!(!standing.suspend("schema", probe(12).began, Lsn(100)));
        assert!(!standing.needs_sweep() && !standing.resume(&probe(13), Lsn(100)));
    }

    #[test]
    fn a_sweep_for_an_earlier_version_does_not_count() {
        let (mut standing, probe) = suspended();
        let earlier = standing.round;
        standing.sweep_again("configuration");
        standing.swept(earlier);
        standing.found_in_order(&probe(11));
        assert!(standing.needs_sweep() && !standing.resume(&probe(12), Lsn(100)));
    }
}
