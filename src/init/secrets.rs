//! Guesses which columns hold secrets, from their names, their types and their table's name.
//!
//! In most tables a column is shown unless its name gives it away. In a table of credentials it is the other
//! way round, since the secret there goes by any name: `key`, `code`, `data`.

const WORDS: [&str; 25] = [
    "credential",
    "cvc",
    "cvv",
    "digest",
    "dsn",
    "encrypted",
    "hashed",
    "hmac",
    "jwt",
    "otp",
    "pass",
    "passcode",
    "passphrase",
    "passwd",
    "pin",
    "pw",
    "pwd",
    "pwhash",
    "passhash",
    "salt",
    "secret",
    "sess",
    "ssn",
    "token",
    "totp",
];
/// Found with or without a separator inside.
const COMPOUNDS: [&str; 25] = [
    "password",
    "accesskey",
    "activationcode",
    "activationkey",
    "apikey",
    "authcode",
    "authkey",
    "backupcode",
    "cardnumber",
    "confirmationcode",
    "connectionstring",
    "encryptionkey",
    "invitecode",
    "keyhash",
    "privatekey",
    "recoverycode",
    "resetcode",
    "resetkey",
    "securityanswer",
    "securitystamp",
    "sessiondata",
    "sessionkey",
    "signingkey",
    "twofactor",
    "verificationcode",
];
/// A last word that makes it a fact about a secret, as in `token_id`.
const ABOUT: [&str; 4] = ["id", "kind", "name", "type"];
/// The last word of a secret that can be stored as a number, unlike `token_count`.
const NUMBERS: [&str; 8] = ["code", "cvc", "cvv", "number", "otp", "passcode", "pin", "ssn"];

/// Beside [`WORDS`] and [`COMPOUNDS`], the marks of a table of credentials.
const TABLE_WORDS: [&str; 10] = [
    "authenticator",
    "cache",
    "identities",
    "invitation",
    "invite",
    "key",
    "mfa",
    "oauth",
    "session",
    "verification",
];
const TABLE_COMPOUNDS: [&str; 6] =
    ["authtoken", "emailconfirmation", "magiclink", "socialaccount", "socialauth", "webhook"];
/// Beside [`ABOUT`], the last words of what even such a table may show.
const HARMLESS: [&str; 8] =
    ["description", "email", "label", "provider", "scope", "status", "title", "username"];

/// Tables, and the last words of their columns, that hold a secret under an ordinary name. An audit trail copies
/// other tables' rows, and a job's arguments carry the link that it is to mail.
const BY_TABLE: [(&[&str], &[&str]); 3] = [
    (&["account", "user"], &["hash"]),
    (&["audit", "history", "version"], &["change", "data", "object", "value"]),
    (
        &["job", "queue", "task", "taskresult"],
        &["arg", "argument", "data", "handler", "kwarg", "payload", "result"],
    ),
];

/// What a column's type can hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// A truth value, a date or a time.
    Plain,
    Number,
    /// Text, bytes, JSON and all else.
    Any,
}

pub(super) fn is_secret(table: &str, column: &str, content: Content, is_whole_key: bool) -> bool {
    let of_credentials = names_a_table_of_credentials(table);
    let words = words(column);
    let ends_in = |listed: &[&str]| words.last().is_some_and(|last| is_among(last, listed));
    match content {
        Content::Plain => false,
        Content::Number => ends_in(&NUMBERS) && (of_credentials || names_a_secret(column)),
        // Knowing such a table's key may be enough to act as someone.
        Content::Any if of_credentials => {
            is_whole_key || words == ["session", "id"] || !(ends_in(&ABOUT) || ends_in(&HARMLESS))
        }
        Content::Any => {
            names_a_secret(column)
                || BY_TABLE.iter().any(|(tables, columns)| ends_in(columns) && mentions(table, tables, &[]))
        }
    }
}

pub(super) fn names_a_table_of_credentials(name: &str) -> bool {
    mentions(name, &WORDS, &COMPOUNDS) || mentions(name, &TABLE_WORDS, &TABLE_COMPOUNDS)
}

fn names_a_secret(name: &str) -> bool {
    mentions(name, &WORDS, &COMPOUNDS) && !words(name).last().is_some_and(|last| is_among(last, &ABOUT))
}

fn mentions(name: &str, whole: &[&str], compounds: &[&str]) -> bool {
    let words = words(name);
    let joined = words.concat();
    words.iter().any(|word| is_among(word, whole))
        || compounds.iter().any(|compound| joined.contains(compound))
}

fn is_among(word: &str, listed: &[&str]) -> bool {
    listed.contains(&word) || word.strip_suffix('s').is_some_and(|singular| listed.contains(&singular))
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

    fn judged(content: Content, names: &str) -> Vec<bool> {
        let names = names.split_whitespace().map(|name| name.split_once('.').unwrap());
        names.map(|(table, column)| is_secret(table, column, content, false)).collect()
    }

    #[test]
    fn whole_words_count_in_any_style() {
        let secrets =
            "t.password t.encrypted_password t.passwordHash t.refreshToken t.API_KEY t.otp_backup_codes
            t.tokens t.pw_hash t.remember_digest t.SecurityStamp";
        assert_eq!(judged(Content::Any, secrets), [true; 10]);
        let others =
            "t.key t.code t.secretary t.tokenizer t.basalt t.footprint t.token_id t.tokenType t.passport t.";
        assert_eq!(judged(Content::Any, others), [false; 10]);
    }

    #[test]
    fn a_table_of_credentials_shows_only_what_is_known_to_be_harmless() {
        let secrets = "api_keys.key otp_totp_totpdevice.key password_resets.code session.sess sessions.payload
            social_auth_usersocialauth.extra_data socialaccount_socialaccount.extra_data oauth2_provider_grant.code
            account_emailconfirmation.key mfa_authenticator.data";
        assert_eq!(judged(Content::Any, secrets), [true; 10]);
        assert_eq!(judged(Content::Any, "api_keys.name sessions.user_id password_resets.email"), [false; 3]);
        assert!(
            is_secret("sessions", "id", Content::Any, true) && !is_secret("orders", "id", Content::Any, true)
        );
    }

    #[test]
    fn sessions_audit_trails_jobs_and_caches_keep_their_contents() {
        let secrets = "sessions.session_id versions.object versions.object_changes audits.audited_changes
            delayed_jobs.handler solid_queue_jobs.arguments django_celery_results_taskresult.task_kwargs
            django_cache.value solid_cache_entries.key User.hash User.hashedRt User.twoFactorCode User.resetKey
            User.inviteCode";
        assert_eq!(judged(Content::Any, secrets), [true; 14]);
        assert_eq!(
            judged(Content::Any, "versions.name jobs.title commits.hash messages.session_id"),
            [false; 4]
        );
    }

    #[test]
    fn few_numbers_and_no_times_are_secrets() {
        assert_eq!(judged(Content::Number, "password_resets.code cards.pin cards.card_number"), [true; 3]);
        assert_eq!(
            judged(Content::Number, "t.token_count t.status_code t.number sessions.user_id"),
            [false; 4]
        );
        assert_eq!(judged(Content::Plain, "users.password_changed_at sessions.expires"), [false; 2]);
    }
}
