//! An entry, and its form in Redis: a checksum, a line of JSON, and the result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use crate::protocol::lsn::Lsn;

const CHECKSUM_LENGTH: usize = 8;
/// About what the allocator takes for a small text.
const OVERHEAD_PER_TEXT: usize = 48;

pub(super) struct Entry {
    /// Tells a copy in Redis from another entry of the same read.
    pub id: u64,
    /// In the order of the plan's tables.
    pub tables: Vec<TableStamp>,
    /// How long Postgres took.
    pub took: Duration,
    pub result: Bytes,
    /// This process has stored it, as the first for its values, and has not read it since.
    pub is_new: AtomicBool,
}

/// One table as it was before Postgres was asked.
pub(super) struct TableStamp {
    /// Its name, and all of its fresh key that must not change.
    pub identity: Arc<str>,
    stamp: AtomicU64,
    /// `None` if any change outdates the entry.
    pub marks: Option<Vec<String>>,
}

type Header<Text, Marks> = (u64, u64, Vec<(Text, u64, Option<Marks>)>);

impl TableStamp {
    pub fn new(identity: Arc<str>, stamp: Lsn, marks: Option<Vec<String>>) -> Self {
        // Only a `from:` member shows that the change set reaches back to the stamp.
        let marks = marks.filter(|marks| marks.iter().any(|mark| mark.starts_with("from:")));
        Self { identity, stamp: AtomicU64::new(stamp.0), marks }
    }

    pub fn stamp(&self) -> Lsn {
        Lsn(self.stamp.load(Relaxed))
    }

    /// Once the change set has shown that nothing up to there concerns the entry.
    pub fn move_up(&self, stamp: Lsn) {
        self.stamp.fetch_max(stamp.0, Relaxed);
    }
}

impl Entry {
    pub fn size(&self) -> usize {
        let marks = self.tables.iter().flat_map(|table| table.marks.iter().flatten()).map(String::len);
        let texts = self.tables.iter().map(|table| table.identity.len()).chain(marks);
        self.result.len() + texts.map(|length| length + OVERHEAD_PER_TEXT).sum::<usize>()
    }

    pub fn encode(&self, key: &[u8]) -> Vec<u8> {
        let tables =
            self.tables.iter().map(|table| (&*table.identity, table.stamp().0, table.marks.as_ref()));
        let header: Header<_, _> = (self.id, self.took.as_micros() as u64, tables.collect());
        let header = serde_json::to_vec(&header).unwrap_or_default();
        let body = [&header[..], b"\n", &self.result[..]];
        [checksum(key, &body).as_bytes(), body[0], body[1], body[2]].concat()
    }

    /// `None` for anything but what `encode` gave for this key. The proxy replays a result without reading it.
    pub fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let (sum, body) = value.split_at_checked(CHECKSUM_LENGTH)?;
        let (header, rest) = body.split_at(body.iter().position(|&byte| byte == b'\n')?);
        if sum != checksum(key, &[body]).as_bytes() {
            return None;
        }
        let (id, micros, tables): Header<String, Vec<String>> = serde_json::from_slice(header).ok()?;
        let table =
            |(identity, stamp, marks): (String, _, _)| TableStamp::new(identity.into(), Lsn(stamp), marks);
        Some(Self {
            id,
            tables: tables.into_iter().map(table).collect(),
            took: Duration::from_micros(micros),
            result: Bytes::copy_from_slice(&rest[1..]),
            is_new: false.into(),
        })
    }
}

fn checksum(key: &[u8], body: &[&[u8]]) -> String {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key);
    body.iter().for_each(|part| sum.update(part));
    format!("{:08x}", sum.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_or_another_key_makes_it_no_entry() {
        let marks = vec!["from:a\nb".to_owned(), "3f".to_owned()];
        let tables = vec![TableStamp::new("t 7 m".into(), Lsn(9), Some(marks.clone()))];
        let result = Bytes::from_static(b"\n\xff");
        let value = Entry { id: 1, tables, took: Duration::from_micros(5), result, is_new: true.into() }
            .encode(b"key");

        let read = Entry::decode(b"key", &value).unwrap();
        assert_eq!((&read.result[..], read.tables[0].stamp()), (&b"\n\xff"[..], Lsn(9)));
        assert_eq!(read.tables[0].marks, Some(marks));
        assert!(Entry::decode(b"other", &value).is_none());
        for at in 0..value.len() {
            let mut damaged = value.clone();
            damaged[at] ^= 1;
            assert!(Entry::decode(b"key", &damaged).is_none(), "{at}");
            assert!(Entry::decode(b"key", &value[..at]).is_none(), "{at}");
        }
    }

    #[test]
    fn marks_that_name_no_span_are_none() {
        assert_eq!(TableStamp::new("t".into(), Lsn(9), Some(vec!["3f".to_owned()])).marks, None);
    }
}
