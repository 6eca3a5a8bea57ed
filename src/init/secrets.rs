//! Guesses from a name whether it stands for a secret.

const WORDS: [&str; 14] = [
    "credential",
    "cvc",
    "cvv",
    "jwt",
    "otp",
    "passcode",
    "passphrase",
    "passwd",
    "pwd",
    "salt",
    "secret",
    "ssn",
    "token",
    "totp",
];
/// Found with or without a separator inside.
const COMPOUNDS: [&str; 10] = [
    "password",
    "accesskey",
    "apikey",
    "backupcode",
    "cardnumber",
    "encryptionkey",
    "privatekey",
    "recoverycode",
    "sessionkey",
    "signingkey",
];
/// A last word that makes it a fact about a secret, as in `token_id`.
const ABOUT: [&str; 4] = ["id", "kind", "name", "type"];

pub(super) fn names_a_secret(name: &str) -> bool {
    let words = words(name);
    let is_listed = |word: &String| WORDS.contains(&word.strip_suffix('s').unwrap_or(word));
    let joined = words.concat();
    (words.iter().any(is_listed) || COMPOUNDS.iter().any(|compound| joined.contains(compound)))
        && !words.last().is_some_and(|last| ABOUT.contains(&last.as_str()))
}

/// Whether knowing a primary key of this table may be enough to act as someone.
pub(super) fn names_a_table_of_secrets(name: &str) -> bool {
    names_a_secret(name) || words(name).last().is_some_and(|last| last.starts_with("session"))
}

/// Splits snake_case and camelCase alike, into lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, character) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && character.is_uppercase()).then_some(' '));
        spaced.extend(character.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_count_in_any_style() {
        for name in [
            "password",
            "encrypted_password",
            "passwordHash",
            "refreshToken",
            "API_KEY",
            "otp_backup_codes",
            "tokens",
        ] {
            assert!(names_a_secret(name), "{name}");
        }
        for name in
            ["key", "secretary", "tokenizer", "basalt", "footprint", "token_id", "tokenType", "passport", ""]
        {
            assert!(!names_a_secret(name), "{name}");
        }
    }
}
