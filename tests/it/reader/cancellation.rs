//! The library's futures can move between threads, and be dropped at any point.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::*;

/// Drops the future where it waits for the `waits`-th time. `None` if that cut it short.
async fn cancel_at<T>(waits: i64, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut waited) = (pin!(future), 0);
    let polling = poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => {
            waited += 1;
            if waited < waits { Poll::Pending } else { Poll::Ready(None) }
        }
    });
    in_time("the future ends or waits", polling).await
}

/// Every call of the library, starting with misses on the three rows from `first`.
async fn every_call(cache: Cache, first: i64) -> Result<Vec<Option<Value>>, Error> {
    let t = cache.table::<Value>("t")?;
    let mut rows = vec![t.get(first).await?];
    rows.extend(t.get_many((first..=first + 1).map(|id| id.to_string())).await?);
    rows.push(t.get_by("v", &format!("v{}", first + 2)).await?);
    rows.extend(t.after(cache.token().await?).get_many_by("v", [format!("v{first}")]).await?);
    Ok(rows)
}

fn answers(first: i64) -> Vec<Option<Value>> {
    [0, 0, 1, 2, 0].map(|step| Some(row(first + step, &format!("v{}", first + step)))).into()
}

async fn numbered_rows() -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg
        .sql("create unique index on t (v); insert into t select n, 'v' || n from generate_series(1, 3000) n")
        .await;
    let daemon = rig.start(steady(Config::new().table("t", "lookups = ['v']"))).await;
    (rig, daemon)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handles_and_futures_cross_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<(Cache, Builder, Token, Error, walcache::Stats, Table<std::rc::Rc<u8>>)>();

    let (rig, _daemon) = numbered_rows().await;
    let connecting = tokio::spawn(patient().connect(rig.pg.url.clone(), rig.redis.url.clone()));
    let cache = connecting.await.unwrap().unwrap();
    assert_eq!(tokio::spawn(every_call(cache, 1)).await.unwrap(), Ok(answers(1)));
}

#[tokio::test]
async fn a_call_may_be_dropped_at_any_await() {
    let (rig, _daemon) = numbered_rows().await;
    // With one connection and one turn, losing either would stop every later query.
    let cache = connect_with(patient().pool_size(1), &rig.pg.url, &rig.redis.url).await;
    for waits in 1.. {
        let first = 3 * waits;
        let outcome = cancel_at(waits, every_call(cache.clone(), first)).await;
        assert_eq!(every_call(cache.clone(), first).await, Ok(answers(first)), "after wait {waits}");
        if let Some(outcome) = outcome {
            assert_eq!(outcome, Ok(answers(first)));
            assert!(waits > 5, "the calls were cancelled at too few points");
            break;
        }
    }
    let leases = || rig.redis.keys("walcache:~guard:walcache:t:*");
    assert_eq!(leases().await, [""; 0]);
}

#[tokio::test]
async fn a_first_read_may_be_dropped_while_it_learns_the_table() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'a')").await;
    rig.configure(Config::new());
    rig.cli(&["setup"]).await.success();
    for waits in 1.. {
        let cache = patient().pool_size(1).connect(&rig.pg.url, &rig.redis.url).await.unwrap();
        let t = Rows::of(&cache, "t");
        let finished = cancel_at(waits, t.get(1)).await.is_some();
        assert_eq!(t.get(1).await, row(1, "a"), "after wait {waits}");
        if finished {
            break;
        }
    }
    let clients = "select count(*) from pg_stat_activity where backend_type = 'client backend'";
    until_eq(1, || rig.pg.number(clients)).await;
    until_eq(1, || async { rig.redis.query::<String>(&["CLIENT", "LIST"]).await.lines().count() }).await;
}
