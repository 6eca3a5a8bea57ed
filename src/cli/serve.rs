//! `walcache run` and `walcache proxy`

use super::interrupted;
use crate::config::{Config, ProxyOptions};
use crate::daemon;
use crate::error::Result;
use crate::proxy::Proxy;

pub(super) async fn run(config: Config, options: ProxyOptions) -> Result<()> {
    if !options.is_asked_for() {
        return daemon::run(config, Vec::new(), interrupted()?).await;
    }
    let proxy = Proxy::bind(&config, config.proxy(options)?)?;
    let daemon = daemon::run(config, proxy.metrics.collectors(), interrupted()?);
    tokio::try_join!(daemon, proxy.run(interrupted()?)).map(drop)
}

pub(super) async fn proxy(config: &Config, options: ProxyOptions) -> Result<()> {
    let stop = interrupted()?;
    Proxy::bind(config, config.proxy(options)?)?.run(stop).await
}
