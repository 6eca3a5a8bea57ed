//! `walcache demo` shows the real thing, and leaves no process or file behind however it ends.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::killpg;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::*;

/// A debug build on a busy machine takes many times longer than a user waits.
const WHOLE_TOUR: Duration = Duration::from_secs(180);

/// In a process group of its own, as a terminal would run it, and with a temporary directory of its own.
struct Demo {
    process: std::sync::Mutex<Process>,
    group: Pid,
    temporary: TempDir,
    _log: tempfile::NamedTempFile,
}

impl Demo {
    fn start(arguments: &[&str], prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (temporary, log) = (TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        fs::set_permissions(&temporary, Permissions::from_mode(0o755)).unwrap();
        let mut command = walcache();
        prepare(command.arg("demo").args(arguments).env("TMPDIR", temporary.path()).process_group(0));
        let process = Process::spawn(&mut command, log.path(), Signal::SIGTERM).unwrap();
        Self {
            group: Pid::from_raw(process.id().cast_signed()),
            process: process.into(),
            temporary,
            _log: log,
        }
    }

    fn output(&self) -> String {
        self.process.lock().unwrap().log()
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.temporary).unwrap().count()
    }

    async fn until_printed(&self, phrase: &str) {
        within(WHOLE_TOUR, &format!("the demo prints {phrase:?}"), || async {
            self.output().contains(phrase)
        })
        .await;
    }

    async fn ends_cleanly(&self, code: i32) {
        let status =
            until_some("the demo ends", || async { self.process.lock().unwrap().exit_status() }).await;
        assert_eq!(status.code(), Some(code), "{}", self.output());
        assert_eq!(self.files(), 0, "files were left behind");
        until("the demo's processes are gone", || async { killpg(self.group, None).is_err() }).await;
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        // Shown only if the test fails.
        println!("{}", self.output());
    }
}

#[tokio::test]
async fn it_shows_each_step_and_ends_by_itself() {
    // Were this passed on to the daemon, it could name a real database.
    let demo = Demo::start(&[], |command| command.env("WALCACHE_POSTGRES", "not a URL"));
    demo.until_printed("files removed").await;
    demo.ends_cleanly(0).await;
    let output = demo.output();
    let mut rest = output.as_str();
    for phrase in [
        "Customer 400 | 1: a hit",
        "(9001, 404)",
        "Customer 400 | 1: a hit",
        "(9000, 400)",
        "Customer 400 | 2: a miss",
        r#"{"id":12345,"email":"customer12345@example.com","name":"Customer 12345","tier":"standard""#,
        r#""tier":"gold""#,
        "DELETE",
        "(nil)",
        "a miss, from Postgres",
        "a hit, from Redis",
        r#"{"id":42,"customer_id":168"#,
        "orders [42]: a hit",
        "INSERT",
        "orders [5001, 42]: a miss",
        "orders [5001, 42]: a hit",
        r#""quantity":9"#,
        "expired after",
        "FLUSHALL",
        "all 19999 customers are back",
        "a hit, from Redis",
    ] {
        rest = rest
            .split_once(phrase)
            .unwrap_or_else(|| panic!("{phrase:?} is missing or out of order:\n{output}"))
            .1;
    }
}

#[tokio::test]
async fn ctrl_c_cleans_up_while_the_servers_start_and_later() {
    let starting = Demo::start(&[], |command| command);
    until("the demo makes its first file", || async { starting.files() > 0 }).await;
    killpg(starting.group, Signal::SIGINT).unwrap();
    starting.ends_cleanly(0).await;

    let showing = Demo::start(&[], |command| command);
    showing.until_printed("A key expires").await;
    killpg(showing.group, Signal::SIGINT).unwrap();
    showing.ends_cleanly(0).await;
}

#[tokio::test]
async fn keep_prints_commands_that_work_and_cleans_up_on_sigterm() {
    let demo = Demo::start(&["--keep"], |command| command);
    demo.until_printed("/metrics").await;
    let output = demo.output();
    let printed = async |program: &str, arguments: &[&str]| {
        let mut words = output.lines().rfind(|line| line.contains(program)).unwrap().split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(arguments);
        run(command, "").await.success()
    };
    printed("psql", &["-Xc", "update orders set status = 'shipped' where id = 3"]).await;
    until("the update arrives", || async {
        printed("-cli -u", &["GET", "walcache:orders:3"]).await.contains(r#""status":"shipped""#)
    })
    .await;

    demo.process.lock().unwrap().signal(Signal::SIGTERM);
    demo.ends_cleanly(0).await;
}

#[tokio::test]
async fn a_missing_server_is_named_with_the_fix() {
    for (variable, package) in [("PG_BIN", "postgresql"), ("REDIS_SERVER", "redis-server")] {
        let demo = Demo::start(&[], |command| command.env(variable, "/nonexistent"));
        demo.ends_cleanly(1).await;
        assert!(demo.output().contains(variable) && demo.output().contains(package), "{}", demo.output());
    }
}
