//! Runs a URL parser through `docs/url-vectors.json`, which the readers in other languages are tested with too.

use serde_json::Value;

use super::dialect::Dialect;
use crate::error::Result;

pub(crate) fn check(server: &str, dialect: &Dialect, meaning: impl Fn(&str) -> Result<Value>) {
    let vectors: Value = serde_json::from_str(include_str!("../../docs/url-vectors.json")).unwrap();
    let cases = |kind: &str| vectors[server][kind].as_array().filter(|cases| !cases.is_empty()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for case in cases("accepted") {
        assert_eq!(
            meaning(&text(&case["url"])).map_err(|error| error.message),
            Ok(case["means"].clone()),
            "{case}"
        );
    }
    for case in cases("refused") {
        let message = meaning(&text(&case["url"])).expect_err(&text(&case["url"])).message;
        assert!(message.contains(&text(&case["names"])) && !message.contains("hunter2"), "{case}: {message}");
    }
    assert_eq!(cases("ignored"), dialect.ignored);
    let plain = &cases("accepted")[0];
    for name in dialect.ignored {
        assert_eq!(meaning(&format!("{}?{name}=x", text(&plain["url"]))).unwrap(), plain["means"], "{name}");
    }
}
