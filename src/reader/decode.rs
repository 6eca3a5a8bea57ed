//! Turns JSON into the application's type.

use serde::de::DeserializeOwned;
use serde_path_to_error::{Path, Segment, Track};

use super::error::Error;

/// `json` is a row or an array of rows, and `table` is asked only to name them in an error.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8], table: impl FnOnce() -> String) -> Result<T, Error> {
    // Tracking the path is slow, so it is left to a second try.
    serde_json::from_slice(json).map_err(|error| {
        let mut track = Track::new();
        let mut again = serde_json::Deserializer::from_slice(json);
        let _ = T::deserialize(serde_path_to_error::Deserializer::new(&mut again, &mut track));
        explain(table(), &track.path(), &error)
    })
}

/// Leaves out the value that serde quotes, since applications log their errors.
fn explain(table: String, path: &Path, error: &serde_json::Error) -> Error {
    let whole = error.to_string();
    let text = whole.rsplit_once(" at line ").map_or(&*whole, |(text, _)| text);
    let named_field = text.split_once(" field `").and_then(|(_, rest)| rest.split('`').next());
    let in_path = path.iter().find(|segment| !matches!(segment, Segment::Seq { .. }));
    let column = in_path.map(ToString::to_string).or(named_field.map(str::to_owned));
    let message = text.rfind("expected ").map_or(text, |start| &text[start..]).to_owned();
    Error::Decode { table, column: column.unwrap_or_default(), message }
}

/// Whether a row key's value could be a row. Anything else was put there by another program.
pub(super) fn is_row(json: &[u8]) -> bool {
    json.starts_with(b"{") && serde_json::from_slice::<&serde_json::value::RawValue>(json).is_ok()
}

/// Joins rows without parsing them, which would lose digits.
pub(super) fn json_array(rows: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut array = Vec::with_capacity(rows.iter().map(|row| row.as_ref().len() + 1).sum::<usize>() + 2);
    array.push(b'[');
    for (number, row) in rows.iter().enumerate() {
        if number > 0 {
            array.push(b',');
        }
        array.extend_from_slice(row.as_ref());
    }
    array.push(b']');
    array
}
