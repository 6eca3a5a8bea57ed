//! Holds the readers' lexer against Postgres's own scanner, which only the daemon's build has.

use pg_query::protobuf::Token;
use pg_query::protobuf::a_const::Val;
use pg_query::{NodeEnum, ParserOptions};

use crate::protocol::lexer::lex;

const PIECES: [&str; 56] = [
    "'",
    "'",
    "''",
    "'a'",
    "E'",
    "e'",
    "\\",
    "\\\\",
    "\\'",
    "\"",
    "\"a\"",
    "$",
    "$$",
    "$$",
    "$a$",
    "$A$",
    "$1",
    "--",
    "/*",
    "*/",
    "/**/",
    "/",
    "*",
    "-",
    "+",
    "=",
    "&",
    ":",
    ";",
    ",",
    "(",
    ")",
    " ",
    " ",
    " ",
    " ",
    "\n",
    "\r",
    "\t",
    "\x0c",
    "\x0b",
    ".",
    "0",
    "7",
    "99999999999",
    "1.5",
    "e",
    "E",
    "a",
    "b",
    "n",
    "u",
    "x",
    "_",
    "é",
    "\u{a0}",
];

#[derive(Debug, PartialEq)]
enum Scanned {
    Text(String),
    Number(String),
    Other(String),
}

/// Without comments, and the semicolons at the end.
fn scan(sql: &str) -> Option<Vec<Scanned>> {
    let mut all = Vec::new();
    for token in pg_query::scan(sql).ok()?.tokens {
        let text = &sql[token.start as usize..token.end as usize];
        all.push(match token.token() {
            Token::SqlComment | Token::CComment => continue,
            Token::Sconst => Scanned::Text(value_of(text)),
            Token::Iconst | Token::Fconst => Scanned::Number(text.to_owned()),
            Token::Bconst | Token::Xconst | Token::Usconst => panic!("a constant was left in {sql:?}"),
            _ => Scanned::Other(text.to_owned()),
        });
    }
    while all.pop_if(|last| *last == Scanned::Other(";".to_owned())).is_some() {}
    Some(all)
}

fn value_of(string: &str) -> String {
    let parsed = pg_query::parse(&format!("select {string}"), ParserOptions::DEFAULT)
        .unwrap()
        .protobuf
        .stmts
        .remove(0);
    let Some(NodeEnum::SelectStmt(mut select)) = parsed.stmt.unwrap().node else { panic!("{string}") };
    let Some(NodeEnum::ResTarget(target)) = select.target_list.remove(0).node else { panic!("{string}") };
    let Some(NodeEnum::AConst(constant)) = target.val.unwrap().node else { panic!("{string}") };
    let Some(Val::Sval(value)) = constant.val else { panic!("{string}") };
    value.sval
}

#[test]
fn the_text_and_the_constants_are_the_statement_as_postgres_scans_it() {
    let (mut random, mut with_constants) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..40_000 {
        let pieces: String = (0..random.usize(1..10)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        let sql = format!("select {pieces}");
        let Some(lexed) = lex(&sql) else { continue };
        // In `t.5` and `..5` the stand-in runs into what is before it. Postgres parses neither the one nor the other.
        let runs_together = |(at, _): (usize, &str)| {
            lexed.text[..at]
                .ends_with(|last: char| last.is_alphanumeric() || !last.is_ascii() || "_$.".contains(last))
        };
        if lexed.text.match_indices("1.0").any(runs_together) || lexed.text.contains(".1") {
            continue;
        }
        let mut constants = lexed.constants.iter();
        let filled_in = scan(&lexed.text).map(|tokens| {
            let fill_in = |token| match token {
                Scanned::Other(_) => token,
                stand_in => match (constants.next().map(|it| (it.type_oid, it.value.to_owned())), stand_in) {
                    (Some((0, value)), Scanned::Text(text)) if text.is_empty() => Scanned::Text(value),
                    (Some((20, value)), Scanned::Number(text)) if text == "1" => Scanned::Number(value),
                    (Some((1700, value)), Scanned::Number(text)) if text == "1.0" => Scanned::Number(value),
                    other => panic!("{other:?} in {sql:?}"),
                },
            };
            tokens.into_iter().map(fill_in).collect::<Vec<_>>()
        });
        assert_eq!(filled_in, scan(&sql), "{sql:?} gave {:?}", lexed.text);
        assert!(filled_in.is_none() || constants.next().is_none(), "{sql:?}");
        with_constants += usize::from(lexed.constants.get(0).is_some());
    }
    assert!(with_constants > 2000, "{with_constants}");
}
