//! Opens and authenticates a replication connection, which tokio-postgres cannot hand over.

use std::io;

use pgwire_replication::PgWireError;
use pgwire_replication::protocol::framing::{
    MessageReader, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::{BackendMessage, ErrorFields, parse_auth_request};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use tokio_postgres::config::ChannelBinding;

use crate::error::{Error, Result};
pub(crate) use crate::net::Socket;
use crate::postgres::connect::{
    Conninfo, Endpoint, NO_CHANNEL_BINDING, NO_PASSWORD, Transport, UNSUPPORTED_METHOD, explain_refusal,
};

const PROTOCOL_3: i32 = 3 << 16;

/// Nothing before the first query is large, and a server that is not Postgres could claim any length.
const LARGEST_MESSAGE: usize = 1 << 20;

/// Returns once the server is ready for a command, with nothing read ahead.
pub(crate) async fn open(
    conninfo: &Conninfo,
    endpoint: &Endpoint,
    settings: &[(&str, &str)],
) -> Result<Box<dyn Socket>> {
    conninfo
        .attempt(format!("{endpoint} (replication)"), async {
            let mut handshake = Handshake::new(conninfo, conninfo.transport(endpoint).await?);
            handshake.start(settings).await?;
            handshake.authenticate(conninfo.password(endpoint)).await?;
            while !handshake.receive().await?.is_ready_for_query() {}
            Ok(handshake.socket)
        })
        .await
}

/// Runs a command, and passes over any rows. After a refusal too, the connection is ready for the next.
pub(super) async fn execute(socket: &mut Box<dyn Socket>, command: &str) -> Result<()> {
    write_query(socket, command).await.map_err(broken)?;
    let mut reader = MessageReader::new().with_max_message_size(LARGEST_MESSAGE);
    let mut outcome = Ok(());
    loop {
        match reader.read(socket).await {
            Ok(message) if message.is_error() => outcome = Err(server_error(&message.payload)),
            Ok(message) if message.is_ready_for_query() => return outcome,
            Ok(_) => {}
            Err(error) => return outcome.and(Err(broken(error))),
        }
    }
}

/// The error for an ErrorResponse. Its detail is left out because it can quote a row.
pub(crate) fn server_error(error_response_payload: &[u8]) -> Error {
    let (code, message) = code_and_message(error_response_payload);
    Error::postgres(format!("Postgres: {message}")).with_code(code)
}

fn code_and_message(payload: &[u8]) -> (String, String) {
    let fields = ErrorFields::parse(payload);
    (fields.code.unwrap_or_default(), fields.message.unwrap_or_default())
}

struct Handshake<'a> {
    conninfo: &'a Conninfo,
    socket: Box<dyn Socket>,
    /// The hash of the server's certificate, when SCRAM may be bound to it.
    binding: Option<Vec<u8>>,
}

impl<'a> Handshake<'a> {
    fn new(conninfo: &'a Conninfo, transport: Transport) -> Self {
        let wanted = conninfo.channel_binding() != ChannelBinding::Disable;
        Self { conninfo, socket: transport.socket, binding: transport.certificate_hash.filter(|_| wanted) }
    }

    async fn start(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        let options = self.conninfo.options(settings);
        let parameters = [
            ("user", self.conninfo.user()),
            ("database", self.conninfo.database()),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", self.conninfo.application_name()),
            ("options", &options),
        ];
        write_startup_message(&mut self.socket, PROTOCOL_3, &parameters).await.map_err(broken)
    }

    async fn authenticate(&mut self, password: Option<String>) -> Result<()> {
        let password = password.as_deref().ok_or_else(|| Error::postgres(NO_PASSWORD).definite());
        let (method, data) = self.request().await?;
        if method != auth::SASL {
            self.go_without_binding()?;
        }
        match (method, <[u8; 4]>::try_from(data.as_slice())) {
            (auth::OK, _) => return Ok(()),
            (auth::CLEARTEXT_PASSWORD, _) => self.send(&[password?.as_bytes(), b"\0"]).await?,
            (auth::MD5_PASSWORD, Ok(salt)) => {
                let hash = md5_hash(self.conninfo.user().as_bytes(), password?.as_bytes(), salt);
                self.send(&[hash.as_bytes(), b"\0"]).await?;
            }
            (auth::SASL, _) => self.scram(password?, &data).await?,
            _ => return Err(Error::postgres(UNSUPPORTED_METHOD).definite()),
        }
        self.expect(auth::OK).await.map(drop)
    }

    async fn scram(&mut self, password: &str, mechanisms: &[u8]) -> Result<()> {
        let offers = |name: &str| mechanisms.split(|&byte| byte == 0).any(|offer| offer == name.as_bytes());
        let (mechanism, binding) = match self.binding.take() {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
            }
            _ if !offers(SCRAM_SHA_256) => return Err(Error::postgres(UNSUPPORTED_METHOD).definite()),
            // Saying that we could have bound lets the server notice a stripped offer.
            Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        if mechanism != SCRAM_SHA_256_PLUS {
            self.go_without_binding()?;
        }
        let unproven = |error: io::Error| Error::postgres(format!("it failed its side of SCRAM: {error}"));
        let mut scram = ScramSha256::new(password.as_bytes(), binding);
        let length = (scram.message().len() as u32).to_be_bytes();
        self.send(&[mechanism.as_bytes(), b"\0", &length, scram.message()]).await?;
        scram.update(&self.expect(auth::SASL_CONTINUE).await?).map_err(unproven)?;
        self.send(&[scram.message()]).await?;
        scram.finish(&self.expect(auth::SASL_FINAL).await?).map_err(unproven)
    }

    fn go_without_binding(&self) -> Result<()> {
        match self.conninfo.channel_binding() {
            ChannelBinding::Require => Err(Error::postgres(NO_CHANNEL_BINDING).definite()),
            _ => Ok(()),
        }
    }

    async fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        write_password_message(&mut self.socket, &parts.concat()).await.map_err(broken)
    }

    async fn expect(&mut self, step: i32) -> Result<Vec<u8>> {
        let (found, data) = self.request().await?;
        if found == step { Ok(data) } else { Err(out_of_turn()) }
    }

    async fn request(&mut self) -> Result<(i32, Vec<u8>)> {
        let message =
            Some(self.receive().await?).filter(BackendMessage::is_auth_request).ok_or_else(out_of_turn)?;
        let (step, data) = parse_auth_request(&message.payload).map_err(broken)?;
        Ok((step, data.to_vec()))
    }

    async fn receive(&mut self) -> Result<BackendMessage> {
        let mut reader = MessageReader::new().with_max_message_size(LARGEST_MESSAGE);
        let message = reader.read(&mut self.socket).await.map_err(broken)?;
        if message.is_error() {
            let (code, text) = code_and_message(&message.payload);
            return Err(explain_refusal(&code, &text));
        }
        Ok(message)
    }
}

fn broken(error: PgWireError) -> Error {
    Error::postgres(format!("cannot connect: {error}"))
}

fn out_of_turn() -> Error {
    Error::postgres("it sent a message out of turn during authentication")
}
