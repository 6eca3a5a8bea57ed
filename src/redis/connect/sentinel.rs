//! Asks Sentinel which server is the primary.
//!
//! The `redis` crate's Sentinel client is not used. It confirms a primary with `ROLE` or `INFO`, which a confined
//! user may not run, and it opens its own sockets, so it cannot check a certificate as [`crate::net::tls`] does.

use std::sync::Mutex;

use futures_util::FutureExt;

use super::node::{Dialer, Node};
use super::url::Service;
use crate::error::{Error, Result};
use crate::lock;
use crate::net::{self, Address};

pub(super) struct Sentinels {
    addresses: Vec<Address>,
    service: String,
    dialer: Dialer,
    /// The sentinel that answered last is asked first, so that two that disagree cause no flapping.
    last: Mutex<Option<Node>>,
}

impl Sentinels {
    pub fn new(addresses: &[Address], service: &Service, dialer: &Dialer) -> Self {
        Self {
            addresses: addresses.to_vec(),
            service: service.name.clone(),
            dialer: Dialer { login: service.login.clone(), ..dialer.clone() },
            last: Mutex::default(),
        }
    }

    /// The primary according to the sentinel at `address`.
    pub async fn ask_at(&self, address: &Address) -> Result<Address> {
        let (sentinel, role) = self.dialer.open(address).await.map_err(|error| {
            let hint = "a sentinel's own login goes in `sentinel_user` and `sentinel_password`";
            let about_login = error.has_code("NOAUTH") || error.has_code("WRONGPASS");
            if about_login { error.reword(|why| format!("{why} ({hint})")) } else { error }
        })?;
        if !role.sentinel {
            return Err(sentinel.with_address(Error::redis("it is not a sentinel; use redis://").definite()));
        }
        self.ask(sentinel).await
    }

    /// `None` when no sentinel answers.
    pub async fn primary(&self) -> Option<Address> {
        let last = lock(&self.last).clone();
        let again = last.map(|sentinel| self.ask(sentinel).boxed());
        let anew = self.addresses.iter().map(|address| self.ask_at(address).boxed());
        net::first_success(again.into_iter().chain(anew).collect()).await.ok()
    }

    async fn ask(&self, sentinel: Node) -> Result<Address> {
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service);
        let Some((host, port)) = sentinel.query::<Option<(String, u16)>>(&question).await? else {
            let why = format!("this sentinel monitors nothing named {:?}; correct the URL", self.service);
            return Err(sentinel.with_address(Error::redis(why).definite()));
        };
        *lock(&self.last) = Some(sentinel);
        Ok(Address::tcp(host, port))
    }
}
