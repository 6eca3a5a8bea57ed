//! Lists and queries: statements that run on the library's own connections, and whose results are JSON.

mod lists;
mod parameters;
mod reader;
mod runner;
mod trip;

pub(crate) use lists::ListReader;
pub(crate) use parameters::Parameters;
pub(crate) use reader::QueryReader;
pub(super) use runner::Runner;
