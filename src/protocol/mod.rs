//! What the daemon and every reader agree on, as `docs/protocol.md` specifies it. Nothing here does I/O.

pub(crate) mod cached_table;
pub(crate) mod fresh_value;
pub(crate) mod key;
pub(crate) mod keyless;
pub(crate) mod lexer;
pub(crate) mod list;
pub(crate) mod lsn;
pub(crate) mod manifest;
pub(crate) mod mark;
pub(crate) mod name;
pub(crate) mod plan;
pub(crate) mod position;
pub(crate) mod spelling;
pub(crate) mod want;
