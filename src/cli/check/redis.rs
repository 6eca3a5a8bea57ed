//! What `check` asks of Redis.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Outcome::{Failed, Passed, Warned};
use super::report::{HOSTED, Report};
use crate::admin::store::Store;
use crate::admin::{self, prerequisites};
use crate::cli::wants::Wants;
use crate::config::Config;
use crate::daemon::context::REDIS_TIMEOUT;
use crate::daemon::other_database::OtherDatabase;
use crate::error::Result;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::redis::connect::{Node, Redis};
use crate::redis::script::Script;

static PERMISSIONS: Script = Script::new(include_str!("permissions.lua"));

const COMMANDS: [&str; 13] = [
    "GET KEY",
    "MGET KEY",
    "SET KEY value",
    "DEL KEY",
    "UNLINK KEY",
    "PTTL KEY",
    "HGET KEY field",
    "HGETALL KEY",
    "HSET KEY field value",
    "HDEL KEY field",
    "SCAN 0",
    "TIME",
    "SCRIPT LOAD script",
];

/// Without these, any change to a table outdates all of its lists and queries.
const CHANGE_SET_COMMANDS: [&str; 7] = [
    "ZADD KEY 1 member",
    "ZCARD KEY",
    "ZMSCORE KEY member",
    "ZRANGE KEY 0 0",
    "ZREMRANGEBYSCORE KEY 0 0",
    "ZSCORE KEY member",
    "PEXPIRE KEY 1",
];

/// An error is one that stops all further checks.
pub(super) async fn check(config: &Config, report: &mut Report) -> Result<()> {
    let redis = Redis::connect(&config.redis, REDIS_TIMEOUT).await?;
    let redis = match redis.detect_sharding(&config.settings.prefix).await {
        // The look at the ACL below says more about that.
        Err(error) if error.has_code("NOPERM") => redis,
        detected => detected?,
    };
    let kind = if redis.speaks_cluster() {
        format!("a Cluster of {} primaries", redis.nodes().len())
    } else if redis.is_sharded() {
        "sharded behind one address, so keys will carry hash tags".to_owned()
    } else {
        "a primary".to_owned()
    };
    report.add(Passed, "Redis", format!("{} is {kind}, version 7 or later", config.redis));
    if redis.has_tags() {
        report.require("key templates", prerequisites::no_template_with_tags(config, &redis), "none");
    }
    match refused_commands(config, &redis).await {
        Ok(None) => report.add(Warned, "Redis ACL", "unknown, since scripts here cannot ask about it"),
        Ok(Some(refused)) if refused.is_empty() => {
            report.add(Passed, "Redis ACL", "allows every command and key that walcache uses")
        }
        Ok(Some(refused)) if refused.iter().all(|command| is_for_change_sets(command)) => {
            let rules: Vec<_> =
                refused.iter().filter_map(|command| command.split(' ').next()).map(rule).collect();
            let effect =
                "refuses sorted sets, so any change to a table outdates all of its lists and queries";
            report.add(
                Warned,
                "Redis ACL",
                format!("{effect}:\nACL SETUSER name {}\n{HOSTED}", rules.join(" ")),
            );
        }
        Ok(Some(refused)) => {
            let mut rules: BTreeSet<_> =
                refused.iter().filter_map(|command| command.split(' ').next()).map(rule).collect();
            rules.extend(sample_keys(config).iter().map(|head| format!("~{head}*")));
            let (refused, rules) = (Vec::from_iter(refused).join(", "), Vec::from_iter(rules).join(" "));
            report.add(
                Failed,
                "Redis ACL",
                format!("refuses {refused}:\nACL SETUSER name {rules}\n{HOSTED}"),
            );
        }
        Err(error) => report.add(Failed, "Redis ACL", error),
    }
    other_database(config, &redis, report).await;
    let wants = Wants::try_channel(config, &config.settings, &redis).await;
    report.add(if matches!(wants, Wants::Refused(_)) { Warned } else { Passed }, "wants", wants);
    for node in redis.nodes() {
        eviction(node, report).await;
    }
    Ok(())
}

