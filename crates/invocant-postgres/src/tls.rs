//! libpq's `sslmode`, on rustls.

#[cfg(test)]
mod tests;

use std::fs;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Result, describe, invalid};
use crate::url::Url;

/// The URL's `sslmode`, or else the default. Unlike libpq's, that trusts no remote server unchecked.
fn mode_name(url: &Url, has_root: bool) -> &str {
    match url.sslmode.as_deref() {
        Some(name) => name,
        None if url.is_remote() => "verify-full",
        None if url.asks_for_tls => "require",
        None if has_root => "verify-full",
        None => "prefer",
    }
}

/// Describes an error, and names the way out if it comes from the default for a remote host.
pub(crate) fn explain(error: &tokio_postgres::Error, has_remote_default: bool) -> String {
    let cause = describe(error);
    // The driver's errors have no public kind, so only the text tells a failure of TLS.
    if !(has_remote_default && error.to_string().contains("TLS")) {
        return cause;
    }
    format!(
        "{cause}. A remote host with no sslmode is checked as with verify-full: use the host name \
         in the server's certificate, and give its root with sslrootcert or root_certificates. On \
         a network that you trust, add sslmode=require to skip the check, or sslmode=disable if \
         the server has no TLS"
    )
}

/// Sets the URL's mode and makes its connector. It reads files, so it may block.
pub(crate) fn configure(url: &mut Url, pem: Option<&[u8]>) -> Result<MakeRustlsConnect> {
    let has_root = pem.is_some() || url.sslrootcert.is_some();
    let name = mode_name(url, has_root);
    let mode = match name {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(invalid(
                "the URL's sslmode is not known: use disable, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    let checks_name = name == "verify-full";
    let roots = match (pem, url.sslrootcert.as_deref()) {
        _ if mode == SslMode::Disable => None,
        (Some(pem), _) => Some(own_roots(pem, "root_certificates")?),
        (_, None | Some("system")) if checks_name => Some(system_roots()),
        (_, None) if name != "verify-ca" => None,
        // Anyone can get a certificate from a public authority, so only its name means anything.
        (_, None | Some("system")) => {
            return Err(invalid(format!(
                "sslmode={name} cannot use the system's roots: use verify-full, or name your own \
                 root with sslrootcert"
            )));
        }
        (_, Some(path)) => {
            let pem = fs::read(path)
                .map_err(|error| invalid(format!("sslrootcert {path} cannot be read: {error}")))?;
            Some(own_roots(&pem, path)?)
        }
    };
    url.config.ssl_mode(mode);
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, checks_name, algorithms }))
        .with_no_client_auth();
    // Needed for `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn own_roots(pem: &[u8], name: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    if roots.is_empty() {
        return Err(invalid(format!("{name} holds no certificate: give one in PEM form")));
    }
    Ok(roots)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// With no roots it takes any certificate, as `sslmode=require` does.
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
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) =
                (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
