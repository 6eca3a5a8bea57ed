//! From text to a small tree that has only the forms which the planner can judge.

mod expression;
mod limits;
mod select;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;

use pg_query::protobuf::{ScanToken, Token};
use pg_query::{Node, NodeEnum, ParserOptions};

use super::refusal::{Allowed, refuse, unsupported};
use crate::protocol::plan::{Reason, Refusal, ValueNumber};
pub(super) use tree::*;

/// Parses a text from the lexer, whose constants are stand-ins.
pub(super) fn parse_statement(text: &str) -> Allowed<Statement> {
    parse(text, false)
}

/// Parses what `pg_get_viewdef` gives, whose constants are real.
pub(super) fn parse_view(definition: &str) -> Allowed<Statement> {
    parse(definition.trim_end_matches(';'), true)
}

fn parse(text: &str, is_view: bool) -> Allowed<Statement> {
    limits::check_length(text)?;
    // Not `scan_tokens`, which makes a slice of a null pointer when there are none.
    let tokens = pg_query::scan(text).map_err(unparsed)?.tokens;
    let first = tokens.iter().map(ScanToken::token).find(|token| *token != Token::Ascii40);
    let begins_as_read = matches!(first, Some(Token::Select | Token::With | Token::Table | Token::Values));
    if !begins_as_read || tokens.iter().any(|token| token.token() == Token::Ascii59) {
        return Err(not_one_read());
    }
    limits::check_depth(&tokens)?;
    let parsed = pg_query::parse(text, ParserOptions::DEFAULT).map_err(unparsed)?.protobuf;
    let constants =
        tokens.iter().filter(|it| matches!(it.token(), Token::Sconst | Token::Iconst | Token::Fconst));
    let stand_ins =
        (!is_view).then(|| constants.zip(1..).map(|(token, place)| (token.start, -place)).collect());
    let mut builder = Builder { stand_ins, names: Names::default(), has_window: false };
    let select = builder.subquery(parsed.stmts.first().and_then(|raw| raw.stmt.as_deref()))?;
    Ok(Statement { select, names: builder.names })
}

/// The parser's own message is left out, because it quotes the text.
fn unparsed(error: pg_query::Error) -> Refusal {
    let is_about_depth =
        |message: &str| message.starts_with("stack depth") || message.starts_with("parse tree is nested");
    match error {
        pg_query::Error::Parse(message) if is_about_depth(&message) => limits::too_deep(),
        _ => refuse(Reason::Unsupported, "it is not valid SQL: Postgres's error says why"),
    }
}

fn not_one_read() -> Refusal {
    refuse(Reason::Unsupported, "only a single SELECT that writes nothing is cached")
}

struct Builder {
    /// Each constant's number by its place in the text. `None` in a view.
    stand_ins: Option<HashMap<i32, ValueNumber>>,
    names: Names,
    /// The `SELECT` at hand calls a window function.
    has_window: bool,
}

impl Builder {
    fn name(&mut self, parts: &[Node]) -> Allowed<Name> {
        match &words(parts)[..] {
            [name] => Ok(Name::bare(name)),
            [schema, name] => {
                self.names.schemas.insert(schema.clone());
                Ok(Name { schema: Some(schema.clone()), name: name.clone() })
            }
            _ => Err(unsupported("a name that includes its database")),
        }
    }
}

fn inner(node: Option<&Node>) -> Option<&NodeEnum> {
    node?.node.as_ref()
}

fn words(nodes: &[Node]) -> Vec<String> {
    let word = |node: &Node| match &node.node {
        Some(NodeEnum::String(word)) => Some(word.sval.clone()),
        _ => None,
    };
    nodes.iter().filter_map(word).collect()
}