/// A server that fails or refuses has been reported already.
async fn other_database(config: &Config, redis: &Redis, report: &mut Report) {
    let Ok(session) = admin::connect(&config.postgres).await else { return };
    let store = Store { session: &session, schema: &config.schema };
    match OtherDatabase::default().require_none(&store, redis, &config.settings).await {
        Ok(()) => report.add(Passed, "keys", "no other database's daemon writes them"),
        Err(error) if error.has_code("NOPERM") => {}
        Err(error) => report.add(Failed, "keys", error),
    }
}

fn is_for_change_sets(command: &str) -> bool {
    CHANGE_SET_COMMANDS.iter().any(|known| known.split(' ').next() == command.split(' ').next())
}

fn rule(command: &str) -> String {
    match command {
        "SCRIPT" => "+script|load".to_owned(),
        "CLUSTER" => "+cluster|info".to_owned(),
        other => format!("+{}", other.to_lowercase()),
    }
}

/// What the keys start with: the prefix, and the fixed start of each template.
fn sample_keys(config: &Config) -> BTreeSet<String> {
    let templates =
        config.tables.iter().filter_map(|table| Some(table.template()?.split('{').next()?.to_owned()));
    templates.chain([format!("{}:", config.settings.prefix)]).collect()
}

/// `None` if the server has no way to tell.
async fn refused_commands(config: &Config, redis: &Redis) -> Result<Option<BTreeSet<String>>> {
    let state = InternalKeys::new(&config.settings.prefix).state();
    let call = |declared: Option<Vec<u8>>| {
        let mut call = PERMISSIONS.call(declared.iter().len(), 0);
        call.arg(declared)
            .arg(&COMMANDS[..])
            .arg(&CHANGE_SET_COMMANDS[..])
            .arg(redis.speaks_cluster().then_some("CLUSTER INFO"));
        call.arg("--").arg(&state);
        for head in sample_keys(config) {
            call.arg(format!("{head}1"));
        }
        call
    };
    let buckets = Bucket::all(redis.has_tags()).into_iter();
    let one_for_each_node: BTreeMap<_, _> =
        buckets.map(|bucket| (redis.node_index(bucket.slot()), bucket)).collect();
    let mut refused = BTreeSet::new();
    for bucket in one_for_each_node.into_values() {
        // ElastiCache Serverless runs no script that declares no key.
        let node = redis.node(bucket);
        let answer: Option<Vec<String>> =
            match PERMISSIONS.run(node, &call(Some(bucket.tagged(&*state)))).await {
                // The ACL may be refusing that very key.
                Err(error) if error.has_code("NOPERM") => {
                    PERMISSIONS.run(node, &call(None)).await.or(Err(error))?
                }
                answer => answer?,
            };
        let Some(commands) = answer else { return Ok(None) };
        refused.extend(commands);
    }
    Ok(Some(refused))
}

/// Every policy is safe. They differ in what a full Redis costs.
async fn eviction(node: &Node, report: &mut Report) {
    let subject = format!("eviction policy of {}", node.address());
    let Ok(info) = node.query::<redis::InfoDict>(redis::cmd("INFO").arg("memory")).await else {
        return report.add(
            Warned,
            &subject,
            "unknown, since this user may not run INFO; volatile-lru suits walcache best",
        );
    };
    let fix = format!("CONFIG SET maxmemory-policy volatile-lru\n{HOSTED}");
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    match policy.as_str() {
        _ if info.get::<u64>("maxmemory") == Some(0) => {
            let fix = format!("CONFIG SET maxmemory 1gb\n{fix}");
            report.add(
                Warned,
                &subject,
                format!("there is no maxmemory, so only the TTL limits Redis's growth; for example:\n{fix}"),
            );
        }
        "noeviction" => {
            report.add(Warned, &subject, format!("noeviction, so a full Redis caches no more rows:\n{fix}"))
        }
        "allkeys-random" | "volatile-random" | "volatile-ttl" => {
            report.add(
                Warned,
                &subject,
                format!("{policy} also evicts walcache's own keys, which costs hit rate:\n{fix}"),
            );
        }
        "" => report.add(
            Warned,
            &subject,
            "unknown, since INFO does not give it; volatile-lru suits walcache best",
        ),
        _ => report.add(Passed, &subject, &policy),
    }
}
