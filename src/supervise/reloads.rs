//! Reloads that have been asked for and have not ended. One that runs commands does so on a thread
//! of its own, so that the main thread goes on spawning, reaping and answering signals.

use std::sync::Arc;

use crossbeam_channel::Sender;

use crate::config::Config;
use crate::reactor::{Shared, SupervisorMsg};

/// What reading the configuration again gives.
pub enum Reread {
    Now(Box<Config>),
    /// The rest of the work may block for long.
    Later(Box<dyn FnOnce() -> Result<Config, String> + Send>),
}

pub type Reader<'a> = &'a dyn Fn() -> Result<Reread, String>;

/// Takes what has changed, or why nothing has.
pub type Answer = Sender<Result<String, String>>;

/// Each field holds those who wait for that reload's outcome.
#[derive(Default)]
pub struct Reloads {
    current: Option<Vec<Answer>>,
    /// Asked for since the current one read the files, so that one cannot answer for it.
    next: Option<Vec<Answer>>,
}

impl Reloads {
    pub fn ask(&mut self, answer: Option<Answer>) {
        self.next.get_or_insert_default().extend(answer);
    }

    /// Whether a reload is due. If so, it is now the current one.
    pub fn begin(&mut self) -> bool {
        let is_due = self.current.is_none() && self.next.is_some();
        if is_due {
            self.current = self.next.take();
        }
        is_due
    }

    pub fn end(&mut self, outcome: &Result<String, String>) {
        for answer in self.current.take().into_iter().flatten() {
            let _ = answer.send(outcome.clone());
        }
    }
}

/// `None` if the result will come as [`SupervisorMsg::Reread`].
pub fn read(reader: Reader, shared: &Arc<Shared>) -> Option<Result<Box<Config>, String>> {
    let rest = match reader() {
        Ok(Reread::Now(config)) => return Some(Ok(config)),
        Ok(Reread::Later(rest)) => rest,
        Err(cause) => return Some(Err(cause)),
    };
    let shared = shared.clone();
    let finish = move || shared.supervisor.send(SupervisorMsg::Reread(rest().map(Box::new)));
    let thread = std::thread::Builder::new().name("reload".to_owned()).spawn(finish);
    thread.err().map(|error| Err(format!("cannot start a thread (ulimit -u): {error}")))
}
