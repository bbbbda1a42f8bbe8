//! Whom a TLS client trusts and what it presents, from files or from a drain plan's Secret.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{
    files::{self, Error, Pem},
    provider,
};
use crate::model::credentials::Credentials;

#[derive(Clone)]
pub struct ClientKeys {
    authorities: Arc<RootCertStore>,
    identity: Option<Arc<CertifiedKey>>,
}

impl ClientKeys {
    pub fn load(ca_file: &Path, identity: Option<(&Path, &Path)>) -> Result<Self, Error> {
        let authorities = Arc::new(files::authorities(ca_file)?);
        let identity = identity
            .map(|(cert_file, key_file)| files::identity(cert_file, key_file, &provider()))
            .transpose()?;
        Ok(Self {
            authorities,
            identity: identity.map(|(identity, _)| Arc::new(identity)),
        })
    }

    /// Returns keys that trust no server, for a client that needs settings but will speak no TLS.
    pub fn none() -> Self {
        Self {
            authorities: Arc::new(RootCertStore::empty()),
            identity: None,
        }
    }

    /// Takes what the credentials have, and the rest from `defaults`. It returns `None` if neither
    /// has an authority.
    pub fn of(credentials: &Credentials, defaults: Option<&Self>) -> Result<Option<Self>, Error> {
        let authorities = match (credentials.authority(), defaults) {
            (Some(text), _) => Arc::new(files::authorities_in(pem("ca.crt", text))?),
            (None, Some(defaults)) => defaults.authorities.clone(),
            (None, None) => return Ok(None),
        };
        let identity = match credentials.identity() {
            Some((cert, key)) => {
                let (identity, _) =
                    files::identity_in(pem("tls.crt", cert), pem("tls.key", key), &provider())?;
                Some(Arc::new(identity))
            }
            None => defaults.and_then(|defaults| defaults.identity.clone()),
        };
        Ok(Some(Self {
            authorities,
            identity,
        }))
    }

    /// Builds the settings of an HTTP/1.1 client.
    pub fn config(&self) -> Result<Arc<ClientConfig>, Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::Settings)?
            .with_root_certificates(self.authorities.clone());
        let mut config = match self.identity.clone() {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

fn pem<'a>(key: &'a str, text: &'a str) -> Pem<'a> {
    Pem {
        file: Path::new(key),
        text: text.as_bytes(),
    }
}
