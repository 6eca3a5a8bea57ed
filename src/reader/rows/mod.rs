//! Reads by primary key and by lookup.

pub(super) mod hit;
mod mget_batcher;
mod miss;
pub(super) mod privileges;
mod reader;

pub(crate) use reader::{Request, RowReader};
