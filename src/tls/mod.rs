//! Certificates, and the TLS settings made from them.

mod files;

use std::{path::Path, sync::Arc};

use arc_swap::ArcSwap;
pub use files::Error;
use rustls::{
    ClientConfig, ServerConfig,
    crypto::{CryptoProvider, ring},
    server::{ClientHello, ResolvesServerCert},
    sign::{CertifiedKey, SingleCertAndKey},
};

/// The settings of the webhooks' listener, serving the certificate in the given PEM files.
pub fn server_config(cert_file: &Path, key_file: &Path) -> Result<Arc<ServerConfig>, Error> {
    let certificate = LiveCertificate(ArcSwap::from_pointee(files::identity(cert_file, key_file, &provider())?));
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::Settings)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(certificate));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// The settings of an HTTP/1.1 client that trusts only `ca_file`, and presents a certificate and key if given.
pub fn client_config(ca_file: &Path, identity: Option<(&Path, &Path)>) -> Result<Arc<ClientConfig>, Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::Settings)?
        .with_root_certificates(files::authorities(ca_file)?);
    let mut config = match identity {
        Some((cert_file, key_file)) => {
            let identity = files::identity(cert_file, key_file, &provider())?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// The cryptography behind every TLS connection.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// The certificate being served. Each handshake looks it up, so it can be replaced under a running listener.
#[derive(Debug)]
struct LiveCertificate(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}
