//! The certificate that clients are shown.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tokio_rustls::TlsAcceptor;

use crate::error::Result;
use crate::net::{Socket, tls};

type Modified = [Option<SystemTime>; 2];

pub(crate) struct Certificate {
    /// The certificate's and the key's.
    paths: [PathBuf; 2],
    loaded: RefCell<(Modified, TlsAcceptor)>,
}

impl Certificate {
    pub fn load(paths: [PathBuf; 2]) -> Result<Self> {
        Ok(Self { loaded: RefCell::new((modified(&paths), acceptor(&paths)?)), paths })
    }

    /// Takes up renewed files. While they do not load, as when only one has been replaced, the old ones serve.
    pub(super) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let now = modified(&self.paths);
        if std::mem::replace(&mut self.loaded.borrow_mut().0, now) != now {
            match acceptor(&self.paths) {
                Ok(renewed) => self.loaded.borrow_mut().1 = renewed,
                Err(error) => tracing::warn!("the proxy keeps its old certificate: {error}"),
            }
        }
        let accepting = self.loaded.borrow().1.accept(socket);
        Ok(Box::new(accepting.await?))
    }
}

fn modified(paths: &[PathBuf; 2]) -> Modified {
    paths.each_ref().map(|path| path.metadata().and_then(|metadata| metadata.modified()).ok())
}

fn acceptor([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let mut config = tls::server_config(certificate, key)?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}
