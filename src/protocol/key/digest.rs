//! The digest that stands for values in keys and entries, because the values are often personal.

use sha2::{Digest, Sha256};

/// In hexadecimal. Each text goes in with its length, so that no two series of texts give the same bytes.
pub(crate) fn digest(texts: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> String {
    hex::encode(hash(texts))
}

fn hash(texts: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> [u8; 32] {
    let mut digest = Sha256::new();
    for text in texts {
        let text = text.as_ref().map(AsRef::as_ref);
        digest.update(text.map_or(u64::MAX, |text| text.len() as u64).to_be_bytes());
        digest.update(text.unwrap_or_default());
    }
    digest.finalize().into()
}

/// The first half of a [`digest`].
pub(crate) fn short_digest(texts: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> String {
    let mut short = digest(texts);
    short.truncate(32);
    short
}

/// A [`short_digest`] as a number.
pub(crate) fn binary_digest(texts: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> u128 {
    hash(texts).into_iter().take(16).fold(0, |number, byte| number << 8 | u128::from(byte))
}
