//! Reads of any `SELECT`.
//!
//! An entry holds a result, and the stamps that its tables had before Postgres was asked. A commit applied
//! before they were read is in the result, because the daemon applies one only once queries can see it. A commit
//! applied later changes a stamp. So an entry is right for as long as its stamps are the current ones.

mod cacheability;
mod entry;
mod manifest_copy;
mod miss;
mod parameters;
mod reader;
mod run;
mod statement;
mod text;

pub(crate) use parameters::Parameters;
pub(crate) use reader::QueryReader;
