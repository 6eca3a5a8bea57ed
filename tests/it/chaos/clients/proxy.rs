//! Reads through `walcache proxy`, with a plain Postgres driver.

use std::sync::Mutex;

use serde_json::{Map, Value};
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row, SimpleQueryMessage};

use crate::chaos::subject::Subject;
use crate::support::{Rig, Session, Store, WireProxy};

pub struct ThroughProxy {
    pub proxy: WireProxy,
    idle: Mutex<Vec<Session>>,
}

impl ThroughProxy {
    pub async fn start(rig: &Rig<impl Store>, postgres_url: &str) -> Self {
        Self { proxy: rig.proxy(&["--postgres", postgres_url]).await, idle: Mutex::default() }
    }

    /// An even value is a parameter, and an odd one a constant in a simple query.
    pub async fn ask(&self, subject: &Subject) -> Result<Value, String> {
        let (sql, value) = subject.statement().expect("the proxy reads only statements");
        let read = async {
            let open =
                std::iter::from_fn(|| self.idle.lock().unwrap().pop()).find(|session| !session.is_closed());
            let session = match open {
                Some(session) => session,
                None => Session::connect(&self.proxy.url).await?,
            };
            let rows = match value % 2 {
                0 => {
                    session.query_typed(&sql, &[(&value, Type::INT4)]).await?.iter().map(binary_row).collect()
                }
                _ => session
                    .simple_query(&sql.replace("$1", &value.to_string()))
                    .await?
                    .iter()
                    .filter_map(text_row)
                    .collect(),
            };
            self.idle.lock().unwrap().push(session);
            Ok(rows)
        };
        read.await.map_err(|error: Error| format!("{error:?}"))
    }
}

/// Every column is an integer.
fn binary_row(row: &Row) -> Map<String, Value> {
    let number = |at| row.try_get(at).unwrap_or_else(|_| Some(i64::from(row.get::<_, i32>(at))));
    row.columns().iter().enumerate().map(|(at, column)| (column.name().into(), number(at).into())).collect()
}

fn text_row(message: &SimpleQueryMessage) -> Option<Map<String, Value>> {
    let SimpleQueryMessage::Row(row) = message else { return None };
    let number = |at| row.get(at).map(|text| text.parse::<i64>().unwrap());
    Some(
        row.columns()
            .iter()
            .enumerate()
            .map(|(at, column)| (column.name().into(), number(at).into()))
            .collect(),
    )
}
