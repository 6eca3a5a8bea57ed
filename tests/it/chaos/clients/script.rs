//! Reads through the Python or the Node package, as installed, by way of a script in `../scripts`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::chaos::subject::{Subject, shelf_window};
use crate::support::blocking;

pub struct Script {
    requests: tokio::sync::Mutex<ChildStdin>,
    next_id: AtomicU64,
    replies: Arc<Mutex<Replies>>,
    _child: Child,
}

#[derive(Default)]
struct Replies {
    awaited: HashMap<u64, oneshot::Sender<Value>>,
    /// As the last reply gave them.
    stats: Value,
}

/// Gives the folder that has both packages and the scripts. All runs share it.
pub async fn install() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let install = || {
        let (project, folder) =
            (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("readers"));
        let installed = std::process::Command::new(project.join("scripts/install-readers"))
            .arg(&folder)
            .output()
            .unwrap();
        assert!(installed.status.success(), "the readers were not installed: {installed:?}");
        for script in std::fs::read_dir(project.join("tests/it/chaos/scripts")).unwrap().map(Result::unwrap) {
            std::fs::copy(script.path(), folder.join(script.file_name())).unwrap();
        }
        folder
    };
    blocking(move || FOLDER.get_or_init(install).as_path()).await
}

impl Script {
    pub async fn start(name: &str, arguments: &[&str], tasks: &mut JoinSet<()>) -> Self {
        let folder = install().await;
        let mut command =
            Command::new(if name.ends_with(".py") { folder.join("venv/bin/python") } else { "node".into() });
        command.arg(folder.join(name)).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let (requests, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        let replies = Arc::<Mutex<Replies>>::default();
        let (shared, name) = (replies.clone(), name.to_owned());
        tasks.spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                let (mut reply, mut replies) =
                    (serde_json::from_str::<Value>(&line).unwrap(), shared.lock().unwrap());
                replies.stats = reply["stats"].take();
                replies.awaited.remove(&reply["id"].as_u64().unwrap()).unwrap().send(reply).ok();
            }
            panic!("{name} has ended");
        });
        Self { requests: requests.into(), next_id: AtomicU64::new(0), replies, _child: child }
    }

    pub async fn ask(&self, subjects: &[Subject], token: Option<&str>) -> Result<Vec<Option<Value>>, String> {
        let (kind, table, _) = subjects[0].parts();
        let values = Vec::from_iter(subjects.iter().map(|subject| subject.parts().2));
        let sql = subjects[0].statement().map(|(sql, _)| sql);
        let mut read = json!({"kind": kind, "table": table, "values": values, "sql": sql, "token": token});
        if let [Subject::Shelf(_, shelf)] = subjects {
            let (limit, offset) = shelf_window(*shelf);
            read["window"] = json!({"limit": limit, "offset": offset});
        }
        Ok(serde_json::from_value(self.call(read).await?).unwrap())
    }

    pub async fn token(&self) -> Result<String, String> {
        Ok(self.call(json!({"kind": "token"})).await?[0].as_str().unwrap().to_owned())
    }

    pub fn stats(&self) -> Value {
        self.replies.lock().unwrap().stats.clone()
    }

    async fn call(&self, read: Value) -> Result<Value, String> {
        let (id, (sender, reply)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.replies.lock().unwrap().awaited.insert(id, sender);
        let line = format!("{}\n", json!({"id": id, "read": read}));
        self.requests.lock().await.write_all(line.as_bytes()).await.unwrap();
        let mut reply = reply.await.unwrap();
        match reply["error"].as_str() {
            Some(error) => Err(error.to_owned()),
            None => Ok(reply["answers"].take()),
        }
    }
}
