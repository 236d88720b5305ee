//! Reloads that have been asked for and have not ended. One that runs commands does so on a thread
//! of its own, so that the main thread goes on spawning, reaping and answering signals.

use std::sync::Arc;

use crossbeam_channel::Sender;

use crate::config::Config;
use crate::reactor::{Shared, SupervisorMsg};
use crate::route::Plan;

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

pub fn keep_fixed_settings(config: &mut Config, old: &Config) {
    keep_setting("listen", &mut config.listen, &old.listen);
    keep_setting("control", &mut config.control, &old.control);
    keep_setting("threads", &mut config.threads, &old.threads);
    keep_setting("otlp-endpoint", &mut config.tracing, &old.tracing);
    keep_setting("log-format", &mut config.log_format, &old.log_format);
    keep_setting("audit-log", &mut config.audit_log, &old.audit_log);
    let secret_file = &mut config.access.session_secret_file;
    keep_setting("session-secret-file", secret_file, &old.access.session_secret_file);
    keep_setting("grants-file", &mut config.access.grants_file, &old.access.grants_file);
}

/// Undoes a change to a setting that a reload cannot apply.
fn keep_setting<T: Clone + PartialEq>(setting: &str, new: &mut T, old: &T) {
    if new != old {
        log::warn!("a change to {setting} takes effect at the next start");
        new.clone_from(old);
    }
}

/// A changed server keeps its children, and its id, unless they could see the change.
pub fn describe_changes(old: &Plan, new: &Plan) -> String {
    let (mut changed, mut restarted, mut untouched) = (0, 0, 0);
    for now in &new.backends {
        match old.named(&now.spec.slug) {
            None => {}
            Some(was) if was.id != now.id => (changed, restarted) = (changed + 1, restarted + 1),
            Some(was) if was.spec != now.spec => changed += 1,
            Some(_) => untouched += 1,
        }
    }
    let [added, removed] = [new, old].map(|plan| plan.backends.len() - changed - untouched);
    format!(
        "reloaded: {added} added, {changed} changed, {removed} removed, {untouched} untouched; \
         {restarted} restarted"
    )
}
