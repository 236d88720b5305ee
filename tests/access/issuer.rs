//! An authorization server's part: its tokens, and a key set on a port of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

pub use crate::signer::*;
use crate::*;

/// One child behind a new signer's keys.
pub fn with_oauth(flags: &[&str]) -> (Gateway, Signer) {
    let (sandbox, signer) = (with_tokens(), Signer::new("one"));
    (sandbox.serve_child(&signer.trusted(&sandbox, flags), &[]), signer)
}

#[track_caller]
pub fn assert_invalid(gateway: &Gateway, token: &str, cause: &str) {
    let response = initialize(&gateway.bearer(token)).send();
    let challenge = response.header("www-authenticate").unwrap_or_default().to_string();
    assert_contains(refused(response, 401, "unauthorized"), cause);
    assert_contains(&challenge, r#"error="invalid_token""#);
    assert_contains(&challenge, "resource_metadata=");
}

pub struct KeyServer {
    pub url: String,
    /// `None` is an outage. Holding the lock stalls a fetch.
    pub keys: Arc<Mutex<Option<Vec<Value>>>>,
    fetches: Arc<AtomicUsize>,
}

impl KeyServer {
    pub fn start(keys: Option<Vec<Value>>) -> KeyServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/keys", listener.local_addr().unwrap());
        let server = KeyServer { url, keys: Arc::new(Mutex::new(keys)), fetches: Arc::default() };
        let (keys, fetches) = (server.keys.clone(), server.fetches.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                fetches.fetch_add(1, Ordering::SeqCst);
                let (status, body) = match &*keys.lock() {
                    Some(keys) => (200, json!({"keys": keys}).to_string()),
                    None => (500, "down".into()),
                };
                let _ = write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
            }
        });
        server
    }

    pub fn fetches(&self) -> usize {
        self.fetches.load(Ordering::SeqCst)
    }
}
