//! The value of a fresh key: `FORMAT VERSION MARKER PROBED REVISION EPOCH STAMP CATALOG`.

use std::time::Duration;

use crate::protocol::lsn::Lsn;

/// The format of every key in Redis. A reader takes another one for a miss.
pub(crate) const FORMAT: u32 = 1;
/// The longest that a reader serves answers from its own memory after it has last seen the fresh key.
pub(crate) const YOUNG: Duration = Duration::from_millis(10);

/// Says that the table's keys reflect every commit up to `position`, in the life of Postgres that has `marker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FreshValue<'a> {
    pub marker: &'a str,
    /// Where the last probe began.
    pub position: Lsn,
    pub stamps: Stamps<'a>,
    /// The catalog epoch.
    pub catalog: &'a str,
}

/// A list's or query's entry counts for as long as these are what they were before Postgres was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamps<'a> {
    /// Of the table's entry in the manifest.
    pub revision: &'a str,
    /// Changes when the daemon cannot be sure that it has acted on every change of the table.
    pub epoch: &'a str,
    /// Changes with any row of the table.
    pub table: &'a str,
}

impl<'a> FreshValue<'a> {
    pub fn head(version: i64) -> String {
        format!("{FORMAT} {version} ")
    }

    /// `None` unless the value starts with `head`. Further fields are for later versions.
    pub fn parse(value: &'a [u8], head: &str) -> Option<Self> {
        let mut fields = str::from_utf8(value.strip_prefix(head.as_bytes())?).ok()?.split(' ');
        let (marker, position) = (fields.next()?, fields.next()?.parse().ok()?);
        let mut field = || fields.next().filter(|field| !field.is_empty());
        let stamps = Stamps { revision: field()?, epoch: field()?, table: field()? };
        Some(Self { marker, position, stamps, catalog: field()? })
    }

    pub fn value(&self, head: &str) -> String {
        let Self { marker, position, stamps: Stamps { revision, epoch, table }, catalog } = self;
        format!("{head}{marker} {position} {revision} {epoch} {table} {catalog}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_format_and_version_are_read() {
        let stamps = Stamps { revision: "12", epoch: "e", table: "fe" };
        let value = FreshValue { marker: "a.b.c", position: Lsn(255), stamps, catalog: "c" };
        let head = FreshValue::head(7);
        assert_eq!(value.value(&head), "1 7 a.b.c ff 12 e fe c");
        assert_eq!(FreshValue::parse(b"1 7 a.b.c ff 12 e fe c more", &head), Some(value));
        for other in
            ["2 7 m ff 12 e fe c", "1 70 m ff 12 e fe c", "1 7 m zz 12 e fe c", "1 7 m ff 12 e fe", ""]
        {
            assert_eq!(FreshValue::parse(other.as_bytes(), &head), None, "{other}");
        }
    }
}
