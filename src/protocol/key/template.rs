//! Makes key patterns from the configuration, and tells whether two could name the same key.

use super::InternalKeys;
use super::pattern::{Pattern, Segment};

/// A `key` setting such as `invoice:{id}`, before its columns are checked against a table.
pub(crate) struct Template {
    segments: Vec<Segment>,
    columns: Vec<String>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut template = Self { segments: Vec::new(), columns: Vec::new() };
        let mut segment = Segment::default();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                ':' => template.segments.push(std::mem::take(&mut segment)),
                '{' if segment.part.is_some() => {
                    return Err("two columns need a colon between them, or two rows could share a key".into());
                }
                '{' => {
                    let (column, rest) = characters.as_str().split_once('}').ok_or("a { is never closed")?;
                    segment.part = Some(template.columns.len());
                    template.columns.push(column.trim().to_owned());
                    characters = rest.chars();
                }
                '}' => return Err("a } was never opened".into()),
                other if segment.part.is_some() => segment.after.push(other),
                other => segment.before.push(other),
            }
        }
        template.segments.push(segment);
        if template.columns.is_empty() || template.columns.iter().any(String::is_empty) {
            return Err("it must name the primary key's columns in braces".into());
        }
        if text.starts_with('{') {
            return Err("it must start with fixed text, since walcache may delete every key that fits".into());
        }
        Ok(template)
    }

    /// Turns the column names into positions in the primary key.
    pub fn bind(mut self, primary_key: &[String], hashed: bool) -> Result<Pattern, String> {
        let all_once = self.columns.len() == primary_key.len()
            && primary_key.iter().all(|column| self.columns.contains(column));
        if !all_once {
            return Err(format!(
                "it must name each of {{{}}} once, and nothing else",
                primary_key.join("}, {")
            ));
        }
        for segment in &mut self.segments {
            let column = segment.part.and_then(|number| self.columns.get(number));
            segment.part = primary_key.iter().position(|name| Some(name) == column);
        }
        Ok(Pattern { segments: self.segments, hashed })
    }
}

impl Pattern {
    /// `prefix:table:part:part`.
    pub fn standard(prefix: &str, table: &str, arity: usize, hashed: bool) -> Self {
        let fixed = prefix
            .split(':')
            .chain([table])
            .map(|text| Segment { before: text.into(), ..Segment::default() });
        let parts = (0..arity).map(|position| Segment { part: Some(position), ..Segment::default() });
        Self { segments: fixed.chain(parts).collect(), hashed }
    }

    /// Whether some key could fit both, so that one table's sweep would delete the other's rows.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.segments.len() == other.segments.len()
            && self.segments.iter().zip(&other.segments).all(|(ours, theirs)| ours.overlaps(theirs))
    }

    pub fn overlaps_internal_keys(&self, internal_keys: &InternalKeys) -> bool {
        let mut theirs: Vec<_> = internal_keys
            .head()
            .split(':')
            .map(|text| Segment { before: text.into(), ..Segment::default() })
            .collect();
        // Anything may follow the `~`, as if it were a part of a primary key.
        if let Some(last) = theirs.last_mut() {
            last.part = Some(0);
        }
        self.segments.len() >= theirs.len() && self.segments.iter().zip(&theirs).all(|(a, b)| a.overlaps(b))
    }
}

impl Segment {
    fn overlaps(&self, other: &Self) -> bool {
        match (self.part, other.part) {
            (None, None) => self.before == other.before,
            (None, Some(_)) => other.overlaps(self),
            (Some(_), None) => {
                other.before.strip_prefix(&self.before).is_some_and(|rest| rest.ends_with(&self.after))
            }
            (Some(_), Some(_)) => {
                (self.before.starts_with(&other.before) || other.before.starts_with(&self.before))
                    && (self.after.ends_with(&other.after) || other.after.ends_with(&self.after))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pattern(text: &str, primary_key: &[&str]) -> Result<Pattern, String> {
        let primary_key: Vec<_> = primary_key.iter().map(ToString::to_string).collect();
        Template::parse(text)?.bind(&primary_key, false)
    }

    fn key(pattern: &Pattern, parts: &[impl AsRef<[u8]>]) -> String {
        let mut key = Vec::new();
        pattern.write(parts, &mut key);
        String::from_utf8(key).unwrap()
    }

    #[test]
    fn keys_are_spelled_as_documented() {
        assert_eq!(key(&Pattern::standard("wc", "t", 2, false), &["a:%", "{ž}"]), "wc:t:a%3A%25:%7Bž%7D");
        assert_eq!(
            key(&pattern("line-{b}:of:{a}.json", &["a", "b"]).unwrap(), &["1", "2"]),
            "line-2:of:1.json"
        );
        assert_eq!(
            key(&Pattern::standard("wc", "t", 1, true), &["abc"]),
            "wc:t:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
    }

    #[test]
    fn ambiguous_or_malformed_templates_are_refused() {
        for text in
            ["x:{a}-{b}", "x:{a}:{b", "x:{a}:b}", "{a}:{b}", "x", "x:{a}", "x:{a}:{a}", "x:{a}:{b}:{c}"]
        {
            assert!(pattern(text, &["a", "b"]).is_err(), "{text}");
        }
    }

    #[test]
    fn overlap_is_found_both_ways() {
        for (one, other, expected) in [
            ("a:{id}", "a:{id}", true),
            ("a:{id}", "a:x{id}", true),
            ("a:{id}:b", "a:b:{id}", true),
            ("a:{id}", "a:{id}:b", false),
            ("a:x{id}", "a:y{id}", false),
            ("a:{id}.x", "a:{id}.y", false),
        ] {
            let (one, other) = (pattern(one, &["id"]).unwrap(), pattern(other, &["id"]).unwrap());
            assert_eq!(
                (one.overlaps(&other), other.overlaps(&one)),
                (expected, expected),
                "{one:?} {other:?}"
            );
        }
    }

    #[test]
    fn a_template_cannot_reach_the_internal_keys() {
        let reaches = |text| pattern(text, &["id"]).unwrap().overlaps_internal_keys(&InternalKeys::new("wc"));
        assert!(reaches("wc:{id}") && reaches("wc:~fresh:{id}") && reaches("w{id}:~state"));
        assert!(!reaches("wc:t:{id}") && !reaches("wc{id}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_gives_back_its_parts_so_two_rows_never_share_one(parts in prop::array::uniform2("[%:{}3A5a ž]{0,6}")) {
            for pattern in [Pattern::standard("a:b", "t", 2, false), pattern("x%{b}3:{a}A", &["a", "b"]).unwrap()] {
                let key = key(&pattern, &parts);
                prop_assert!(key.starts_with(&pattern.head()));
                prop_assert_eq!(pattern.parse(&key), Some(parts.to_vec()));
                prop_assert_eq!(pattern.parse(&format!("{key}:more")), None);
            }
        }
    }
}
