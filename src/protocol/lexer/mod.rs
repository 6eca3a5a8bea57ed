//! Takes the constants out of a statement, so that its text can be published and one plan serves every value.
//!
//! It follows Postgres's scanner under `standard_conforming_strings`, and gives up on whatever is rare or
//! differs between versions. That only sends the statement to Postgres.

#[cfg(test)]
mod tests;

const UNKNOWN: u32 = 0;
const BIGINT: u32 = 20;
const NUMERIC: u32 = 1700;
const FIRST_WORDS: [&str; 4] = ["select", "with", "table", "values"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lexed {
    /// With no comment, and with `''`, `1` or `1.0` in the place of each constant.
    pub text: String,
    pub constants: Constants,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Constants {
    /// End to end, which saves an allocation for each.
    values: String,
    /// Each one's type, and where its value ends.
    ends: Vec<(u32, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Constant<'a> {
    /// 0 for a string.
    pub type_oid: u32,
    pub value: &'a str,
}

impl Constants {
    /// Counts from 0.
    pub fn get(&self, index: usize) -> Option<Constant<'_>> {
        let &(type_oid, end) = self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].1);
        Some(Constant { type_oid, value: &self.values[start..end] })
    }

    pub fn iter(&self) -> impl Iterator<Item = Constant<'_>> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn size(&self) -> usize {
        self.values.len() + size_of_val(&self.ends[..])
    }
}

/// `None` unless `sql` is one statement that begins as a read, and whose every token is certain.
pub(crate) fn lex(sql: &str) -> Option<Lexed> {
    let mut lexer = Lexer { sql, at: 0, lexed: Lexed::default() };
    lexer.skip_space()?;
    let start = lexer.at;
    while lexer.peek(0) == b'(' {
        lexer.at += 1;
        lexer.skip_space()?;
    }
    let first = lexer.take_while(continues_word);
    let is_read = FIRST_WORDS.iter().any(|word| first.eq_ignore_ascii_case(word));
    if !is_read || sql.contains('\0') || sql.contains('\x0b') {
        return None;
    }
    lexer.at = start;
    lexer.lexed.text.reserve(sql.len());
    lexer.statement()?;
    Some(lexer.lexed)
}

struct Lexer<'a> {
    sql: &'a str,
    at: usize,
    lexed: Lexed,
}

impl<'a> Lexer<'a> {
    fn statement(&mut self) -> Option<()> {
        let mut after_string = false;
        loop {
            let is_spaced = self.skip_space()?;
            if matches!(self.peek(0), 0 | b';') {
                break;
            }
            if is_spaced {
                self.lexed.text.push(' ');
            }
            let is_string = self.token()?;
            // Postgres joins two strings if a line break parts them.
            if is_string && after_string {
                return None;
            }
            after_string = is_string;
        }
        while self.peek(0) == b';' {
            self.at += 1;
            self.skip_space()?;
        }
        (self.at == self.sql.len()).then_some(())
    }

    /// Whether it was a string.
    fn token(&mut self) -> Option<bool> {
        let start = self.at;
        match (self.peek(0), self.peek(1)) {
            (b'\'', _) => return self.string(false).map(|()| true),
            (b'e' | b'E', b'\'') => return self.string(true).map(|()| true),
            (b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'') | (b'u' | b'U', b'&') => return None,
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => return self.number().map(|()| false),
            (b'$', b'0'..=b'9') => {
                self.at += 1;
                self.digits();
                self.end_number()?;
            }
            (b'$', _) => return self.dollar_quoted().map(|()| true),
            // A doubled quote reads as two names with nothing between, which comes to the same text.
            (b'"', _) => self.at += self.sql[start + 1..].find('"')? + 2,
            (first, _) if continues_word(first) => drop(self.take_while(continues_word)),
            _ => self.at += 1,
        }
        self.lexed.text.push_str(&self.sql[start..self.at]);
        Some(false)
    }

    /// Whether there was any white space or comment.
    fn skip_space(&mut self) -> Option<bool> {
        let start = self.at;
        loop {
            match (self.peek(0), self.peek(1)) {
                (b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', _) => self.at += 1,
                (b'-', b'-') => drop(self.take_while(|byte| !matches!(byte, b'\n' | b'\r'))),
                (b'/', b'*') => self.block_comment()?,
                _ => return Some(self.at > start),
            }
        }
    }

    fn block_comment(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            match (self.peek(0), self.peek(1)) {
                (0, _) => return None,
                (b'/', b'*') => (depth, self.at) = (depth + 1, self.at + 2),
                (b'*', b'/') => (depth, self.at) = (depth - 1, self.at + 2),
                _ => self.at += 1,
            }
            if depth == 0 {
                return Some(());
            }
        }
    }

    fn string(&mut self, has_escapes: bool) -> Option<()> {
        self.at += 1 + usize::from(has_escapes);
        loop {
            let plain = self.take_while(|byte| byte != b'\'' && !(has_escapes && byte == b'\\'));
            self.lexed.constants.values.push_str(plain);
            match (self.peek(0), self.peek(1)) {
                (b'\'' | b'\\', b'\'') => self.lexed.constants.values.push('\''),
                (b'\\', b'\\') => self.lexed.constants.values.push('\\'),
                (b'\'', _) => break,
                _ => return None,
            }
            self.at += 2;
        }
        self.at += 1;
        self.end_constant(UNKNOWN, "''");
        Some(())
    }

    fn dollar_quoted(&mut self) -> Option<()> {
        let start = self.at;
        self.at += 1;
        self.take_while(|byte| byte != b'$' && continues_word(byte));
        if self.peek(0) != b'$' {
            return None;
        }
        let (tag, rest) = self.sql[start..].split_at(self.at + 1 - start);
        let length = rest.find(tag)?;
        self.lexed.constants.values.push_str(&rest[..length]);
        self.at = start + length + 2 * tag.len();
        self.end_constant(UNKNOWN, "''");
        Some(())
    }

    fn number(&mut self) -> Option<()> {
        let start = self.at;
        self.digits();
        let whole_end = self.at;
        if self.peek(0) == b'.' {
            self.at += 1;
            self.digits();
        }
        let sign = usize::from(matches!(self.peek(1), b'+' | b'-'));
        if matches!(self.peek(0), b'e' | b'E') && self.peek(1 + sign).is_ascii_digit() {
            self.at += 1 + sign;
            self.digits();
        }
        self.end_number()?;
        self.lexed.constants.values.push_str(&self.sql[start..self.at]);
        let (type_oid, stand_in) = if self.at == whole_end { (BIGINT, "1") } else { (NUMERIC, "1.0") };
        self.end_constant(type_oid, stand_in);
        Some(())
    }

    /// Versions of Postgres disagree on `1_000`, `0x1f` and `1from`.
    fn end_number(&self) -> Option<()> {
        (self.peek(0) != b'.' && !continues_word(self.peek(0))).then_some(())
    }

    fn end_constant(&mut self, type_oid: u32, stand_in: &str) {
        self.lexed.text.push_str(stand_in);
        self.lexed.constants.ends.push((type_oid, self.lexed.constants.values.len()));
    }

    fn digits(&mut self) {
        self.take_while(|byte| byte.is_ascii_digit());
    }

    /// `wanted` must say the same of all bytes outside ASCII, or it would cut a character.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.sql[self.at..];
        let length = rest.bytes().position(|byte| !wanted(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// NUL past the end.
    fn peek(&self, ahead: usize) -> u8 {
        self.sql.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }
}

fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}
