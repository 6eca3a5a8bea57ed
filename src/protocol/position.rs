//! The value of a position key: `FORMAT MARKER POSITION CATALOG`.

use std::fmt;

use super::fresh_value::FORMAT;
use super::lsn::Lsn;

/// Says that the bucket's rows and stamps reflect every commit up to `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PositionValue<'a> {
    pub marker: &'a str,
    pub position: Lsn,
    pub catalog: &'a str,
}

impl<'a> PositionValue<'a> {
    /// Further fields are for later versions.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let mut fields = str::from_utf8(value).ok()?.split(' ');
        fields.next().filter(|format| format.parse() == Ok(FORMAT))?;
        Some(Self { marker: fields.next()?, position: fields.next()?.parse().ok()?, catalog: fields.next()? })
    }
}

impl fmt::Display for PositionValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} {} {} {}", self.marker, self.position, self.catalog)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_format_is_read() {
        let value = PositionValue { marker: "a.b.c", position: Lsn(255), catalog: "5b" };
        assert_eq!(value.to_string(), "1 a.b.c ff 5b");
        assert_eq!(PositionValue::parse(b"1 a.b.c ff 5b more"), Some(value));
        for other in ["2 a.b.c ff 5b", "1 a.b.c ff", "1 a.b.c zz 5b", ""] {
            assert_eq!(PositionValue::parse(other.as_bytes()), None, "{other}");
        }
    }
}
