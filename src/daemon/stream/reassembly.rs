//! Puts streamed transactions back together.
//!
//! Postgres sends a large transaction in blocks while it is still running, between other transactions, so
//! that its commit holds nobody up. Each is spooled until it commits, and then replayed as if it had come
//! whole, less what its aborted subtransactions did. A large one may be handed on to be replayed later.
//!
//! Postgres does not report the abort of a subtransaction that it had spilled to disk before sending it. So it
//! is asked about each one at the replay, by when every abort has been recorded.

use std::collections::{HashMap, HashSet};

use super::outline::{Outline, Step};
use super::pgoutput::{self, Change, Message, Operation, Streaming};
use super::spool::{Replay, Spool};
use crate::error::{Error, Kind, Result};

/// The code of an error that the stream would not have with streaming off.
pub(crate) const CANNOT_SPOOL: &str = "cannot_spool";
/// Keeps the notes on aborted subtransactions to about 10 MB.
const MOST_ABORTED: usize = 1 << 20;
/// One that is smaller holds the stream up for less than a tenth of a second.
const LARGE_BYTES: u64 = 4 << 20;

pub(super) struct Reassembly {
    running: HashMap<u32, Running>,
    /// The transaction whose block is arriving.
    block: Option<u32>,
    committed: Option<Committed>,
    most_bytes: u64,
}

#[derive(Default)]
struct Running {
    spool: Spool,
    outline: Outline,
    aborted: HashSet<u32>,
}

pub(super) struct Committed {
    xid: u32,
    /// Only if it is large.
    outline: Option<Outline>,
    replay: Replay,
    aborted: HashSet<u32>,
    end_lsn: u64,
}

fn malformed() -> Error {
    Error::postgres("Postgres sent a replication message that walcache cannot decode")
}

fn cannot_spool(cause: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot keep a large transaction in {} ({cause}), so from now on each holds the stream up at its commit: set TMPDIR to a folder with room",
        folder.display()
    );
    Error { definite: false, ..Error::new(Kind::Local, message).with_code(CANNOT_SPOOL) }
}

impl Reassembly {
    pub fn new(most_bytes: u64) -> Self {
        Self { running: HashMap::new(), block: None, committed: None, most_bytes }
    }

    pub fn is_spooling(&self) -> bool {
        self.block.is_some()
    }

    /// If so, nothing more may be taken until [`Self::replay`] has finished.
    pub fn is_replaying(&self) -> bool {
        self.committed.is_some()
    }

