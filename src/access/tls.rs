//! Reads a certificate chain and its key into what rustls needs.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{Error, ServerConfig};

use super::bytes::without_bom;

pub(super) fn load(cert: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let cert_flag = format!("--tls-cert {}", cert.display());
    let key_flag = format!("--tls-key {}", key.display());
    let cert = std::fs::read(cert).map_err(|error| format!("{cert_flag}: {error}"))?;
    let key = std::fs::read(key).map_err(|error| format!("{key_flag}: {error}"))?;

    // The PEM reader's own errors can quote a line of the key.
    let chain = CertificateDer::pem_slice_iter(without_bom(&cert))
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| format!("{cert_flag}: not a chain of certificates in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(without_bom(&key))
        .map_err(|_| format!("{key_flag}: not an unencrypted private key in PEM"))?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // Seed the generator now. Seeding is slow, and would stall a loop at its first handshake.
    let _ = provider.secure_random.fill(&mut [0]);
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| match error {
            Error::InconsistentKeys(_) => {
                format!("{key_flag}: not the key of the first certificate in {cert_flag}")
            }
            Error::InvalidCertificate(_) => format!("{cert_flag}: {error}"),
            _ => format!("{key_flag}: {error}"),
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config))
}
