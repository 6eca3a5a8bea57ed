//! A running `walcache proxy`.

use super::{Daemon, Port, Rig, Session, Store};

pub struct WireProxy {
    pub port: u16,
    /// Logs in as the superuser.
    pub url: String,
    /// Its log, its metrics and its signals.
    pub process: Daemon,
    _reservations: [Port; 2],
}

impl<S: Store> Rig<S> {
    /// Starts a proxy with the current configuration, and waits until it serves.
    pub async fn proxy(&self, flags: &[&str]) -> WireProxy {
        self.proxy_on("127.0.0.1", flags).await
    }

    pub async fn proxy_on(&self, host: &str, flags: &[&str]) -> WireProxy {
        let [clients, metrics] = [(); 2].map(|()| Port::reserve().unwrap());
        let mut command = self.command(&["proxy", "--proxy", &format!("{host}:{}", clients.number)]);
        command.arg("--proxy-metrics").arg(metrics.address().to_string()).args(flags);
        let mut process = Daemon::spawn(command, self.folder.path());
        process.port = metrics.number;
        process.until_ready().await;
        WireProxy {
            port: clients.number,
            url: self.pg.url_via(clients.number),
            process,
            _reservations: [clients, metrics],
        }
    }
}

impl WireProxy {
    pub async fn connect(&self) -> Session {
        Session::connect(&self.url).await.unwrap()
    }

    pub async fn reads(&self, outcome: &str) -> u64 {
        self.process.metric("walcache_proxy_reads_total", &[("outcome", outcome)]).await as u64
    }

    /// From its own memory or from Redis.
    pub async fn hits(&self) -> u64 {
        self.reads("local").await + self.reads("hit").await
    }
}
