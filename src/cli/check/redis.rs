//! What `check` asks of Redis.

use std::collections::BTreeSet;

use super::Report;
use super::Verdict::{Failed, Passed, Warned};
use crate::admin::prerequisites;
use crate::config::Config;
use crate::daemon::context::REDIS_TIMEOUT;
use crate::fault::Result;
use crate::key::Bookkeeping;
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

/// An error is one that stops all further checks.
pub(super) async fn check(config: &Config, report: &mut Report) -> Result<()> {
    let redis = Redis::connect(&config.redis, REDIS_TIMEOUT).await?;
    let kind = if redis.is_cluster() {
        format!("a Cluster of {} primaries", redis.nodes().len())
    } else {
        "a primary".to_owned()
    };
    report.add(Passed, "Redis", format!("{} is {kind}, version 7 or later", config.redis));
    if redis.is_cluster() {
        report.require("key templates", prerequisites::no_template_on_cluster(config, &redis), "none");
    }
    match refused_commands(config, &redis).await {
        Ok(refused) if refused.is_empty() => {
            report.add(Passed, "Redis ACL", "allows every command and key that walcache uses")
        }
        Ok(refused) => {
            let mut rules: BTreeSet<_> =
                refused.iter().filter_map(|command| command.split(' ').next()).map(rule).collect();
            rules.extend(sample_keys(config).iter().map(|head| format!("~{head}*")));
            let (refused, rules) = (Vec::from_iter(refused).join(", "), Vec::from_iter(rules).join(" "));
            report.add(Failed, "Redis ACL", format!("refuses {refused}:\nACL SETUSER name {rules}"));
        }
        Err(fault) => report.add(Failed, "Redis ACL", fault),
    }
    for node in redis.nodes() {
        eviction(node, report).await;
    }
    Ok(())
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

async fn refused_commands(config: &Config, redis: &Redis) -> Result<BTreeSet<String>> {
    let mut call = PERMISSIONS.call(0, 0);
    call.arg(&COMMANDS[..]).arg(redis.is_cluster().then_some("CLUSTER INFO")).arg("--");
    call.arg(Bookkeeping::new(&config.settings.prefix).state());
    for head in sample_keys(config) {
        call.arg(format!("{head}1"));
    }
    let mut refused = BTreeSet::new();
    for node in redis.nodes() {
        refused.extend(PERMISSIONS.run::<Vec<String>>(node, &call).await?);
    }
    Ok(refused)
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
    let fix = "CONFIG SET maxmemory-policy volatile-lru";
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
                format!("{policy} also evicts walcache's bookkeeping, which costs hit rate:\n{fix}"),
            );
        }
        _ => report.add(Passed, &subject, &policy),
    }
}
