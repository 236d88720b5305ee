//! A login that calls wait for. It runs on a thread of its own, so that it outlasts them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{at, never, select_biased};

use super::bearer::Need;
use crate::client::http::CancelToken;

pub struct Pending {
    pub need: Need,
    began: Instant,
    ended: CancelToken,
    outcome: OnceLock<Result<(), String>>,
}

impl Pending {
    pub fn new(need: Need) -> Arc<Pending> {
        let (began, ended) = (Instant::now(), CancelToken::new());
        Arc::new(Pending { need, began, ended, outcome: OnceLock::new() })
    }

    pub fn outcome(&self) -> Option<&Result<(), String>> {
        self.outcome.get()
    }

    pub fn end(&self, outcome: Result<(), String>) {
        let _ = self.outcome.set(outcome);
        self.ended.cancel();
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    /// `None` if the user is still in the browser after `limit`, or the call is cancelled.
    pub fn wait(
        &self,
        limit: Option<Duration>,
        cancel: &CancelToken,
    ) -> Option<Result<(), String>> {
        select_biased! {
            recv(cancel.signal()) -> _ => return None,
            recv(self.ended.signal()) -> _ => {}
            recv(limit.map_or_else(never, |limit| at(Instant::now() + limit))) -> _ => {}
        }
        self.outcome.get().cloned()
    }
}
