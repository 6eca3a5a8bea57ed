//! [`Cache::stats`] in Prometheus's terms.

use std::collections::{BTreeMap, HashMap};

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::cache::Cache;
use super::route::Route;
use super::stats::{Latency, TableStats};

/// Rows, lists and queries each have all of [`FAMILIES`], under these names and with these reasons and those before.
const KINDS: [(&str, &str, Route); 3] = [
    ("walcache_reader", "Keys", Route::Restricted),
    ("walcache_reader_list", "Lists", Route::Session),
    ("walcache_reader_query", "Statements", Route::Session),
];

const FAMILIES: [(&str, &str, MetricType); 7] = [
    ("hits_total", "{} that the cache answered.", MetricType::COUNTER),
    ("local_hits_total", "{} among the hits that were answered in the process.", MetricType::COUNTER),
    ("misses_total", "{} that were not cached.", MetricType::COUNTER),
    ("fallbacks_total", "{} for which the cache could not be used.", MetricType::COUNTER),
    ("queries_total", "Queries sent to Postgres.", MetricType::COUNTER),
    ("errors_total", "Calls that failed.", MetricType::COUNTER),
    ("duration_seconds", "How long calls took.", MetricType::HISTOGRAM),
];

impl Cache {
    /// The figures of [`stats`](Self::stats) for your Prometheus registry, labelled by `table`:
    /// `walcache_reader_hits_total`, `_local_hits_total`, `_misses_total`, `_fallbacks_total` (also by `reason`),
    /// `_queries_total`, `_errors_total` and `_duration_seconds`. Lists have the same under
    /// `walcache_reader_list`, and queries under `walcache_reader_query` with no `table`.
    ///
    /// ```
    /// # fn example(cache: walcache::Cache) -> prometheus::Result<()> {
    /// let registry = prometheus::Registry::new();
    /// registry.register(Box::new(cache.collector()))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn collector(&self) -> impl Collector + use<> {
        let describe = |family: MetricFamily| {
            Desc::new(family.name().into(), family.help().into(), Vec::new(), HashMap::new())
        };
        let all = KINDS.into_iter().flat_map(|kind| families(kind, Vec::new()));
        Exporter { cache: self.clone(), descriptions: all.flat_map(describe).collect() }
    }
}

struct Exporter {
    cache: Cache,
    descriptions: Vec<Desc>,
}

impl Collector for Exporter {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let stats = self.cache.stats();
        let by_table =
            |tables: BTreeMap<_, _>| tables.into_iter().map(|(name, stats)| (Some(name), stats)).collect();
        let series = [by_table(stats.tables), by_table(stats.lists), vec![(None, stats.queries)]];
        let all = KINDS.into_iter().zip(series).flat_map(|(kind, series)| families(kind, series));
        all.filter(|family| !family.get_metric().is_empty()).collect()
    }
}

fn families(
    (prefix, subject, last_reason): (&str, &str, Route),
    series: Vec<(Option<String>, TableStats)>,
) -> Vec<MetricFamily> {
    let mut samples: [Vec<Metric>; FAMILIES.len()] = Default::default();
    let [hits, local_hits, misses, fallbacks, queries, errors, durations] = &mut samples;
    for (table, mut stats) in series {
        let table = table.as_deref();
        queries.push(counter(table, None, stats.queries));
        errors.push(counter(table, None, stats.errors));
        durations.push(histogram(table, &stats.latency));
        for (route, &mut count) in stats.by_route().into_iter().take(last_reason as usize + 1) {
            let family = match route {
                Route::Local => &mut *local_hits,
                Route::Hit => &mut *hits,
                Route::Miss => &mut *misses,
                _ => &mut *fallbacks,
            };
            family.push(counter(table, route.fallback_reason(), count));
        }
    }
    let families = FAMILIES.into_iter().zip(samples).map(|((name, help, kind), samples)| {
        let mut family = MetricFamily::default();
        family.set_name(format!("{prefix}_{name}"));
        family.set_help(help.replace("{}", subject));
        family.set_field_type(kind);
        family.set_metric(samples);
        family
    });
    families.collect()
}

fn labelled(table: Option<&str>, reason: Option<&str>) -> Metric {
    let labels = [("reason", reason), ("table", table)].into_iter().filter_map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value?.to_owned());
        Some(pair)
    });
    Metric::from_label(labels.collect())
}

fn counter(table: Option<&str>, reason: Option<&str>, count: u64) -> Metric {
    let mut counter = Counter::default();
    counter.set_value(count as f64);
    let mut metric = labelled(table, reason);
    metric.set_counter(counter);
    metric
}

fn histogram(table: Option<&str>, latency: &Latency) -> Metric {
    let buckets = latency.buckets.iter().map(|(bound, &count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound.as_secs_f64());
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_sample_count(latency.count);
    histogram.set_sample_sum(latency.total.as_secs_f64());
    histogram.set_bucket(buckets.collect());
    let mut metric = labelled(table, None);
    metric.set_histogram(histogram);
    metric
}
