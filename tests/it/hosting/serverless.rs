//! ElastiCache Serverless, and the commands that hosted services keep to themselves.

use super::*;

#[tokio::test]
async fn no_script_goes_without_a_key() {
    let mut rig = Rig::new().await;
    let front = FrontEnd::before(&rig.redis, |words| match words[0].as_str() {
        "EVALSHA" if words[2] == "0" => refusal("ERR Lua scripts without any input keys are not supported."),
        _ => words,
    })
    .await;
    rig.redis_url = front.url.clone();
    let _daemon = rig.start(["t"]).await;
    assert_mentions(&rig.cli(&["check"]).await.success(), &["allows every command"]);
    change_is_served(&rig, 1).await;
}

#[tokio::test]
async fn advice_that_a_hosted_service_would_refuse_points_to_the_providers() {
    let rig = Rig::on(Postgres::with(&[("wal_level", "replica")]).await, Redis::new().await).await;
    rig.redis.run(&["ACL", "SETUSER", "limited", "on", ">secret", "~*", "&*", "+@all", "-scan"]).await;
    let url = format!("redis://limited:secret@127.0.0.1:{}", rig.redis.port);
    rig.configure(Config::from(["t"]).set("redis", url));
    let report = rig.cli(&["check"]).await.stdout.replace("\n ", " ");
    for command in ["ALTER SYSTEM", "CONFIG SET", "ACL SETUSER"] {
        let findings: Vec<_> = report.lines().filter(|finding| finding.contains(command)).collect();
        assert!(!findings.is_empty(), "{command} is missing from {report}");
        assert!(findings.iter().all(|finding| finding.contains("docs/hosting.md")), "{findings:?}");
    }
}
