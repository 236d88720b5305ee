//! The clients whose id is the URL of a metadata document: a cache, and the threads that fill it.
//! Strangers cannot push out, or keep anybody from using, a client that somebody has let in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::client::Client;
use super::fetch::Fetcher;
use crate::config::url::Url;
use crate::observe::Throttle;

const MAX_CACHED: usize = 256;
/// Each takes a thread. A client that somebody has let in may use as many again.
const MAX_FETCHES: usize = 16;
const MAX_FETCHES_OF_HOST: usize = 4;
const USUAL_LIFE: u64 = 5 * 60;
const MAX_LIFE: u64 = 24 * 60 * 60;

#[derive(Default)]
pub(super) struct Documents {
    fetcher: Fetcher,
    cache: Mutex<HashMap<String, Cached>>,
    /// The host of each fetch under way, and whether its client has been let in.
    fetching: Mutex<Vec<(String, bool)>>,
    warnings: Mutex<Throttle>,
}

struct Cached {
    client: Client,
    expires: Instant,
    approved: bool,
}

impl Documents {
    #[cfg(test)]
    pub(super) fn with(fetcher: Fetcher) -> Documents {
        Documents { fetcher, ..Documents::default() }
    }

    pub(super) fn cached(&self, id: &str, now: Instant) -> Option<Client> {
        self.cache.lock().get(id).filter(|it| now < it.expires).map(|it| it.client.clone())
    }

    pub(super) fn note_approved(&self, id: &str) {
        self.cache.lock().get_mut(id).into_iter().for_each(|cached| cached.approved = true);
    }

    /// Returns at once, and calls `then` with the client or with why there is none.
    pub(super) fn fetch(
        self: Arc<Self>,
        url: Url,
        then: impl FnOnce(Result<Client, String>) + Send + 'static,
    ) {
        let approved = self.cache.lock().get(url.expose()).is_some_and(|cached| cached.approved);
        let place = (url.host().to_ascii_lowercase(), approved);
        let busy = || Err("too many are being fetched; try again in a moment".into());
        if !self.take_place(&place) {
            return then(self.recently_approved(url.expose()).map_or_else(busy, Ok));
        }
        // `then` is handed over only once there is a thread to take it.
        let (hand_over, handed) = crossbeam_channel::bounded(1);
        let (own, own_place) = (self.clone(), place.clone());
        let spawned = std::thread::Builder::new().name("document".into()).spawn(move || {
            let client = own.load(&url);
            own.free_place(&own_place);
            handed.recv().map(|then: Box<dyn FnOnce(_) + Send>| then(client))
        });
        if spawned.is_ok() {
            let _ = hand_over.send(Box::new(then));
        } else {
            self.free_place(&place);
            then(busy());
        }
    }

    /// A copy that is out of date, for when strangers have taken every place.
    fn recently_approved(&self, id: &str) -> Option<Client> {
        let cache = self.cache.lock();
        let is_recent = |cached: &&Cached| cached.expires.elapsed().as_secs() < USUAL_LIFE;
        cache.get(id).filter(|it| it.approved).filter(is_recent).map(|it| it.client.clone())
    }

    fn take_place(&self, place: &(String, bool)) -> bool {
        let mut fetching = self.fetching.lock();
        let has_room = fetching.iter().filter(|other| other.1 == place.1).count() < MAX_FETCHES
            && fetching.iter().filter(|&other| other == place).count() < MAX_FETCHES_OF_HOST;
        fetching.extend(has_room.then(|| place.clone()));
        has_room
    }

    fn free_place(&self, place: &(String, bool)) {
        let mut fetching = self.fetching.lock();
        if let Some(at) = fetching.iter().position(|other| other == place) {
            fetching.swap_remove(at);
        }
    }

    fn load(&self, url: &Url) -> Result<Client, String> {
        let loaded = self.fetcher.get(url).and_then(|fetched| {
            let client = Client::from_document(url.expose(), &fetched.body)?;
            self.keep(url.expose(), &client, Instant::now() + life(&fetched.cache_control));
            Ok(client)
        });
        loaded.inspect_err(|cause| {
            let origin = url.origin();
            let line = format_args!("--oauth: cannot use a client's document at {origin}: {cause}");
            self.warnings.lock().warn(Instant::now(), line);
        })
    }

    fn keep(&self, id: &str, client: &Client, expires: Instant) {
        let mut cache = self.cache.lock();
        let approved = cache.remove(id).is_some_and(|old| old.approved);
        if cache.len() == MAX_CACHED {
            let least = cache.iter().min_by_key(|(_, it)| (it.approved, it.expires));
            let least = least.map(|(id, _)| id.clone()).unwrap_or_default();
            cache.remove(&least);
        }
        cache.insert(id.into(), Cached { client: client.clone(), expires, approved });
    }
}

fn life(cache_control: &str) -> Duration {
    let lower = cache_control.to_ascii_lowercase();
    let limits = lower.split(',').filter_map(|directive| match directive.trim() {
        "no-store" | "no-cache" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    });
    Duration::from_secs(limits.min().unwrap_or(USUAL_LIFE).min(MAX_LIFE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_kept_as_long_as_it_asks_within_a_day() {
        for (header, seconds) in [
            ("", USUAL_LIFE),
            ("public, Max-Age=60", 60),
            ("max-age=60, no-store", 0),
            ("max-age=18446744073709551615", MAX_LIFE),
        ] {
            assert_eq!(life(header).as_secs(), seconds, "{header}");
        }
    }

    #[test]
    fn strangers_do_not_push_out_a_client_that_was_let_in() {
        let (documents, now) = (Documents::default(), Instant::now());
        let client = Client { name: "a".into(), redirect_uris: Vec::new(), has_secret: false };
        documents.keep("own", &client, now + Duration::from_secs(1));
        documents.note_approved("own");
        for n in 0..2 * MAX_CACHED {
            documents.keep(&n.to_string(), &client, now + Duration::from_secs(MAX_LIFE));
        }
        assert_eq!(documents.cache.lock().len(), MAX_CACHED);
        assert_eq!(documents.cached("own", now), Some(client));
        assert_eq!(documents.cached("own", now + Duration::from_secs(1)), None);

        let id = "https://127.0.0.1:1/client.json";
        documents.keep(id, &documents.cached("own", now).unwrap(), now);
        documents.note_approved(id);
        while documents.take_place(&("127.0.0.1".into(), true)) {}
        let (sender, receiver) = crossbeam_channel::bounded(1);
        Arc::new(documents).fetch(Url::parse(id).unwrap(), move |it| sender.send(it).unwrap());
        assert_eq!(receiver.recv().unwrap().unwrap().name, "a");
    }

    #[test]
    fn fetches_are_bounded_by_host_and_in_all() {
        let documents = Documents::default();
        let taken =
            |host: &str| (0..99).filter(|_| documents.take_place(&(host.into(), false))).count();
        assert_eq!(["a", "b", "c", "d", "e"].map(taken), [4, 4, 4, 4, 0]);
        assert!(documents.take_place(&("a".into(), true)));
        documents.free_place(&("b".into(), false));
        assert_eq!(taken("e"), 1);
    }
}
