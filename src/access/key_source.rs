//! Reads the keys of `--jwks` from a file or a URL. A message names a URL by its origin alone,
//! since any other part may hold a secret.

use std::time::{Duration, Instant};

use ureq::Body;
use ureq::http::Response;

use super::jwks::{self, Key};
use crate::config::url::Url;
use crate::config::{proxy_for, system_roots, tls_trusting};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 10;
const MAX_SET: u64 = 1 << 20;

pub(super) fn is_url(source: &str) -> bool {
    source.starts_with("https://") || source.starts_with("http://")
}

/// Whether the keys cross a network in the clear.
pub(super) fn is_exposed(source: &str) -> bool {
    source.starts_with("http://") && Url::parse(source).is_ok_and(|url| !url.is_loopback())
}

pub(super) fn read(source: &str) -> Result<Vec<Key>, String> {
    let (name, bytes) = if is_url(source) {
        let url = Url::parse(source).map_err(|error| format!("--jwks: {error} in its URL"))?;
        (url.origin(), fetch(url))
    } else {
        (source.to_owned(), std::fs::read(source).map_err(|error| error.to_string()))
    };
    bytes.and_then(|bytes| jwks::parse(&bytes)).map_err(|cause| format!("--jwks {name}: {cause}"))
}

/// Redirects are followed here, because each URL may have another proxy.
fn fetch(mut url: Url) -> Result<Vec<u8>, String> {
    let (deadline, is_secure) = (Instant::now() + FETCH_TIMEOUT, url.scheme() == "https");
    for _ in 0..=MAX_REDIRECTS {
        let response = get(&url, deadline)?;
        let location = response.headers().get("location").and_then(|value| value.to_str().ok());
        let Some(location) = location.filter(|_| response.status().is_redirection()) else {
            let body = response.into_body().into_with_config().limit(MAX_SET);
            return body.read_to_vec().map_err(describe);
        };
        let next = url.resolve(location).and_then(|next| Url::parse(&next));
        url = next.map_err(|error| format!("{error} in a redirect"))?;
        if is_secure && !url.scheme().eq_ignore_ascii_case("https") {
            return Err("it redirects away from https".into());
        }
    }
    Err("it redirects too many times".into())
}

fn get(url: &Url, deadline: Instant) -> Result<Response<Body>, String> {
    let proxy = proxy_for(url)?;
    let system = system_roots(url, proxy.as_ref());
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(deadline.saturating_duration_since(Instant::now())))
        .tls_config(tls_trusting(&system))
        .proxy(proxy)
        .max_redirects(0);
    let mut request = config.build().new_agent().get(url.expose());
    if let Some(login) = url.basic_auth() {
        request = request.header("Authorization", login);
    }
    request.header("Accept-Encoding", "identity").call().map_err(describe)
}

fn describe(error: ureq::Error) -> String {
    match error {
        // ureq's own message would quote the URL.
        ureq::Error::BadUri(_) => "the URL is not valid".into(),
        error => error.to_string(),
    }
}
