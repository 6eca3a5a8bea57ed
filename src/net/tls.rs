//! Builds a rustls configuration from files, and explains a failed handshake.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, InconsistentKeys, RootCertStore, ServerConfig,
    SupportedProtocolVersion,
};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::socket::Socket;
use super::verifier::{Trust, Verifier};
use crate::error::{Error, Kind, Result};

/// Always passed by hand: the process-wide default is the application's to choose.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds anywhere")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(ring::default_provider()));

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Roots {
    System,
    File(PathBuf),
}

/// The files are read anew for each connection, so that a renewed certificate needs no restart.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` encrypts without checking who answers.
    pub roots: Option<Roots>,
    pub revocations: Option<PathBuf>,
    pub check_name: bool,
    /// A second name that the server's certificate may carry in place of its own.
    pub alias: Option<String>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Settings {
    pub fn load(&self) -> Result<ClientConfig> {
        let trust = self.roots.as_ref().map(|roots| self.trust(roots)).transpose()?;
        let verifier = Verifier { trust, algorithms: PROVIDER.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| Error::usage(format!("no TLS version is left to use: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some((certificate, key)) => {
                builder.with_client_cert_resolver(identity(certificate, key, "client certificate")?)
            }
            None => builder.with_no_client_auth(),
        })
    }

    fn trust(&self, roots: &Roots) -> Result<Trust> {
        let roots = match roots {
            Roots::System => SYSTEM_ROOTS.clone(),
            Roots::File(path) => read_pem(path, "root certificate")?,
        };
        let revocations = self.revocations.as_deref().map(|path| read_pem(path, "revocation list"));
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), PROVIDER.clone())
            .with_crls(revocations.transpose()?.unwrap_or_default())
            .build()
            .map_err(|error| Error::usage(format!("the trusted roots cannot be used: {error}")))?;
        Ok(Trust { chains, roots, check_name: self.check_name, alias: self.alias.clone() })
    }
}

pub(crate) async fn handshake(
    config: ClientConfig,
    host: &str,
    socket: Box<dyn Socket>,
) -> io::Result<TlsStream<Box<dyn Socket>>> {
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await
}

pub(crate) fn server_config(certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::usage(format!("no TLS version is left to use: {error}")))?;
    Ok(builder.with_no_client_auth().with_cert_resolver(identity(certificate, key, "certificate")?))
}

fn identity(certificate: &Path, key: &Path, what: &str) -> Result<Arc<SingleCertAndKey>> {
    let chain = read_pem(certificate, what)?;
    let unusable = |why: &str| Error::usage(format!("the private key in {} {why}", key.display()));
    let private = read_pem::<PrivateKeyDer<'_>>(key, "unencrypted private key")?.swap_remove(0);
    let signer = PROVIDER.key_provider.load_private_key(private);
    let signer = signer.map_err(|_| unusable("must be RSA of 2048 bits or more, P-256, P-384 or Ed25519"))?;
    let pair = CertifiedKey::new(chain, signer);
    // Any other error only means that rustls cannot parse the certificate, which is the server's job.
    if pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable(&format!("does not belong to {}", certificate.display())));
    }
    Ok(Arc::new(pair.into()))
}

/// Gives at least one item.
fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let shown = path.display();
    let text = std::fs::read(path)
        .map_err(|error| Error::usage(format!("cannot read the {what} from {shown}: {error}")))?;
    // The parser's own error is left out because it can quote a key.
    let items = T::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty());
    items.ok_or_else(|| Error::usage(format!("{shown} holds no {what} in PEM format")))
}

/// What one server's URL calls the TLS parameters, for advice.
pub(crate) struct ParameterNames {
    pub kind: Kind,
    pub roots: &'static str,
    pub identity: &'static str,
    /// How to encrypt without checking the certificate.
    pub unchecked: &'static str,
}

impl ParameterNames {
    /// Any I/O error of a new connection. It is definite when a certificate is to blame.
    pub fn explain(&self, error: &io::Error) -> Error {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
        let message = match cause {
            Some(rustls::Error::InvalidCertificate(problem)) => self.server_certificate(problem),
            Some(rustls::Error::AlertReceived(
                alert @ (AlertDescription::CertificateRequired
                | AlertDescription::BadCertificate
                | AlertDescription::UnknownCA
                | AlertDescription::DecryptError
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateRevoked
                | AlertDescription::CertificateUnknown),
            )) => format!("it wants a client certificate that it trusts ({alert:?}); set {}", self.identity),
            Some(other) => return Error::new(self.kind, format!("the TLS handshake failed: {other}")),
            None => return Error::new(self.kind, format!("cannot connect: {error}")),
        };
        Error::new(self.kind, message).definite()
    }

    fn server_certificate(&self, problem: &CertificateError) -> String {
        use CertificateError::*;
        match problem {
            NotValidForName | NotValidForNameContext { .. } => format!(
                "its certificate is for another name ({problem}); connect by a name in the certificate, \
                 or have it reissued"
            ),
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } | Revoked => {
                format!("its certificate is no longer or not yet valid ({problem}); have it reissued")
            }
            Other(cause) if cause.to_string().contains("UnsupportedCertVersion") => {
                "its certificate is of X.509 version 1, which cannot be checked; have it reissued with a \
                 subjectAltName"
                    .to_owned()
            }
            _ => format!(
                "its certificate is not trusted ({problem}); set {} to the file of the authority that signed it, \
                 or {} to encrypt without checking who answers",
                self.roots, self.unchecked
            ),
        }
    }
}
