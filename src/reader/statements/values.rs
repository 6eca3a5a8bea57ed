//! The values that a plan asks about: a read's parameters and its statement's constants.

use std::borrow::Cow;

use crate::protocol::lexer::Lexed;
use crate::protocol::plan::ValueNumber;

const RELATIVE_TIMES: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];

/// `date`, `time`, `timestamp`, `timestamptz` and `timetz`, with their arrays, ranges and multiranges.
const TIME_TYPES: [u32; 22] = [
    1082, 1083, 1114, 1184, 1266, 1115, 1182, 1183, 1185, 1270, 3908, 3909, 3910, 3911, 3912, 3913, 4533,
    4534, 4535, 6152, 6153, 6155,
];
/// No type, the integers, and text, which is cast or else makes the statement fail.
const INTEGER_INPUTS: [u32; 7] = [0, 705, 20, 21, 23, 25, 1043];
/// From here on a type may be a domain over one of those.
const FIRST_USER_TYPE: u32 = 10_000;

pub(crate) trait Parameters {
    /// 0 is `$1`.
    fn get(&self, index: usize) -> Option<Parameter<'_>>;
}

pub(crate) struct Parameter<'a> {
    /// As it was declared, or 0.
    pub type_oid: u32,
    pub value: Value<'a>,
}

pub(crate) enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Binary(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub lexed: &'a Lexed,
    pub parameters: &'a (dyn Parameters + Sync),
}

impl<'a> Values<'a> {
    fn get(self, number: ValueNumber) -> Option<Parameter<'a>> {
        let index = (number.unsigned_abs() as usize).checked_sub(1)?;
        if number > 0 {
            return self.parameters.get(index);
        }
        let constant = self.lexed.constants.get(index)?;
        Some(Parameter { type_oid: constant.type_oid, value: Value::Text(constant.value.into()) })
    }

    /// Whether Postgres might read a value by the clock: one of these, or a parameter that is declared as a time,
    /// which a plan cannot know.
    pub fn name_relative_time(self, numbers: &[ValueNumber]) -> bool {
        let may_be_time = |parameter: &Parameter<'_>| {
            matches!(parameter.value, Value::Text(_))
                && (parameter.type_oid >= FIRST_USER_TYPE || TIME_TYPES.contains(&parameter.type_oid))
        };
        let declared = (0..).map_while(|index| self.parameters.get(index)).filter(may_be_time);
        let mut all = numbers.iter().map(|&number| self.get(number)).chain(declared.map(Some));
        all.any(|parameter| match parameter.map(|parameter| parameter.value) {
            Some(Value::Null) => false,
            // An array or a range may have quotes and backslashes in the middle of a word.
            Some(Value::Text(text)) => has_time_word(&text) || has_time_word(&text.replace(['"', '\\'], "")),
            Some(Value::Binary(bytes)) => RELATIVE_TIMES
                .iter()
                .any(|word| bytes.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word))),
            None => true,
        })
    }

    /// Only if Postgres, comparing it with an integer column, is sure to read it as this.
    pub fn integer(self, number: ValueNumber) -> Option<i64> {
        match self.get(number)? {
            Parameter { type_oid, value: Value::Text(text) } if INTEGER_INPUTS.contains(&type_oid) => {
                text.parse().ok()
            }
            _ => None,
        }
    }

    /// The second argument of `walcache.read_set`.
    pub fn as_inputs(self, numbers: &[ValueNumber]) -> String {
        let input = |&number| match self.get(number)? {
            Parameter { type_oid, value: Value::Null } => Some((type_oid, None)),
            // Postgres refuses a NUL in JSON, and the error would end the caller's transaction.
            Parameter { type_oid, value: Value::Text(text) } if !text.contains('\0') => {
                Some((type_oid, Some(text)))
            }
            _ => None,
        };
        serde_json::json!(numbers.iter().map(input).collect::<Vec<_>>()).to_string()
    }
}

fn has_time_word(text: &str) -> bool {
    let mut words = text.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    words.any(|word| RELATIVE_TIMES.iter().any(|time| word.eq_ignore_ascii_case(time)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::lexer::lex;

    struct Given;

    impl Parameters for Given {
        fn get(&self, index: usize) -> Option<Parameter<'_>> {
            let values = [Value::Null, Value::Binary(b"\0\0\0aNOW"), Value::Text("a\0".into())];
            values.into_iter().nth(index).map(|value| Parameter { type_oid: 25, value })
        }
    }

    #[test]
    fn a_word_for_a_time_is_found_however_it_is_written() {
        let names_time = |constant: &str, number| {
            let lexed = lex(&format!("select '{constant}'")).unwrap();
            Values { lexed: &lexed, parameters: &Given }.name_relative_time(&[number])
        };
        for time in ["now", " Today 10:00", "[yesterday,)", "{TOMORROW}", r"{n\ow}", r#"["no"w,)"#, "today1"]
        {
            assert!(names_time(time, -1), "{time}");
        }
        for other in ["", "known", "nowhere", "2026-01-01"] {
            assert!(!names_time(other, -1), "{other}");
        }
        assert!(!names_time("now", 1) && names_time("", 2));
        assert!([0, -2, 4, i32::MIN].into_iter().all(|missing| names_time("", missing)));
    }

    #[test]
    fn a_parameter_that_is_declared_as_a_time_is_searched_unasked() {
        struct Declared(u32);

        impl Parameters for Declared {
            fn get(&self, index: usize) -> Option<Parameter<'_>> {
                (index == 0).then(|| Parameter { type_oid: self.0, value: Value::Text("now".into()) })
            }
        }
        let lexed = lex("select $1::text").unwrap();
        let names_time = |oid| Values { lexed: &lexed, parameters: &Declared(oid) }.name_relative_time(&[]);
        assert_eq!([0, 25, 1184, 3910, 16_500].map(names_time), [false, false, true, true, true]);
    }

    #[test]
    fn a_value_with_no_text_is_an_unknown_input() {
        let lexed = lex("select 'it''s', 7").unwrap();
        let inputs = Values { lexed: &lexed, parameters: &Given }.as_inputs(&[-1, -2, 1, 2, 3, 4]);
        assert_eq!(inputs, r#"[[0,"it's"],[20,"7"],[25,null],null,null,null]"#);
    }
}
