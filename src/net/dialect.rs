//! Translates the URL parameters of other clients into walcache's own.
//!
//! Only listed names are translated or dropped. Any other is left for the parser to refuse, so that a
//! misspelt parameter cannot turn TLS off.

pub(crate) type Pairs = Vec<(String, String)>;

/// A parameter, some of its values, and the parameter and value that they stand for, if any.
pub(crate) type Phrase = (&'static str, &'static [&'static str], Option<(&'static str, &'static str)>);

pub(crate) struct Dialect {
    /// They only tune another client.
    pub ignored: &'static [&'static str],
    /// Another client's name, and ours.
    pub renamed: &'static [(&'static str, &'static str)],
    /// Values match in any case, and one that is not listed is refused.
    pub phrases: &'static [Phrase],
    /// Values of one parameter from lax to strict. Where two spellings give it, the stricter wins.
    pub strictness: &'static [&'static str],
}

impl Dialect {
    /// Our own parameters keep their order, and the translated ones follow. No error quotes a value.
    pub fn translate(&self, given: Pairs) -> Result<Pairs, String> {
        let (foreign, mut own): (Pairs, Pairs) = given.into_iter().partition(|(name, _)| self.lists(name));
        for (spelling, value) in foreign {
            let Some((name, value)) = self.meaning(&spelling, &value)? else { continue };
            let Some((_, other)) = own.iter_mut().rfind(|(other, _)| other == name) else {
                own.push((name.to_owned(), value.to_owned()));
                continue;
            };
            let rank = |value: &str| self.strictness.iter().position(|known| *known == value);
            match rank(value).zip(rank(other)) {
                Some((new, old)) if new > old => *other = value.to_owned(),
                None if other != value => {
                    return Err(format!(
                        "`{spelling}` disagrees with another spelling of `{name}`; keep one"
                    ));
                }
                _ => {}
            }
        }
        Ok(own)
    }

    fn lists(&self, name: &str) -> bool {
        self.ignored.contains(&name)
            || self.renamed.iter().any(|(theirs, _)| *theirs == name)
            || self.phrases.iter().any(|(theirs, ..)| *theirs == name)
    }

    fn meaning<'a>(&self, name: &str, value: &'a str) -> Result<Option<(&'static str, &'a str)>, String> {
        if self.ignored.contains(&name) {
            return Ok(None);
        }
        if let Some((_, ours)) = self.renamed.iter().find(|(theirs, _)| *theirs == name) {
            return Ok(Some((ours, value)));
        }
        let phrases = || self.phrases.iter().filter(|(theirs, ..)| *theirs == name);
        let found = phrases().find(|(_, words, _)| words.iter().any(|word| word.eq_ignore_ascii_case(value)));
        found.map(|(.., meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = phrases().flat_map(|(_, words, _)| *words).copied().collect();
            format!("walcache can honour `{name}` only as one of: {}", words.join(", "))
        })
    }
}
