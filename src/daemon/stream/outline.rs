//! What a large transaction says about its tables, without its rows: enough to tell at its commit, at once, which
//! tables it has changed and whether any must be suspended.

use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::pgoutput::{self, Message, Relation};

const MOST_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Described(Relation),
    /// The first change of a relation, or the first after any description.
    Changed(u32),
    Truncated(Vec<u32>),
}

#[derive(Default)]
pub(super) struct Outline {
    /// Each with its subtransaction.
    steps: Vec<(u32, Step)>,
    changed: HashSet<u32, RandomState>,
    bytes: usize,
}

impl Outline {
    /// Takes a part of a streamed transaction. `None` if it is malformed.
    pub fn push(&mut self, subxid: u32, tag: u8, body: &[u8]) -> Option<()> {
        if !self.is_whole() {
            return Some(());
        }
        let step = if matches!(tag, b'R' | b'T') {
            self.bytes += body.len();
            match pgoutput::decode(&[&[tag], body].concat())? {
                Message::Relation(relation) => Step::Described(relation),
                Message::Truncate(relations) => Step::Truncated(relations),
                _ => return None,
            }
        } else {
            let relation = u32::from_be_bytes(*body.first_chunk()?);
            if !self.changed.insert(relation) && !matches!(self.steps.last(), Some((_, Step::Described(_)))) {
                return Some(());
            }
            Step::Changed(relation)
        };
        self.bytes += size_of::<(u32, Step)>();
        self.steps.push((subxid, step));
        Some(())
    }

    pub fn is_whole(&self) -> bool {
        self.bytes <= MOST_BYTES
    }

    /// A change stays even if it was rolled back, since it stands for the relation's later ones too.
    pub fn into_steps(self, aborted: &HashSet<u32>) -> impl Iterator<Item = Step> {
        let stands =
            |(subxid, step): &(u32, Step)| matches!(step, Step::Changed(_)) || !aborted.contains(subxid);
        self.steps.into_iter().filter(stands).map(|(_, step)| step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_each_first_change_and_what_was_not_rolled_back() {
        let mut outline = Outline::default();
        let (description, truncation) = (b"\0\0\0\x07s\0t\0d\0\0", b"\0\0\0\x01\0\0\0\0\x08");
        let (seven, nine) = (b"\0\0\0\x07", b"\0\0\0\x09");
        let parts: [(u32, u8, &[u8]); 8] = [
            (2, b'I', nine),
            (2, b'T', truncation),
            (1, b'I', seven),
            (1, b'U', nine),
            (1, b'R', description),
            (1, b'I', seven),
            (1, b'D', seven),
            (1, b'T', truncation),
        ];
        parts.into_iter().for_each(|(subxid, tag, body)| outline.push(subxid, tag, body).unwrap());
        let described = Step::Described(Relation { oid: 7, columns: Vec::new() });
        assert_eq!(
            Vec::from_iter(outline.into_steps(&HashSet::from([2]))),
            [Step::Changed(9), Step::Changed(7), described, Step::Changed(7), Step::Truncated(vec![8])]
        );
    }
}
