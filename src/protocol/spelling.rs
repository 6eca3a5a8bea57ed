//! The types whose values can be told apart by their text.

use tokio_postgres::types::Type;

const EXACT: [Type; 16] = [
    Type::BOOL,
    Type::BYTEA,
    Type::CIDR,
    Type::DATE,
    Type::INET,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::MACADDR,
    Type::OID,
    Type::TEXT,
    Type::TIME,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
    Type::UUID,
    Type::VARCHAR,
];

/// Whether equal values are always spelled alike, for a type that is no domain. `kind` is as in `pg_type.typtype`.
pub(crate) fn has_one_spelling(oid: u32, kind: char) -> bool {
    kind == 'e' || EXACT.iter().any(|exact| exact.oid() == oid)
}
