//! Work over many rows that is safe beside live writes: warming and verifying.

pub(crate) mod cached_keys;
mod cached_rows;
pub(crate) mod compare;
pub(crate) mod hashed_keys;
pub(crate) mod pace;
pub(crate) mod pages;
pub(crate) mod verify;
pub(crate) mod warm;
pub(crate) mod watches;
