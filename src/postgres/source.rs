//! Reads one table's rows from Postgres, and follows its schema and manifest entry as they change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::plan::Plan;
use super::pool::Pool;
use crate::cached_table::CachedTable;
use crate::fault::{Fault, Kind, Result};
use crate::key::Parts;

/// A plan this young is not blamed for an error, so that bad keys cannot keep the catalog busy.
const YOUNG: Duration = Duration::from_millis(250);
const MOST_PLANS: usize = 6;

pub(crate) struct Database {
    pub pool: Pool,
    /// Where the manifest is, or `None` to read every table as it stands.
    pub schema: Option<String>,
}

pub(crate) struct Source {
    pub database: Arc<Database>,
    typed: String,
    /// Known before any plan, so that hits need no query.
    pub cached_table: ArcSwapOption<CachedTable>,
    plan: ArcSwapOption<Plan>,
    /// Held while a plan is built. It keeps the last failure, for those who queued behind it.
    building: Mutex<Option<(Instant, Fault)>>,
    warned: AtomicBool,
    pub queries: AtomicU64,
}

/// The answer to one query, in the order asked.
pub(crate) struct Selection {
    pub plan: Arc<Plan>,
    /// Every commit that finished before this is reflected.
    pub asked_at: Instant,
    pub marker: Option<String>,
    pub rows: Vec<Selected>,
}

#[derive(Clone, Default)]
pub(crate) struct Selected {
    pub json: Option<Vec<u8>>,
    /// The primary key as the stream would spell it.
    pub key: Parts,
    /// The table or partition that holds the row.
    pub relation: Option<u32>,
}

impl Source {
    pub fn new(database: Arc<Database>, typed: &str, cached_table: Option<Arc<CachedTable>>) -> Self {
        Self {
            database,
            typed: typed.to_owned(),
            cached_table: ArcSwapOption::new(cached_table),
            plan: ArcSwapOption::empty(),
            building: Mutex::default(),
            warned: AtomicBool::new(false),
            queries: AtomicU64::new(0),
        }
    }

    pub async fn plan(&self) -> Result<Arc<Plan>> {
        match self.plan.load_full() {
            Some(plan) => Ok(plan),
            None => self.plan_since(None).await,
        }
    }

    /// A plan that is at most a moment old.
    pub async fn refresh(&self) -> Result<Arc<Plan>> {
        self.plan_since(Instant::now().checked_sub(YOUNG)).await
    }

    /// A plan built after `moment`. Callers who want one together share it.
    async fn plan_since(&self, moment: Option<Instant>) -> Result<Arc<Plan>> {
        let queued_at = Instant::now();
        let mut failure = self.building.lock().await;
        if let Some(plan) = self.plan.load_full().filter(|plan| Some(plan.built) > moment) {
            return Ok(plan);
        }
        if let Some((_, fault)) = failure.as_ref().filter(|(failed_at, _)| *failed_at > queued_at) {
            return Err(fault.clone());
        }
        let schema = self.database.schema.as_deref();
        let built = Plan::build(&self.database.pool, schema, &self.typed).await;
        let plan = Arc::new(built.inspect_err(|fault| *failure = Some((Instant::now(), fault.clone())))?);
        if plan.cached_table.is_none() && schema.is_some() && !self.warned.swap(true, Relaxed) {
            tracing::warn!(table = %plan.table, "not in walcache's manifest, so it is read from Postgres with all its columns");
        }
        self.cached_table.store(plan.cached_table.clone());
        self.plan.store(Some(plan.clone()));
        Ok(plan)
    }

    /// Reads rows by primary key or by a lookup, planning again for as long as the answer shows the
    /// plan to be out of date. `keys` must not be empty.
    pub async fn select(&self, lookup: Option<&str>, keys: &[&Parts]) -> Result<Selection> {
        let began = Instant::now();
        let mut plan = self.plan().await?;
        for _ in 0..MOST_PLANS {
            match self.select_with(&plan, lookup, keys).await {
                Ok(Some(selection)) => return Ok(selection),
                Err(fault) if !may_be_outdated(&plan, began, &fault) => return Err(fault),
                _ => plan = self.plan_since(Some(plan.built)).await?,
            }
        }
        Err(Fault::postgres(format!("{} kept changing while it was read: try again", self.typed)))
    }

