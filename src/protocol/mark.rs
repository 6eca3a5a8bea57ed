//! A mark: what a row change leaves in its table's change set, and what a read set looks for there.

use sha2::{Digest, Sha256};

/// Stands in the place of a column's name, for the old primary key of a row that was updated or deleted.
pub(crate) const OLD_KEY: &str = "";

/// The function `read_set` computes the same in SQL. Two inputs that run together alike only cost a miss.
pub(crate) fn digest(salt: &str, column: &str, values: &[&[u8]]) -> u64 {
    let mut digest = Sha256::new().chain_update(salt).chain_update(" ").chain_update(column);
    for value in values {
        digest.update(" ");
        digest.update(value);
    }
    digest.finalize().iter().take(8).fold(0, |short, &byte| short << 8 | u64::from(byte))
}

/// As a member of a change set.
pub(crate) fn spell(digest: u64) -> String {
    format!("{digest:016x}")
}
