//! The names of everything that walcache keeps in Redis.

mod digest;
mod pattern;
pub(crate) mod template;

pub(crate) use digest::{binary_digest, digest, short_digest};
pub(crate) use pattern::Pattern;

use crate::error::{Error, Kind, Result};

/// A primary key, or a lookup's values: one text for each column.
pub(crate) type Parts = Vec<String>;

/// The most bytes in the parts of one key together. A btree index holds entries of about 2.7 kB.
pub(crate) const MOST_KEY_BYTES: usize = 32 << 10;

const BUCKETS: u8 = 64;

pub(crate) fn check_size<'a>(parts: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let bytes: usize = parts.into_iter().map(String::len).sum();
    if bytes <= MOST_KEY_BYTES {
        return Ok(());
    }
    let message =
        format!("a key or a list's values may have 32 KiB, and this has {bytes} bytes: give a shorter one");
    Err(Error::new(Kind::Key, message))
}

/// The keys that share a state key and fresh keys, and so live and fail over together.
/// A single Redis has one bucket, with no hash tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bucket(Option<u8>);

impl Bucket {
    pub fn all(has_tags: bool) -> Vec<Self> {
        if has_tags { (0..BUCKETS).map(|number| Self(Some(number))).collect() } else { vec![Self(None)] }
    }

    pub fn of(untagged_key: &[u8], has_tags: bool) -> Self {
        Self(has_tags.then(|| (crc32fast::hash(untagged_key) % u32::from(BUCKETS)) as u8))
    }

    /// The one that has the plans and the change sets.
    pub fn home(has_tags: bool) -> Self {
        Self(has_tags.then_some(0))
    }

    /// Its position among all the buckets.
    pub fn index(self) -> usize {
        self.0.map_or(0, usize::from)
    }

    /// Two octal digits, because those tags fall more evenly on the hash slots than decimal ones.
    fn digits(self) -> Option<[u8; 2]> {
        self.0.map(|number| [b'0' + number / 8, b'0' + number % 8])
    }

    pub fn slot(self) -> u16 {
        self.digits().map_or(0, |digits| crc16::State::<crc16::XMODEM>::calculate(&digits) % 16384)
    }

    pub fn append_tag(self, key: &mut Vec<u8>) {
        if let Some([high, low]) = self.digits() {
            key.extend([b'{', high, low, b'}']);
        }
    }

    pub fn key(self, untagged: impl Into<Vec<u8>>) -> TaggedKey {
        TaggedKey { key: self.tagged(untagged), bucket: self }
    }

    pub fn tagged(self, key: impl Into<Vec<u8>>) -> Vec<u8> {
        let mut key = key.into();
        self.append_tag(&mut key);
        key
    }
}

/// A key with its hash tag, and the bucket that the tag names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TaggedKey {
    pub key: Vec<u8>,
    pub bucket: Bucket,
}

impl TaggedKey {
    pub fn new(untagged: impl Into<Vec<u8>>, has_tags: bool) -> Self {
        let untagged = untagged.into();
        let bucket = Bucket::of(&untagged, has_tags);
        Self { key: bucket.tagged(untagged), bucket }
    }

    /// The same name in every bucket, as fresh keys and state keys have.
    pub fn everywhere(untagged: &str, has_tags: bool) -> Vec<Self> {
        Bucket::all(has_tags)
            .into_iter()
            .map(|bucket| Self { key: bucket.tagged(untagged), bucket })
            .collect()
    }

    /// Splits a key that Redis has listed into its untagged text and its bucket. `None` if its tag is not ours.
    pub fn untag(key: &[u8], has_tags: bool) -> Option<(&str, Bucket)> {
        let text = str::from_utf8(key).ok()?;
        if !has_tags {
            return Some((text, Bucket(None)));
        }
        let (untagged, digits) = text.strip_suffix('}')?.rsplit_once('{')?;
        let bucket = Bucket(Some(u8::from_str_radix(digits, 8).ok().filter(|&n| n < BUCKETS)?));
        (bucket.tagged(untagged) == key).then_some((untagged, bucket))
    }
}

/// The keys of one installation that hold no row, without their tags.
#[derive(Clone, Debug)]
pub(crate) struct InternalKeys {
    head: String,
    guard_head: String,
}

impl InternalKeys {
    pub fn new(prefix: &str) -> Self {
        Self { head: format!("{prefix}:~"), guard_head: format!("{prefix}:~guard:") }
    }

    /// What every internal key starts with.
    pub fn head(&self) -> &str {
        &self.head
    }

    /// A guard is this, followed by its whole row key.
    pub fn guard_head(&self) -> &str {
        &self.guard_head
    }

    pub fn guard(&self, row_key: &[u8]) -> Vec<u8> {
        [self.guard_head.as_bytes(), row_key].concat()
    }

    pub fn state(&self) -> String {
        format!("{}state", self.head)
    }

    pub fn fresh(&self, table: &str) -> String {
        format!("{}fresh:{table}", self.head)
    }

    /// The fresh keys of these tables, in every bucket.
    pub fn fresh_everywhere<'a>(
        &self,
        tables: impl Iterator<Item = &'a String>,
        has_tags: bool,
    ) -> Vec<TaggedKey> {
        tables.flat_map(|table| TaggedKey::everywhere(&self.fresh(table), has_tags)).collect()
    }

    pub fn hint(&self, table: &str, version: i64, lookup: &str, values: &[String]) -> String {
        let texts = std::iter::once(lookup).chain(values.iter().map(String::as_str));
        format!("{}hint:{table}:{version}:{}", self.head, digest(texts.map(Some)))
    }

    pub fn position(&self) -> String {
        format!("{}position", self.head)
    }

    pub fn plan(&self, salt: &str, text: &str, schemas: &[String]) -> String {
        let texts = [salt, text].into_iter().chain(schemas.iter().map(String::as_str));
        format!("{}plan:{}", self.head, short_digest(texts.map(Some)))
    }

    /// An entry's key is this, followed by a digest.
    pub fn entry_head(&self) -> String {
        format!("{}query:", self.head)
    }

    pub fn change_set(&self, table: &str) -> String {
        format!("{}changes:{table}", self.head)
    }

    /// Holds the summary for `walcache top`.
    pub fn top(&self) -> String {
        format!("{}top", self.head)
    }

    /// Holds a digest of the hidden columns that no entry has any more.
    pub fn purged(&self) -> String {
        format!("{}purged", self.head)
    }

    /// The channel on which readers publish wants.
    pub fn want_channel(&self) -> String {
        format!("{}want", self.head)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_key_ends_in_its_bucket() {
        // CRC-32 of "123456789" is cbf43926, which leaves 38, or 46 in octal.
        let placed = TaggedKey::new("123456789", true);
        assert_eq!(placed.key, b"123456789{46}");
        assert_eq!(TaggedKey::untag(&placed.key, true), Some(("123456789", placed.bucket)));
        assert_eq!(TaggedKey::new("123456789", false).key, b"123456789");
    }

    #[test]
    fn other_tags_are_not_ours() {
        for key in ["a", "a{7}", "a{+7}", "a{88}", "a{100}"] {
            assert_eq!(TaggedKey::untag(key.as_bytes(), true), None, "{key}");
        }
    }

    #[test]
    fn buckets_spread_evenly_over_shards() {
        for shards in [2, 3, 4, 5, 6, 8, 10] {
            let mut held = vec![0; shards];
            for bucket in Bucket::all(true) {
                held[usize::from(bucket.slot()) * shards / 16384] += 1;
            }
            assert!(held.iter().all(|count| count * shards * 100 <= 64 * 113), "{held:?}");
        }
    }
}
