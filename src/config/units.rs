//! Durations and sizes as people write them.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(3660 * 24 * 60 * 60);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or text with a unit such as \"90s\" or \"8MB\"")]
enum Quantity {
    Whole(u64),
    Text(String),
}

impl Quantity {
    fn text(self) -> String {
        match self {
            Self::Whole(number) => number.to_string(),
            Self::Text(text) => text.trim().to_owned(),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Quantity")]
pub(super) struct Span(pub Duration);

impl TryFrom<Quantity> for Span {
    type Error = String;

    fn try_from(quantity: Quantity) -> Result<Self, String> {
        let text = quantity.text();
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("in {text:?}, M could be minutes or months: write m or months"));
        }
        match text
            .parse()
            .map(Duration::from_secs)
            .or_else(|_| humantime::parse_duration(&text.to_lowercase()))
        {
            Ok(span) if (SHORTEST..=LONGEST).contains(&span) => Ok(Self(span)),
            Ok(_) => Err(format!("the duration {text:?} is out of range: give from 1s to 10 years")),
            Err(_) => {
                Err(format!("{text:?} is not a duration: write it like \"30s\", \"5 min\" or \"1h30m\""))
            }
        }
    }
}

/// In bytes. A size below `LEAST` is refused, since its unit was most likely forgotten.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Quantity")]
pub(super) struct Size<const LEAST: u64>(pub u64);

impl<const LEAST: u64> TryFrom<Quantity> for Size<LEAST> {
    type Error = String;

    fn try_from(quantity: Quantity) -> Result<Self, String> {
        let text = quantity.text();
        let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() >= LEAST);
        size.map(|size| Self(size.as_u64())).ok_or_else(|| {
            format!("{text:?} is not a size of at least {LEAST} bytes: write it like \"8MB\" or \"10 GiB\"")
        })
    }
}

/// How old something may be. Unlike a [`Span`] it may be under a second, or zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Quantity")]
pub(super) struct Tolerance(pub Duration);

impl TryFrom<Quantity> for Tolerance {
    type Error = String;

    fn try_from(quantity: Quantity) -> Result<Self, String> {
        quantity.text().parse()
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let age = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
        age.map(Self).map_err(|_| format!("{text:?} is not a duration: write it like \"100ms\" or \"2s\""))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Quantity::Text(text.to_owned()).try_into()
    }
}

impl<const LEAST: u64> FromStr for Size<LEAST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Quantity::Text(text.to_owned()).try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        let seconds =
            |text: &str| Span::try_from(Quantity::Text(text.into())).ok().map(|span| span.0.as_secs());
        for (text, expected) in
            [("300", 300), (" 5 min ", 300), ("1h30m", 5400), ("1H 30 Min", 5400), ("1.5h", 5400)]
        {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        for text in ["5M", "0", "10ms", "-1s", "soon", "", "1,5h", "99 years"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }

    #[test]
    fn sizes() {
        let bytes = |text: &str| Size::<7>::try_from(Quantity::Text(text.into())).ok().map(|size| size.0);
        assert_eq!(
            [bytes("10 GB"), bytes("8mb"), bytes("1KiB"), bytes("7")],
            [10_000_000_000, 8_000_000, 1024, 7].map(Some)
        );
        assert_eq!([bytes("6"), bytes("big"), bytes("1,5GB")], [None; 3]);
    }
}
