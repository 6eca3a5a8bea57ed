use super::*;
use crate::planner::worker;

async fn reason(text: String) -> Option<Reason> {
    worker::run(move || parse_statement(&text).map(drop)).await.err().map(|refusal| refusal.reason)
}

/// Each way to nest: what comes first, what is repeated before and after the middle, and the middle.
const NESTINGS: [(&str, &str, &str, &str); 14] = [
    ("select ", "(", "1", ")"),
    ("select ", "1+", "1", ""),
    ("select ", "~ ", "1", ""),
    ("select ", "not ", "a", ""),
    ("select ", "", "a", "::b"),
    ("select ", "", "a", " between a and a is true"),
    ("select ", "f(a or a and ", "a", ")"),
    ("select ", "(select ", "1", ")"),
    ("select array", "[", "1", "]"),
    ("select ", "case when a then ", "1", " end"),
    ("select ", "", "1,1", " union select 1,1"),
    ("select from ", "", "a", " join a on a and a"),
    ("select from ", "(select from ", "a", ")a"),
    ("", "with a as(", "select", ")table a"),
];

#[tokio::test]
async fn no_nesting_overflows_the_stack() {
    for (start, before, middle, after) in NESTINGS {
        let nested = |depth| format!("{start}{}{middle}{}", before.repeat(depth), after.repeat(depth));
        // The search ends on the deepest text that is let through to the parser.
        let (mut parsed, mut refused) = (100, 1001);
        assert_eq!(reason(nested(parsed)).await, None, "{}", nested(2));
        while refused - parsed > 1 {
            let depth = usize::midpoint(parsed, refused);
            *if reason(nested(depth)).await.is_none() { &mut parsed } else { &mut refused } = depth;
        }
        for depth in [refused, 60_000 / (before.len() + after.len()), 100_000] {
            assert_eq!(reason(nested(depth)).await, Some(Reason::TooLarge), "{depth} of {}", nested(2));
        }
    }
}

#[tokio::test]
async fn a_long_list_is_not_deep() {
    for item in ["a::text, ", "$1, ", "a or "] {
        assert_eq!(reason(format!("select f({}1)", item.repeat(5000))).await, None, "{item}");
    }
}

#[tokio::test]
async fn anything_but_one_read_is_refused() {
    let texts = [
        "",
        "(",
        ")",
        "hello",
        "select (",
        "select )",
        "select '",
        "select \0",
        "select $0",
        "select 1; select 1",
    ];
    let writes = [
        "delete from t",
        "drop function f()",
        "select 1 into t",
        "(select 1 into t) union select 1",
        "with a as (select 1) delete from t",
        "with a as (delete from t returning *) table a",
    ];
    for text in texts.into_iter().chain(writes) {
        assert_eq!(reason(text.to_owned()).await, Some(Reason::Unsupported), "{text}");
    }
}
