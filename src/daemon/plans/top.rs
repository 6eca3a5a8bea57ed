//! The summary that `walcache top` prints. The leader keeps it in Redis, so that the command needs no way to the daemon.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::registry::{LIFETIME, Record};
use super::set_at_home;
use crate::admin::store::json;
use crate::daemon::context::Context;
use crate::daemon::stream::change_set::start_member;
use crate::error::Result;
use crate::lock;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::protocol::manifest::Manifest;
use crate::protocol::plan::Refusal;
use crate::protocol::want::Counts;
use crate::redis::connect::Redis;

const MOST_STATEMENTS: usize = 100;
const LONGEST_TEXT: usize = 2000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Top {
    /// Those that have cost Postgres the most.
    pub statements: Vec<Statement>,
    /// The best first.
    pub to_configure: Vec<MissingTables>,
    pub change_sets: Vec<ChangeSet>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Statement {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

/// The reads that could be cached if all of these tables were configured.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MissingTables {
    pub tables: Vec<String>,
    pub reads: u64,
    pub postgres_ms: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeSet {
    pub table: String,
    pub columns: Vec<String>,
    pub marks: u64,
    pub span_bytes: u64,
}

pub(super) async fn publish(context: &Context, redis: &Redis, manifest: &Manifest) -> Result<()> {
    let keys = InternalKeys::new(&manifest.settings.prefix);
    let mut top = summarize(lock(&context.plans.registry).records().collect());
    top.change_sets = change_sets(context, redis, manifest, &keys).await?;
    set_at_home(redis, &keys.top(), &json(&top), LIFETIME).await.map(drop)
}

fn summarize(mut records: Vec<&Record>) -> Top {
    records.retain(|record| record.reads() > 0);
    records.sort_by(|a, b| {
        b.counts.postgres_ms.total_cmp(&a.counts.postgres_ms).then(b.reads().cmp(&a.reads()))
    });
    let mut missing = BTreeMap::<_, MissingTables>::new();
    for record in records.iter().filter(|record| !record.plan.unmanaged.is_empty()) {
        let mut tables = record.plan.unmanaged.clone();
        tables.sort();
        let total =
            missing.entry(tables.clone()).or_insert(MissingTables { tables, ..MissingTables::default() });
        total.reads = total.reads.saturating_add(record.reads());
        total.postgres_ms += record.counts.postgres_ms;
    }
    let mut to_configure: Vec<_> = missing.into_values().collect();
    to_configure.sort_by(|a, b| b.postgres_ms.total_cmp(&a.postgres_ms));
    to_configure.truncate(MOST_STATEMENTS);
    let statements = records.iter().take(MOST_STATEMENTS).map(|record| {
        let mut counts = record.counts.clone();
        counts.of.statement.truncate(counts.of.statement.floor_char_boundary(LONGEST_TEXT));
        Statement { counts, refusal: record.plan.refusal.clone() }
    });
    Top { statements: statements.collect(), to_configure, change_sets: Vec::new() }
}

/// Measures the change set of each table that has tracked columns, for the metrics too.
async fn change_sets(
    context: &Context,
    redis: &Redis,
    manifest: &Manifest,
    keys: &InternalKeys,
) -> Result<Vec<ChangeSet>> {
    let (tracked, home) = (context.tracked.borrow().clone(), Bucket::home(redis.has_tags()));
    let (mut sets, mut pipeline) = (Vec::new(), redis::pipe());
    for (table, entry) in &manifest.tables {
        let columns: Vec<_> = tracked.of(table, &entry.definition.options).into_iter().collect();
        let Some(column) = columns.first() else { continue };
        let key = home.tagged(keys.change_set(table));
        pipeline.cmd("ZCARD").arg(&key).cmd("ZSCORE").arg(&key).arg(start_member(column));
        pipeline.cmd("ZRANGE").arg(&key).arg(-1).arg(-1).arg("WITHSCORES");
        sets.push(ChangeSet { table: table.clone(), columns, marks: 0, span_bytes: 0 });
    }
    // A user that may not read sorted sets has none to measure.
    let answers: Vec<redis::Value> = redis.node(home).pipeline(&pipeline).await.unwrap_or_default();
    for (set, answer) in sets.iter_mut().zip(answers.chunks(3)) {
        let answer = redis::from_redis_value::<(u64, Option<f64>, Vec<(String, f64)>)>(redis::Value::Array(
            answer.into(),
        ));
        if let Ok((marks, Some(from), newest)) = answer {
            (set.marks, set.span_bytes) = (marks, newest.first().map_or(0, |(_, to)| (to - from) as u64));
        }
    }
    let meters = &context.metrics.statements;
    let gauges = [&meters.tracked_columns, &meters.change_set_marks, &meters.change_set_span];
    gauges.iter().for_each(|gauge| gauge.reset());
    for set in &sets {
        for (gauge, value) in gauges.iter().zip([set.columns.len() as u64, set.marks, set.span_bytes]) {
            gauge.with_label_values(&[&set.table]).set(value as i64);
        }
    }
    Ok(sets)
}
