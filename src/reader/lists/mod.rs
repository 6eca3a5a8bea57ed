//! Reads of lists. `fill::list` stores their entries, and argues why those are right.

mod hit;
mod reader;

pub(crate) use reader::ListReader;