    /// `None` if the plan is out of date, in which case no row may be passed on.
    async fn select_with(
        &self,
        plan: &Arc<Plan>,
        lookup: Option<&str>,
        keys: &[&Parts],
    ) -> Result<Option<Selection>> {
        let select = plan.select(lookup)?;
        if let Some(key) = keys.iter().find(|key| key.len() != select.terms.len()) {
            let wanted = select.terms.join(", ");
            return Err(Fault::new(
                Kind::Key,
                format!("{key:?} is not a key of {}: give ({wanted})", plan.table),
            ));
        }
        let columns: Vec<Vec<&str>> = (0..select.terms.len())
            .map(|position| keys.iter().map(|key| key[position].as_str()).collect())
            .collect();
        let params: Vec<_> =
            columns.iter().map(|column| (column as &(dyn ToSql + Sync), Type::TEXT_ARRAY)).collect();
        let asked_at = Instant::now();
        let rows = self.database.pool.query(&select.sql, &params, &[]).await;
        if !rows.as_ref().is_err_and(|fault| fault.kind == Kind::Overloaded) {
            self.queries.fetch_add(1, Relaxed);
        }
        let rows = rows.map_err(|fault| blame_key(fault, plan, keys))?;
        read_answer(plan, asked_at, &rows)
    }
}

/// Whether a newer plan might not have met this fault.
fn may_be_outdated(plan: &Plan, read_began: Instant, fault: &Fault) -> bool {
    if fault.has_code("42501") || fault.kind == Kind::Key {
        plan.built + YOUNG < read_began
    } else {
        // A missing table, column, operator or lookup.
        (fault.is_in_class("42") || fault.kind == Kind::Table) && plan.built < read_began
    }
}

fn read_answer(plan: &Arc<Plan>, asked_at: Instant, answer: &[Row]) -> Result<Option<Selection>> {
    let mut selection = Selection {
        plan: plan.clone(),
        asked_at,
        marker: None,
        rows: vec![Selected::default(); answer.len()],
    };
    let planned = plan.cached_table.as_ref().map(|cached_table| cached_table.entry.revision.as_str());
    for row in answer {
        if let Some([marker, revision, layout]) = row.try_get::<_, Option<Vec<Option<&str>>>>(4)?.as_deref() {
            if *revision != planned || *layout != Some(&plan.layout) {
                return Ok(None);
            }
            selection.marker = marker.map(str::to_owned);
        }
        let position = usize::try_from(row.try_get::<_, i64>(0)? - 1).ok();
        if let Some(place) = position.and_then(|position| selection.rows.get_mut(position)) {
            let json: Option<String> = row.try_get(1)?;
            *place = Selected {
                json: json.map(String::into_bytes),
                key: row.try_get(2)?,
                relation: row.try_get(3)?,
            };
        }
    }
    Ok(Some(selection))
}

/// Class 22 is a value that its type cannot hold.
fn blame_key(mut fault: Fault, plan: &Plan, keys: &[&Parts]) -> Fault {
    if !fault.is_in_class("22") {
        return fault;
    }
    let quoted = |key: &&&Parts| key.iter().any(|part| fault.message.contains(&format!("\"{part}\"")));
    let culprit =
        keys.iter().find(quoted).or(keys.iter().find(|key| key.iter().any(|part| part.contains('\0'))));
    let shown = match (culprit, keys) {
        (Some(key), _) | (None, [key]) => format!("{key:?}"),
        _ => format!("one of {} keys", keys.len()),
    };
    fault.kind = Kind::Key;
    fault.reword(|cause| format!("{shown} cannot be a key of {}: {cause}", plan.table))
}