    /// Gives the message if it is to be acted on now.
    pub async fn take<'a>(&mut self, message: &'a [u8]) -> Result<Option<Message<'a>>> {
        let Some(streaming) =
            pgoutput::decode_streaming(message, self.is_spooling()).ok_or_else(malformed)?
        else {
            return pgoutput::decode(message).ok_or_else(malformed).map(Some);
        };
        match streaming {
            Streaming::Start { xid, is_first } => {
                // A transaction whose first block we lack could only be applied in part.
                if is_first == self.running.contains_key(&xid) {
                    return Err(malformed());
                }
                self.running.entry(xid).or_default();
                self.block = Some(xid);
            }
            Streaming::Part { subxid, tag, body } => {
                let running = self.block.and_then(|xid| self.running.get_mut(&xid)).ok_or_else(malformed)?;
                running.outline.push(subxid, tag, body).ok_or_else(malformed)?;
                if running.spool.push(subxid, tag, body).await.map_err(cannot_spool)? {
                    self.check_limits()?;
                }
            }
            Streaming::Stop => self.block = None,
            Streaming::Abort { xid, subxid } if xid == subxid => drop(self.running.remove(&xid)),
            Streaming::Abort { xid, subxid } => {
                if let Some(running) = self.running.get_mut(&xid) {
                    running.aborted.insert(subxid);
                }
                self.check_limits()?;
            }
            Streaming::Commit { xid, commit_lsn, end_lsn, commit_micros } => {
                let Running { spool, outline, aborted } = self.running.remove(&xid).ok_or_else(malformed)?;
                let outline =
                    Some(outline).filter(|outline| outline.is_whole() && spool.bytes_on_disk() > LARGE_BYTES);
                let replay = spool.replay().await.map_err(cannot_spool)?;
                self.committed = Some(Committed { xid, outline, replay, aborted, end_lsn });
                return Ok(Some(Message::Begin { commit_lsn, commit_micros, xid }));
            }
            Streaming::Ignored => {}
        }
        Ok(None)
    }

    /// Whether the transaction that has committed is large, and has an outline.
    pub fn is_large(&self) -> bool {
        self.committed.as_ref().is_some_and(|committed| committed.outline.is_some())
    }

    /// In place of [`Self::replay`].
    pub fn take_committed(&mut self) -> Option<Committed> {
        self.committed.take()
    }

    /// Hands on the next piece of the transaction that has committed, or its end.
    pub async fn replay(
        &mut self,
        find_aborted: impl AsyncFnOnce(Vec<u32>) -> Result<Vec<u32>>,
        mut take: impl FnMut(Message<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(committed) = &mut self.committed else { return Ok(()) };
        if !committed.next_piece(find_aborted, &mut take).await? {
            take(committed.commit())?;
            self.committed = None;
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<()> {
        if self.running.values().map(|running| running.spool.bytes_on_disk()).sum::<u64>() > self.most_bytes {
            Err(cannot_spool("it is larger than max_retained_wal"))
        } else if self.running.values().map(|running| running.aborted.len()).sum::<usize>() > MOST_ABORTED {
            Err(cannot_spool("it has rolled back over a million subtransactions"))
        } else {
            Ok(())
        }
    }
}

impl Committed {
    pub fn take_outline(&mut self) -> Vec<Step> {
        self.outline.take().unwrap_or_default().into_steps(&self.aborted).collect()
    }

    pub fn commit(&self) -> Message<'static> {
        Message::Commit { end_lsn: self.end_lsn }
    }

    /// Gives false if there was none left. `find_aborted` picks the subtransactions that have aborted from those
    /// that it is given.
    pub async fn next_piece(
        &mut self,
        find_aborted: impl AsyncFnOnce(Vec<u32>) -> Result<Vec<u32>>,
        mut take: impl FnMut(Message<'_>) -> Result<()>,
    ) -> Result<bool> {
        let Self { xid, replay, aborted, .. } = self;
        let Some(messages) = replay.next_piece().await.map_err(cannot_spool)? else { return Ok(false) };
        let messages: Vec<_> = messages.filter(|(subxid, _)| !aborted.contains(subxid)).collect();
        let mut doubtful: Vec<_> =
            messages.iter().map(|&(subxid, _)| subxid).filter(|subxid| subxid != xid).collect();
        doubtful.dedup();
        let unreported: HashSet<_> =
            if doubtful.is_empty() { doubtful } else { find_aborted(doubtful).await? }.into_iter().collect();
        for (subxid, message) in messages {
            match pgoutput::decode(message).ok_or_else(malformed)? {
                // Postgres counts a table's description in it as sent, and the checks that follow one need a change.
                // Deleting a key is safe whether or not its row changed.
                Message::Change(Change { relation, old, new, .. }) if unreported.contains(&subxid) => {
                    take(Message::Change(Change {
                        relation,
                        operation: Operation::Delete,
                        old: old.or(new),
                        new: None,
                    }))?;
                }
                other => take(other)?,
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::stream::pgoutput::Datum;

    fn message(tag: u8, words: &[u32], rest: &[u8]) -> Vec<u8> {
        [tag]
            .into_iter()
            .chain(words.iter().flat_map(|word| word.to_be_bytes()))
            .chain(rest.to_vec())
            .collect()
    }

    fn insert(subxid: u32, text: &str) -> Vec<u8> {
        let length = (text.len() as u32).to_be_bytes();
        message(b'I', &[subxid, 7], &[b"N\0\x01t", &length[..], text.as_bytes()].concat())
    }

    fn start(xid: u32, is_first: bool) -> Vec<u8> {
        message(b'S', &[xid], &[is_first.into()])
    }

    fn commit(xid: u32) -> Vec<u8> {
        message(b'c', &[xid], &[0; 25])
    }

    /// `B`, the first letter of each inserted value or `-` for a deletion, and `C`. Subtransaction 9 aborts unreported.
    async fn handed_on(most_bytes: u64, messages: &[Vec<u8>]) -> Result<String> {
        let (mut reassembly, mut seen) = (Reassembly::new(most_bytes), String::new());
        let mut note = |message: Message<'_>| {
            seen.push(match &message {
                Message::Begin { .. } => 'B',
                Message::Commit { .. } => 'C',
                Message::Change(change) if let Some([Datum::Text(text)]) = change.new.as_deref() => {
                    text[0].into()
                }
                Message::Change(Change { operation: Operation::Delete, .. }) => '-',
                other => panic!("{other:?}"),
            });
            Ok(())
        };
        for message in messages {
            reassembly.take(message).await?.map(&mut note);
            while reassembly.is_replaying() {
                reassembly
                    .replay(
                        async |asked| Ok(asked.into_iter().filter(|&subxid| subxid == 9).collect()),
                        &mut note,
                    )
                    .await?;
            }
        }
        Ok(seen)
    }

    #[tokio::test]
    async fn transactions_come_whole_in_commit_order_without_what_was_aborted() {
        let (stop, large) = (|| b"E".to_vec(), |letter: &str| letter.repeat(300_000));
        #[rustfmt::skip]
        let messages = [
            start(1, true), insert(1, &large("a")), insert(5, &large("x")), stop(),
            start(2, true), insert(2, "b"), stop(),
            start(3, true), insert(3, "y"), stop(),
            message(b'A', &[1, 5], &[]), message(b'A', &[3, 3], &[]),
            start(1, false), insert(6, "c"), insert(9, "z"), stop(),
            commit(2), commit(1),
        ];
        assert_eq!(handed_on(1 << 20, &messages).await.unwrap(), "BbCBac-C");
        assert!(handed_on(500_000, &messages).await.unwrap_err().has_code(CANNOT_SPOOL));
    }

    #[tokio::test]
    async fn a_transaction_whose_beginning_is_missing_is_refused() {
        assert!(handed_on(0, &[start(1, false)]).await.is_err());
        assert!(handed_on(0, &[commit(1)]).await.is_err());
    }
}
