//! The cookies that the remote has set, as a load balancer does to keep a session on one replica.
//! They live in this relay's memory, and go back only to the URLs that they were set for.

use std::cmp::Reverse;

use cookie_store::CookieStore;
use parking_lot::RwLock;

use crate::config::url::Url;
use crate::wire::envelope::Headers;

/// For all cookies together, attributes included. Few servers take a longer header.
pub const MAX_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Cookies(RwLock<CookieStore>);

impl Cookies {
    /// Keeps the cookies of a response from `url`. Returns false if one did not fit.
    pub fn store(&self, url: &Url, response: &Headers) -> bool {
        let mut all_fit = true;
        for value in values_of(response, "set-cookie") {
            let (Ok(text), Ok(url)) = (str::from_utf8(value), url.expose().parse()) else {
                continue;
            };
            let mut store = self.0.write();
            let live = store.iter_unexpired().cloned().map(Ok::<_, ()>);
            let mut next = CookieStore::from_cookies(live, false).unwrap_or_default();
            // One that is malformed, or is for another domain, changes nothing.
            let _ = next.parse(text, &url);
            let sizes = next.iter_unexpired().map(|it| it.to_string().len() + it.path.len());
            match sizes.sum::<usize>() <= MAX_BYTES {
                true => *store = next,
                false => all_fit = false,
            }
        }
        all_fit
    }

    /// The Cookie header for `url`. It includes the cookies in the user's headers that the remote
    /// has not set anew.
    pub fn header(&self, url: &Url, users: &Headers) -> Option<Vec<u8>> {
        let given = values_of(users, "cookie").collect::<Vec<_>>().join(&b"; "[..]);
        let store = self.0.read();
        let url = store.iter_any().next().and_then(|_| url.expose().parse().ok());
        let mut due = url.map_or(Vec::new(), |url| store.matches(&url));
        if due.is_empty() {
            return (!given.is_empty()).then_some(given);
        }
        due.sort_by_key(|cookie| (Reverse(cookie.path.len()), cookie.name()));
        let is_set = |pair: &str| due.iter().any(|it| pair.split('=').next() == Some(it.name()));
        let given = String::from_utf8_lossy(&given);
        let kept = given.split(';').map(str::trim).filter(|pair| !pair.is_empty() && !is_set(pair));
        let set = due.iter().map(|cookie| cookie.stripped().to_string());
        let pairs: Vec<_> = kept.map(String::from).chain(set).collect();
        Some(pairs.join("; ").into_bytes())
    }

    /// For masking: a cookie may be a credential.
    pub fn values(&self) -> Vec<String> {
        self.0.read().iter_any().map(|cookie| cookie.value_trimmed().to_owned()).collect()
    }
}

fn values_of<'a>(headers: &'a Headers, name: &str) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}
