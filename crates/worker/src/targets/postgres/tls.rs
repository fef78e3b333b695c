//! How much of a server's certificate is checked, and which certificate Handoff shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use handoff_core::config::SecretFiles;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) enum Trust<'a> {
    Anyone,
    /// One of the authorities in this file.
    Issuer(&'a Path),
    /// Without a file, the system's authorities.
    IssuerAndName(Option<&'a Path>),
}

/// The PEM files that `sslcert` and `sslkey` name.
pub(super) struct ClientCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub(super) fn connector(
    trust: &Trust<'_>,
    client: Option<&ClientCertificate>,
) -> Result<MakeRustlsConnect, String> {
    let provider = CryptoProvider::get_default().ok_or("TLS has not been set up")?;
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let verifier = Verifier {
        roots: match *trust {
            Trust::Anyone => None,
            Trust::Issuer(file) => Some(authorities(Some(file))?),
            Trust::IssuerAndName(file) => Some(authorities(file)?),
        },
        checks_name: matches!(trust, Trust::IssuerAndName(_)),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match client {
        Some(client) => {
            let certified = SingleCertAndKey::from(client.read(provider)?);
            builder.with_client_cert_resolver(Arc::new(certified))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

impl ClientCertificate {
    fn read(&self, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
        let chain = certificates("sslcert", &self.chain)?;
        if chain.is_empty() {
            return Err(format!(
                "sslcert, {}, holds no PEM certificate",
                self.chain.display()
            ));
        }
        let unusable = |cause: &dyn std::fmt::Display| {
            let file = self.key.display();
            format!("cannot read sslkey, {file}: {cause}; it must be a PEM key without a password")
        };
        SecretFiles::follow(&self.key);
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| unusable(&error))?;
        let key = provider
            .key_provider
            .load_private_key(key)
            .map_err(|error| unusable(&error))?;
        let certified = CertifiedKey::new(chain, key);
        // Any other error is about a certificate that only the server has to read, such as the
        // X.509 version 1 that `openssl x509 -req` makes.
        if matches!(certified.keys_match(), Err(Error::InconsistentKeys(_))) {
            return Err("sslkey is not the key of sslcert".to_owned());
        }
        Ok(certified)
    }
}

fn certificates(parameter: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    SecretFiles::follow(file);
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read {parameter}, {}: {error}", file.display()))
}

fn authorities(file: Option<&Path>) -> Result<RootCertStore, String> {
    let certificates = match file {
        Some(file) => certificates("sslrootcert", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates) {
        (0, _) => Err(
            "there is no authority to trust; set sslrootcert to a file of PEM certificates"
                .to_owned(),
        ),
        _ => Ok(roots),
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
