//! A proxy before a real Redis that can replace any command with another.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::*;

type Rewrite = dyn Fn(Vec<String>) -> Vec<String> + Send + Sync;

pub struct FrontEnd {
    pub url: String,
    _listener: JoinSet<()>,
    _reservation: Port,
}

/// A command to which Redis answers with what this Lua expression gives.
pub fn reply(expression: &str) -> Vec<String> {
    vec!["EVAL".into(), format!("return {expression}"), "0".into()]
}

/// A command to which Redis answers with this error.
pub fn refusal(error: &str) -> Vec<String> {
    reply(&format!("redis.error_reply({error:?})"))
}

impl FrontEnd {
    pub async fn before(
        redis: &Redis,
        rewrite: impl Fn(Vec<String>) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let (port, target) = (Port::reserve().unwrap(), redis.port);
        let (socket, rewrite) = (TcpListener::bind(port.address()).await.unwrap(), Arc::new(rewrite));
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(relay(client, target, rewrite.clone()));
            }
        });
        Self { url: redis.url_via(port.number), _listener: listener, _reservation: port }
    }
}

async fn relay(mut client: TcpStream, target: u16, rewrite: Arc<Rewrite>) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut decoder = Default::default();
        while let Ok(command) = redis::parse_redis_value_async(&mut decoder, &mut from_client).await {
            let words = rewrite(redis::from_redis_value(command).unwrap());
            to_server.write_all(&redis::Cmd::new().arg(words).get_packed_command()).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}
