//! `sslmode` and `sslrootcert`, which mean for both servers what they mean to libpq.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::suggest;
use crate::{Error, Result};

pub struct Tls {
    pub mode: SslMode,
    /// Whether the server's certificate must be trusted and bear its name.
    pub verifies: bool,
    pub roots: Option<PathBuf>,
}

impl Tls {
    pub fn take_from(settings: &mut BTreeMap<String, String>, folder: &Path) -> Result<Self> {
        // Two providers are compiled in, so libraries that ask for the default need one to be chosen.
        let _ = aws_lc_rs::default_provider().install_default();
        let roots = settings.remove("sslrootcert").map(|path| folder.join(path));
        let (mode, verifies) = match settings.remove("sslmode").as_deref() {
            Some("disable") => (SslMode::Disable, false),
            None | Some("prefer" | "require") if roots.is_some() => (SslMode::Require, true),
            None | Some("prefer") => (SslMode::Prefer, false),
            Some("require") => (SslMode::Require, false),
            Some("verify-full") => (SslMode::Require, true),
            Some(other) => {
                return Err(Error::config(format!("unknown sslmode `{other}`"))
                    .hint(suggest(other, ["disable", "prefer", "require", "verify-full"])));
            }
        };
        Ok(Self { mode, verifies, roots })
    }

    pub fn for_postgres(&self) -> Result<MakeRustlsConnect> {
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(Error::config)?;
        let config = match (&self.roots, self.verifies) {
            (_, false) => {
                let verifier = AnyCertificate(aws_lc_rs::default_provider().signature_verification_algorithms);
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            (Some(path), true) => {
                let unreadable = |error| Error::config(error).at(path.display()).hint("`sslrootcert` names a PEM file");
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(CertificateDer::pem_file_iter(path).map_err(unreadable)?.flatten());
                builder.with_root_certificates(roots)
            }
            (None, true) => {
                return MakeRustlsConnect::with_native_certs().map(|(connector, _)| connector).map_err(|_| {
                    Error::config("this system has no root certificates").hint("name the server's in `sslrootcert`")
                });
            }
        };
        Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
    }
}

/// Encrypts without asking who the server is, as `prefer` and `require` do.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
