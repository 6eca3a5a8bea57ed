//! Every way to read through the cache, behind one call.

mod library;
mod proxy;
mod script;

use serde_json::Value;

pub use self::library::{Library, patient};
pub use self::proxy::ThroughProxy;
pub use self::script::{Script, install};
use super::subject::Subject;

pub enum Client {
    Library(Library),
    Script(Script),
    Proxy(ThroughProxy),
}

impl Client {
    /// One answer for each subject. Several are rows of one table.
    pub async fn ask(&self, subjects: &[Subject], token: Option<&str>) -> Result<Vec<Option<Value>>, String> {
        match self {
            Self::Library(library) => library.ask(subjects, token).await.map_err(library::postgres_failure),
            Self::Script(script) => script.ask(subjects, token).await,
            Self::Proxy(proxy) => Ok(vec![Some(proxy.ask(&subjects[0]).await?)]),
        }
    }

    pub async fn token(&self) -> Result<String, String> {
        match self {
            Self::Library(library) => {
                Ok(library.cache.token().await.map_err(library::postgres_failure)?.to_string())
            }
            Self::Script(script) => script.token().await,
            Self::Proxy(_) => unreachable!("the proxy takes no tokens"),
        }
    }

    /// By the reader's own count.
    pub async fn hits(&self) -> u64 {
        match self {
            Self::Library(library) => library.hits().all(),
            Self::Script(script) => script.stats()["hits"].as_u64().unwrap_or(0),
            Self::Proxy(through) => through.proxy.hits().await,
        }
    }
}
