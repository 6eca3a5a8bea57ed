//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const LONGEST_EXCHANGE: Duration = Duration::from_secs(10);
/// Past this the oldest is closed, so that idle clients cannot keep a health check out.
const MOST_CONNECTIONS: usize = 64;

/// A daemon or a proxy.
pub(crate) trait Observed: Send + Sync {
    fn metrics(&self) -> prometheus::Result<String>;
    fn is_ready(&self) -> bool;
}

pub(crate) async fn serve(listener: TcpListener, observed: Arc<dyn Observed>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let observed = observed.clone();
        connections.push_back(tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &*observed)))
            });
            let exchange =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
            let _ = timeout(LONGEST_EXCHANGE, exchange).await;
        }));
    }
}

fn respond(path: &str, observed: &dyn Observed) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => match observed.metrics() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz" if observed.is_ready() => (StatusCode::OK, "ready\n".to_owned()),
        "/readyz" => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready: see the log, or `walcache status`\n".to_owned())
        }
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
