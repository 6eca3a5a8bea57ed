//! Where Dragonfly answers differently from Redis.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::front_end::reply;
use super::*;

/// Gives a script Dragonfly's words for a full server, and no `acl_check_cmd`.
const PRELUDE: &str = "local real = redis
local redis = { call = real.call, error_reply = real.error_reply, pcall = function(...)
  local reply = real.pcall(...)
  if type(reply) == 'table' and reply.err and reply.err:find('OOM') then return { err = 'ERR Out of memory' } end
  return reply
end }
";

async fn with_its_scripting() -> (Rig, FrontEnd) {
    let (mut rig, sources) = (Rig::new().await, Mutex::new(HashMap::new()));
    let front = FrontEnd::before(&rig.redis, move |mut words| {
        let mut sources = sources.lock().unwrap();
        if words[0] == "SCRIPT" {
            sources.insert(redis::Script::new(&words[2]).get_hash().to_owned(), words[2].clone());
        } else if let Some(source) = words.get(1).and_then(|digest| sources.get(digest)) {
            (words[0], words[1]) = ("EVAL".into(), format!("{PRELUDE}{source}"));
        }
        words
    })
    .await;
    rig.redis_url = front.url.clone();
    (rig, front)
}

#[tokio::test]
async fn its_words_for_a_full_server_are_understood() {
    let (rig, _front) = with_its_scripting().await;
    let daemon = rig.start(["t"]).await;
    change_is_served(&rig, 1).await;
    rig.redis.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]).await;
    rig.pg.sql("update t set v = 'changed'").await;
    until("the old row is deleted", || async { rig.raw("t:1").await.is_none() }).await;
    until("that is counted", || async {
        daemon.metric("walcache_redis_full_batches_total", &[]).await > 0.0
    })
    .await;
    let read = rig.cli(&["get", "t", "1"]).await;
    assert!(!read.stderr.contains("memory"), "{read:?}");
    assert_mentions(&read.success(), &["changed"]);
}

#[tokio::test]
async fn check_passes_where_a_script_cannot_ask_about_the_acl() {
    let (rig, _front) = with_its_scripting().await;
    rig.configure(["t"]);
    assert_mentions(&rig.cli(&["check"]).await.success(), &["WARNED  Redis ACL: unknown"]);
}

#[tokio::test]
async fn sampling_moves_on_where_invented_cursors_are_refused() {
    for answer in [refusal("ERR invalid cursor"), reply("{ '0', {} }")] {
        let mut rig = Rig::new().await;
        let taken = Arc::new(Mutex::new(HashSet::new()));
        let cursors = taken.clone();
        // Redis's own cursors are below the size of its table, and nearly every invented one is above.
        let front = FrontEnd::before(&rig.redis, move |words| {
            if words[0] == "SCAN" && words[1].parse::<u64>().unwrap() > 1 << 16 {
                return answer.clone();
            } else if words[0] == "SCAN" {
                cursors.lock().unwrap().insert(words[1].clone());
            }
            words
        })
        .await;
        rig.redis_url = front.url.clone();
        let daemon = rig.start(["t"]).await;
        rig.pg.sql("insert into t select i, 'v' from generate_series(1, 2000) i").await;
        rig.settle().await;
        until("the daemon samples beyond the first page", || async { taken.lock().unwrap().len() > 1 }).await;
        rig.cli(&["verify", "t", "--sample", "50"]).await.success();
        assert_eq!(daemon.metric("walcache_errors_total", &[("server", "redis")]).await, 0.0);
    }
}
