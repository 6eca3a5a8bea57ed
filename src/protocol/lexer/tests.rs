use serde_json::{Value, json};

use super::lex;

#[test]
fn the_vectors() {
    let vectors: Value = serde_json::from_str(include_str!("../../../docs/lexer-vectors.json")).unwrap();
    for case in vectors["cases"].as_array().unwrap() {
        let sql = case["sql"].as_str().unwrap();
        let found = lex(sql).map_or(json!({"sql": sql, "text": null}), |lexed| {
            let constants: Vec<_> = lexed.constants.iter().map(|one| (one.type_oid, one.value)).collect();
            json!({"sql": sql, "text": lexed.text, "constants": constants})
        });
        assert_eq!(&found, case);
    }
}
