//! A table's primary keys in order, a short statement at a time.

use tokio_postgres::types::{ToSql, Type};

use crate::error::{Error, Kind, Result};
use crate::postgres::param::Text;
use crate::postgres::source::Source;
use crate::protocol::key::Parts;

#[derive(Clone, Default)]
pub(crate) struct Pages {
    after: Option<Parts>,
}

impl Pages {
    /// `None` at the end.
    pub async fn next(&mut self, source: &Source, size: usize) -> Result<Option<Vec<Parts>>> {
        let table_sql = source.table_sql().await?;
        let sql = if self.after.is_some() { &table_sql.pages.next } else { &table_sql.pages.first };
        let size = size as i64;
        let after: Vec<_> = self.after.iter().flatten().map(Text).collect();
        let mut params: Vec<(&(dyn ToSql + Sync), Type)> = vec![(&size, Type::INT8)];
        params.extend(after.iter().map(|part| part as _).zip(table_sql.pages.after.iter().cloned()));
        let rows = source
            .retry_while_locked(|| source.database.pool.query(sql, &params, &table_sql.pages.path))
            .await
            .map_err(explain_key_error)?;
        let Some(page) = rows.first() else { return Ok(None) };
        let (mut keys, mut last) = (Vec::new(), Parts::new());
        for column in 0..table_sql.pages.after.len() {
            let Some(parts) = page.try_get::<_, Option<Vec<String>>>(2 * column)? else { return Ok(None) };
            keys.resize_with(parts.len(), Parts::new);
            keys.iter_mut().zip(parts).for_each(|(key, part)| key.push(part));
            last.push(page.try_get(2 * column + 1)?);
        }
        self.after = Some(last);
        Ok(Some(keys))
    }
}

/// If the key's type changes between two pages, Postgres refuses the last key and quotes it. An error of
/// [`Kind::Key`] is logged without its message.
fn explain_key_error(error: Error) -> Error {
    if error.is_in_class("22") { Error { kind: Kind::Key, ..error } } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_key_is_not_logged_and_any_other_cause_is() {
        let explained = |code, message| explain_key_error(Error::postgres(message).with_code(code));
        let refused = explained("22P02", r#"invalid input syntax for type integer: "one@example.com""#);
        assert_eq!(refused.loggable(), "a key no longer fits its column");
        assert_eq!(explained("42501", "permission denied").loggable(), "permission denied");
    }
}
