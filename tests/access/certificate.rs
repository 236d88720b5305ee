//! A gateway's certificate, and a client that trusts it.

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};

use crate::*;

pub struct Identity(CertificateDer<'static>);

impl Identity {
    /// Writes a new certificate and key, as an editor on Windows saves them.
    pub fn issue(sandbox: &Sandbox) -> Identity {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        for (name, pem) in
            [("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())]
        {
            sandbox.write(name, format!("\u{feff}{}", pem.replace('\n', "\r\n")));
        }
        Identity(made.cert.der().clone())
    }

    pub fn client(&self, version: &'static SupportedProtocolVersion) -> ClientConnection {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_protocol_versions(&[version]).unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap()
    }

    pub fn handshake(
        &self,
        gateway: &Gateway,
        version: &'static SupportedProtocolVersion,
    ) -> std::io::Result<Conn> {
        let mut socket = TcpStream::connect(gateway.host())?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        let mut client = self.client(version);
        client.complete_io(&mut socket)?;
        assert_eq!(client.alpn_protocol(), Some(&b"http/1.1"[..]));
        Ok(Conn::over(StreamOwned::new(client, socket)))
    }

    #[track_caller]
    pub fn connect(&self, gateway: &Gateway) -> Conn {
        self.handshake(gateway, &TLS13).unwrap()
    }
}
