//! Finds a server's URL among the flags, the environment and the file.

use std::path::PathBuf;

use super::file::{DEFAULT_FILE, read};
use crate::error::{Error, Result};

/// A URL, or the file that holds it.
type UrlSource = (Option<String>, Option<PathBuf>);

/// Gives the URL, and the file that it was read from.
pub(super) fn url(
    setting: &str,
    last_resort: &str,
    flags: UrlSource,
    file: UrlSource,
) -> Result<(String, Option<PathBuf>)> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let own = format!("WALCACHE_{}", setting.to_uppercase());
    let environment = (variable(&own), variable(&format!("{own}_FILE")).map(PathBuf::from));
    for source in [flags, environment, file, (variable(last_resort), None)] {
        match source {
            (Some(_), Some(_)) => {
                return Err(Error::usage(format!(
                    "{setting} is given both as a URL and as a file: keep one"
                )));
            }
            (Some(url), None) => return Ok((url.trim().to_owned(), None)),
            (None, Some(path)) => return Ok((read(&path)?.trim().to_owned(), Some(path))),
            (None, None) => {}
        }
    }
    Err(Error::usage(format!(
        "no URL for {setting}: give --{setting} URL, set {own} or {last_resort}, or put `{setting} = \"URL\"` in {DEFAULT_FILE}"
    )))
}
