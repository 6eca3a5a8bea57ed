//! Turns a value's text, under the pinned settings, into what `row_to_json` gives for it.
//! `None` means that only Postgres can tell, and leaves the output unfinished.

mod array;

use crate::protocol::manifest::Form;

pub(crate) fn value(form: &Form, text: &[u8], json: &mut Vec<u8>) -> Option<()> {
    match form {
        Form::Number if matches!(text, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) => json.extend(text),
        Form::Number | Form::Text => string(text, json)?,
        Form::Json => json.extend(text),
        Form::Bool => key_part(form, text, json)?,
        Form::Timestamp | Form::TimestampTz => {
            json.push(b'"');
            key_part(form, text, json)?;
            json.push(b'"');
        }
        Form::Array { element, delimiter } => {
            array::write(text, *delimiter, json, |text, json| value(element, text, json))?
        }
        Form::Opaque => return None,
    }
    Some(())
}

/// The value as a key spells it: its JSON, without a scalar's quotes and escapes.
pub(crate) fn key_part(form: &Form, text: &[u8], part: &mut Vec<u8>) -> Option<()> {
    match form {
        Form::Number | Form::Text => part.extend(text),
        Form::Bool => part.extend(if text == b"t" { &b"true"[..] } else { b"false" }),
        Form::Timestamp => timestamp(text, b"", part),
        // The zone is always UTC, whose offset prints as `+00`.
        Form::TimestampTz => timestamp(text, b":00", part),
        Form::Json | Form::Array { .. } | Form::Opaque => value(form, text, part)?,
    }
    Some(())
}

/// serde_json escapes the same characters in the same way as Postgres.
pub(crate) fn string(text: &[u8], json: &mut Vec<u8>) -> Option<()> {
    serde_json::to_writer(json, str::from_utf8(text).ok()?).ok()
}

fn timestamp(text: &[u8], offset_minutes: &[u8], out: &mut Vec<u8>) {
    let mut words = text.split(|&byte| byte == b' ');
    out.extend(words.next().unwrap_or_default());
    // An infinity has no time.
    if let Some(time) = words.next() {
        out.push(b'T');
        out.extend(time);
        out.extend(offset_minutes);
    }
    if let Some(era) = words.next() {
        out.push(b' ');
        out.extend(era);
    }
}
