//! Follows a file that holds a URL, so that a rotated password or a short-lived token needs no restart.

use std::path::Path;

use crate::error::Result;

/// What the file holds now. `None` if the URL from the start must do: the file was a pipe, is gone, or is
/// half written.
pub(crate) fn reread<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
    // Opening a named pipe again would wait for a writer.
    let text = path.is_file().then(|| std::fs::read_to_string(path).ok())??;
    // To libpq's rules an empty string is valid, and means the server on this machine.
    let url = Some(text.trim_start_matches('\u{feff}').trim()).filter(|url| !url.is_empty())?;
    let complain = |error: &_| tracing::warn!("ignoring what is now in {}: {error}", path.display());
    parse(url).inspect_err(complain).ok()
}
