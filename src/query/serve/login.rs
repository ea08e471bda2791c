//! Who gets in: TLS, and a password checked by SCRAM, which never crosses the network.

use std::path::Path;
use std::sync::Arc;

use datafusion_postgres::pgwire::api::auth::sasl::SASLAuthStartupHandler;
use datafusion_postgres::pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use datafusion_postgres::pgwire::api::auth::{AuthSource, DefaultServerParameterProvider, LoginInfo, Password};
use datafusion_postgres::pgwire::error::PgWireResult;
use datafusion_postgres::pgwire::tokio::TlsAcceptor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Options;
use crate::{Error, Result};

pub struct Door {
    pub tls: Option<TlsAcceptor>,
    secret: Option<Arc<Secret>>,
}

impl Door {
    pub fn new(options: &Options) -> Result<Self> {
        let password = options.password.as_deref().filter(|password| !password.is_empty());
        if password.is_none() && !options.listen.ip().is_loopback() {
            return Err(Error::config(format!("other machines can reach {}, so it needs a password", options.listen))
                .hint("export SILT_PASSWORD, or listen on 127.0.0.1"));
        }
        let tls = options.tls.as_ref().map(|(chain, key)| acceptor(chain, key)).transpose()?;
        Ok(Self { tls, secret: password.map(|password| Arc::new(Secret::of(password))) })
    }

    /// One client's password exchange, if there is a password.
    pub fn challenge(&self) -> Option<SASLAuthStartupHandler<DefaultServerParameterProvider>> {
        let scram = ScramAuth::new(self.secret.clone()?);
        Some(SASLAuthStartupHandler::new(Arc::default()).with_scram(scram))
    }
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unusable = |path: &Path, error: &dyn std::fmt::Display| {
        Error::config(format!("cannot use {} for TLS: {error}", path.display()))
            .hint("`--tls-cert` takes a PEM certificate chain, and `--tls-key` its PEM private key")
    };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(|error| unusable(chain, &error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    let mut config =
        rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key))
            .map_err(|error| unusable(chain, &error))?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}

struct Secret(Password);

impl Secret {
    fn of(password: &str) -> Self {
        let salt = uuid::Uuid::new_v4().into_bytes();
        Self(Password::new(Some(salt.to_vec()), gen_salted_password(password, &salt, SCRAM_ITERATIONS)))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

#[async_trait::async_trait]
impl AuthSource for Secret {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_password() {
        let opens = |listen: &str, password: Option<&str>| {
            let (listen, password) = (listen.parse().unwrap(), password.map(str::to_owned));
            let timeout = std::time::Duration::ZERO;
            Door::new(&Options { listen, password, tls: None, timeout, memory_bytes: 0, clients_max: 1 }).is_ok()
        };
        assert!(opens("127.0.0.1:1", None) && opens("[::1]:1", None) && opens("0.0.0.0:1", Some("sesame")));
        assert!(!opens("0.0.0.0:1", None) && !opens("[::]:1", None) && !opens("0.0.0.0:1", Some("")));
    }
}
