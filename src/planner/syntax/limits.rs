//! What is refused before it is parsed, because decoding and walking a tree take stack for each level.

use pg_query::protobuf::{ScanToken, Token};

use crate::planner::refusal::{Allowed, refuse};
use crate::protocol::plan::{Reason, Refusal};

const LONGEST: usize = 64 << 10;
const DEEPEST: usize = 1000;
/// A bracket can hold a call, an `OR` and an `AND`, none of which is counted by itself.
const BRACKET: usize = 4;

pub(super) fn check_length(text: &str) -> Allowed<()> {
    if text.len() > LONGEST {
        let detail = "its text is over 64 KiB: pass a long list as one array, with = ANY($1)";
        return Err(refuse(Reason::TooLarge, detail));
    }
    Ok(())
}

/// What is between two brackets. Every operator and keyword is taken to add a level, as in `a + b + c`.
#[derive(Default)]
struct Group {
    /// These alone nest across commas.
    set_operations: usize,
    deepest_item: usize,
    /// In the item since the last comma.
    operators: usize,
    deepest_bracket: usize,
}

impl Group {
    fn end_item(&mut self) {
        self.deepest_item = self.deepest_item.max(self.operators + self.deepest_bracket);
        (self.operators, self.deepest_bracket) = (0, 0);
    }

    fn depth(mut self) -> usize {
        self.end_item();
        self.set_operations + self.deepest_item
    }
}

pub(super) fn check_depth(tokens: &[ScanToken]) -> Allowed<()> {
    let (mut group, mut enclosing) = (Group::default(), Vec::new());
    for token in tokens {
        match token.token() {
            Token::Ascii40 | Token::Ascii91 => enclosing.push(std::mem::take(&mut group)),
            Token::Ascii41 | Token::Ascii93 => {
                let depth = std::mem::replace(&mut group, enclosing.pop().unwrap_or_default()).depth();
                group.deepest_bracket = group.deepest_bracket.max(depth + BRACKET);
            }
            Token::Ascii44 => group.end_item(),
            Token::Union | Token::Intersect | Token::Except => group.set_operations += 1,
            Token::Ident | Token::Param | Token::Sconst | Token::Iconst | Token::Fconst => {}
            Token::Ascii46 | Token::And | Token::Or => {}
            _ => group.operators += 1,
        }
    }
    if enclosing.len() * BRACKET + group.depth() > DEEPEST { Err(too_deep()) } else { Ok(()) }
}

pub(super) fn too_deep() -> Refusal {
    refuse(Reason::TooLarge, "it nests too deeply: use fewer brackets, joins or operators in a row")
}
