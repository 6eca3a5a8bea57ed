//! What a later version of walcache may have added to the settings or to a table's entry.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Fields that this version does not know. It writes them back as it found them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LaterFields(Map<String, Value>);

/// Where 0.2 stored a table's groupings.
const GROUPINGS: &str = "lists";

impl LaterFields {
    pub fn has_groupings(&self) -> bool {
        self.0.get(GROUPINGS).and_then(Value::as_array).is_some_and(|groupings| !groupings.is_empty())
    }

    pub fn take_groupings(&mut self) -> Option<Vec<Vec<String>>> {
        serde_json::from_value(self.0.remove(GROUPINGS)?).ok()
    }

    /// The names in the settings' `requires`, which must be understood. This version knows none, so any counts.
    pub fn required(&self) -> Option<String> {
        let is_empty = |names: &Value| names.is_null() || names.as_array().is_some_and(Vec::is_empty);
        self.0.get("requires").filter(|names| !is_empty(names)).map(Value::to_string)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_in_requires_must_be_understood() {
        let required = |text| serde_json::from_str::<LaterFields>(text).unwrap().required();
        for text in ["{}", r#"{"colour": 1}"#, r#"{"requires": null}"#, r#"{"requires": []}"#] {
            assert_eq!(required(text), None, "{text}");
        }
        assert_eq!(required(r#"{"requires": ["colour"]}"#).unwrap(), r#"["colour"]"#);
    }
}
