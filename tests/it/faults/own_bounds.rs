//! A table with a bound of its own is probed and renewed apart from the others.

use std::time::Duration;

use super::scene::*;
use crate::support::*;

/// So many that a look at them all is slow, and therefore rare.
const OTHERS: usize = 400;

#[tokio::test]
async fn its_bound_holds_while_the_others_are_left_alone() {
    let rig = Rig::new().await;
    let others = Vec::from_iter((0..OTHERS).map(|number| format!("other{number}")));
    rig.pg
        .sql(&String::from_iter(
            others.iter().map(|name| format!("create table {name} (like t including all);")),
        ))
        .await;
    let config = Config::from(others).table("t", "max_staleness = '1s'").set("max_staleness", "10m");
    let (scene, _daemon) = Scene::on(rig, config).await;

    let (mut own, mut general) = (Vec::new(), Vec::new());
    while own.len() < 15 {
        scene.settle().await;
        own.extend(scene.raw("~fresh:t").await);
        general.extend(scene.raw("~fresh:other0").await);
        own.dedup();
        general.dedup();
    }
    assert!(general.len() < 8, "the others were renewed {} times", general.len());

    // Neither sends anything through the stream.
    let catalog_epoch =
        || async { scene.raw("~fresh:t").await.map(|it| it.rsplit(' ').next().map(str::to_owned)) };
    scene.pg.sql("alter table t add extra int default 1").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(scene.read("t", 1).await.1["extra"], 1);
    scene.until_served("t").await;
    let before = until_some("it has a fresh key", catalog_epoch).await;
    scene.pg.sql("create function f() returns int return 1").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_ne!(catalog_epoch().await, Some(before));
}
