//! How a table's primary keys become row keys, and back.
//!
//! A pattern is a list of segments that colons join, each with at most one part of the primary key.
//! A part never holds a colon once encoded, so a key splits in only one way and two rows never share one.

use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub(super) segments: Vec<Segment>,
    /// Each part is replaced by its SHA-256.
    pub hashed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Segment {
    pub before: String,
    /// A position in the primary key.
    pub part: Option<usize>,
    pub after: String,
}

impl Pattern {
    pub fn arity(&self) -> usize {
        self.segments.iter().filter(|segment| segment.part.is_some()).count()
    }

    /// Appends the untagged key for `parts`, which has one for each column of the primary key.
    pub fn write(&self, parts: &[impl AsRef<[u8]>], key: &mut Vec<u8>) {
        for (number, segment) in self.segments.iter().enumerate() {
            if number > 0 {
                key.push(b':');
            }
            key.extend(segment.before.as_bytes());
            match segment.part.and_then(|position| parts.get(position)) {
                Some(part) if self.hashed => key.extend(hex::encode(Sha256::digest(part)).as_bytes()),
                Some(part) => encode(part.as_ref(), key),
                None => {}
            }
            key.extend(segment.after.as_bytes());
        }
    }

    pub fn fits(&self, untagged_key: &str) -> bool {
        self.split(untagged_key, |_, _| {}).is_some()
    }

    /// The parts of a key that fits. Those of a hashed pattern are the digests.
    pub fn parse(&self, untagged_key: &str) -> Option<Vec<String>> {
        let mut parts = vec![String::new(); self.arity()];
        self.split(untagged_key, |position, encoded| {
            if let Some(part) = parts.get_mut(position) {
                *part = percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into();
            }
        })?;
        Some(parts)
    }

    fn split(&self, key: &str, mut found: impl FnMut(usize, &str)) -> Option<()> {
        let mut pieces = key.split(':');
        for segment in &self.segments {
            let middle = pieces.next()?.strip_prefix(&segment.before)?.strip_suffix(&segment.after)?;
            match segment.part {
                Some(position) => found(position, middle),
                None if middle.is_empty() => {}
                None => return None,
            }
        }
        (pieces.next().is_none() && !key.contains(['{', '}'])).then_some(())
    }

    /// The text that all its keys start with.
    pub fn head(&self) -> String {
        let fixed = self.segments.iter().take_while(|segment| segment.part.is_none()).count();
        let heads = self.segments.iter().take(fixed + 1).map(|segment| segment.before.as_str());
        heads.collect::<Vec<_>>().join(":")
    }
}

fn encode(part: &[u8], key: &mut Vec<u8>) {
    for &byte in part {
        match byte {
            b'%' | b':' | b'{' | b'}' => key.extend(percent_encode_byte(byte).as_bytes()),
            plain => key.push(plain),
        }
    }
}
