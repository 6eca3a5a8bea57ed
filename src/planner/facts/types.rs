//! What the planner needs to know of a type, with everything that it is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::BitOr;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::FIRST_USER_OID;
use crate::protocol::spelling::has_one_spelling;

/// What a value may be or contain. Text matters because Postgres reads `now` in it as the present time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Holds(u8);

impl Holds {
    /// A number, a truth value, JSON, an interval and so on.
    pub const NEITHER: Self = Self(0);
    pub const TEXT: Self = Self(1);
    /// With or without a time.
    pub const DATE: Self = Self(2);
    pub const TIME_OF_DAY: Self = Self(4);
    pub const ZONED_TIME: Self = Self(8);
    pub const TIMES: Self = Self(2 | 4 | 8);
    pub const ANYTHING: Self = Self(15);

    pub fn any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn union(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().fold(Self::NEITHER, BitOr::bitor)
    }
}

impl BitOr for Holds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Types among which two values are equal exactly when they are spelled alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Integer,
    Text,
    Boolean,
    Only(u32),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    pub holds: Holds,
    /// A domain has its base type's.
    pub family: Option<Family>,
    pub is_domain: bool,
    /// Such as `record` or `"any"`, which take a value as it is.
    pub is_pseudo: bool,
    /// Such as `anyelement`, which gives several arguments one type.
    pub is_polymorphic: bool,
    /// Reading or spelling a value depends on more than the value, as with `regclass`.
    pub is_unstable: bool,
    /// Making a value runs a domain's `CHECK`, which can call anything.
    pub is_checked: bool,
}

#[derive(Deserialize)]
pub(crate) struct DataType {
    pub schema: String,
    pub name: String,
    /// As in `pg_type.typtype`.
    pub kind: char,
    category: char,
    /// A domain's base, an array's element, a composite's fields or a range's subtype.
    parts: Vec<u32>,
    has_check: bool,
    has_immutable_text: bool,
}

pub(crate) struct Types {
    described: BTreeMap<u32, DataType>,
    traits: BTreeMap<u32, Traits>,
}

impl Types {
    pub(super) fn new(described: BTreeMap<u32, DataType>) -> Self {
        let mut types = Self { described, traits: BTreeMap::new() };
        types.traits = types.described.iter().map(|(oid, it)| (*oid, types.derive(*oid, it))).collect();
        types
    }

    pub fn traits(&self, oid: u32) -> Traits {
        let unknown = Traits { holds: Holds::ANYTHING, is_unstable: true, ..Traits::default() };
        self.traits.get(&oid).copied().unwrap_or(unknown)
    }

    pub fn find(&self, schema: &str, name: &str) -> Option<(u32, &DataType)> {
        self.described
            .iter()
            .find(|(_, it)| it.name == name && it.schema == schema)
            .map(|(oid, it)| (*oid, it))
    }

    pub fn name(&self, oid: u32) -> &str {
        self.described.get(&oid).map_or("a type", |it| &it.name)
    }

    /// The type and all that it is made of.
    pub fn closure(&self, oid: u32) -> BTreeSet<u32> {
        let (mut found, mut waiting) = (BTreeSet::new(), vec![oid]);
        while let Some(oid) = waiting.pop() {
            if found.insert(oid) {
                waiting.extend(self.described.get(&oid).iter().flat_map(|it| &it.parts));
            }
        }
        found
    }

    fn derive(&self, oid: u32, own: &DataType) -> Traits {
        let closure = self.closure(oid);
        let parts = || closure.iter().filter_map(|oid| Some((*oid, self.described.get(oid)?)));
        let is_unstable = |(oid, part): (u32, &DataType)| match oid {
            // Postgres itself takes a text search configuration for immutable.
            ..FIRST_USER_OID => part.name.starts_with("reg") && part.name != "regconfig",
            _ => part.kind == 'b' && part.category != 'A' && !part.has_immutable_text,
        };
        let mut bases = parts().filter(|(_, part)| part.kind != 'd');
        Traits {
            holds: Holds::union(parts().map(|(oid, part)| holds(oid, part))),
            family: bases.next().filter(|_| bases.next().is_none()).and_then(|(oid, base)| family(oid, base)),
            is_domain: own.kind == 'd',
            is_pseudo: own.kind == 'p',
            is_polymorphic: own.kind == 'p' && own.name.starts_with("any") && own.name != "any",
            is_unstable: parts().any(is_unstable),
            is_checked: parts().any(|(_, part)| part.has_check),
        }
    }
}

fn holds(oid: u32, described: &DataType) -> Holds {
    match (Type::from_oid(oid), described.category) {
        _ if described.kind == 'p' => Holds::ANYTHING,
        (Some(Type::TIME), _) => Holds::TIME_OF_DAY,
        (Some(Type::TIMETZ), _) => Holds::ZONED_TIME,
        (Some(Type::CHAR), _) | (_, 'S' | 'Z') => Holds::TEXT,
        (_, 'D') if described.kind != 'd' => Holds::DATE,
        _ => Holds::NEITHER,
    }
}

fn family(oid: u32, base: &DataType) -> Option<Family> {
    match Type::from_oid(oid) {
        Some(Type::INT2 | Type::INT4 | Type::INT8) => Some(Family::Integer),
        Some(Type::TEXT | Type::VARCHAR) => Some(Family::Text),
        Some(Type::BOOL) => Some(Family::Boolean),
        // Postgres reads a value that is compared with one as an `inet`.
        Some(Type::CIDR) => None,
        _ => has_one_spelling(oid, base.kind).then_some(Family::Only(oid)),
    }
}
