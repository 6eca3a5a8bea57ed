//! Reads through the Rust library.

use serde_json::Value;
use walcache::{Builder, Cache, Error, Token};

use crate::chaos::subject::{Subject, shelf_window};
use crate::support::PATIENCE;

pub struct Library {
    pub cache: Cache,
    pub is_exact: bool,
}

pub struct Hits {
    pub rows: u64,
    pub lists: u64,
    pub queries: u64,
    /// Counted among the others too.
    pub local: u64,
}

impl Hits {
    pub fn all(&self) -> u64 {
        self.rows + self.lists + self.queries
    }
}

/// A busy machine or a locked table must not look like an outage.
pub fn patient() -> Builder {
    Cache::builder().queue_timeout(PATIENCE).query_timeout(PATIENCE)
}

/// No fault excuses any other error.
pub fn postgres_failure(error: Error) -> String {
    assert!(matches!(error, Error::Postgres { .. }), "{error:?}");
    error.to_string()
}

impl Library {
    pub async fn ask(&self, subjects: &[Subject], token: Option<&str>) -> Result<Vec<Option<Value>>, Error> {
        let token: Option<Token> = token.map(str::parse).transpose()?;
        if let Some((sql, value)) = subjects[0].statement() {
            let query = self.cache.query::<Value>(&sql, (value,)).after(token);
            return Ok(vec![Some(if self.is_exact { query.exact() } else { query }.await?.into())]);
        }
        let table = self.cache.table::<Value>(subjects[0].parts().1)?.after(token);
        let table = if self.is_exact { table.exact() } else { table };
        let rows = match subjects {
            [Subject::Id(_, id)] => return Ok(vec![table.get(id).await?]),
            [Subject::Email(_, email)] => return Ok(vec![table.get_by("email", email).await?]),
            [Subject::Team(_, team)] => table.list().eq("team", team).await?,
            [Subject::Shelf(_, shelf)] => {
                let (limit, offset) = shelf_window(*shelf);
                table
                    .list()
                    .eq("shelf", shelf)
                    .desc("stamp")
                    .limit(limit as u64)
                    .offset(offset as u64)
                    .await?
            }
            _ => {
                return table
                    .get_many(Vec::from_iter(subjects.iter().filter_map(|id| id.parts().2.as_i64())))
                    .await;
            }
        };
        Ok(vec![Some(rows.into())])
    }

    pub fn hits(&self) -> Hits {
        let stats = self.cache.stats();
        let all = stats.tables.values().chain(stats.lists.values()).chain([&stats.queries]);
        Hits {
            rows: stats.tables.values().map(|table| table.hits).sum(),
            lists: stats.lists.values().map(|table| table.hits).sum(),
            queries: stats.queries.hits,
            local: all.map(|one| one.local_hits).sum(),
        }
    }
}
