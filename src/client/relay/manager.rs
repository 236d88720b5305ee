//! Owns the current legacy session, and replaces it when the remote has lost it. A call is sent
//! again in the new session only if the remote certainly refused it without running it.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use parking_lot::{Mutex, MutexGuard};

use super::calls::{Call, Calls};
use super::error::{RemoteError, RemoteResult};
use super::events::{Reconnect, STREAM_OPEN_WAIT};
use super::legacy::Legacy;
use super::log::log_sparingly;
use super::loss::Loss;
use super::opener::Opener;
use super::remote::{BACKGROUND_TIMEOUT, Remote};
use super::replay::Replay;
use super::session::Session;
use super::stdout::emit_list_changes;
use super::threads::spawn_reader;
use crate::client::http::CancelToken;
use crate::mcp::{Fault, Method, Reason, Transport, jsonrpc};
use crate::wire::{Field, OwnedMessage, Raw};

/// How often a call that waits for a renewal looks whether it has been cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(100);
/// The limit on checking whether a session is lost, for which a failed call waits.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SessionManager {
    remote: Arc<Remote>,
    calls: Arc<Calls>,
    legacy: Legacy,
    opener: Opener,
    current: Mutex<Option<Current>>,
    /// Cancelled at the end of stdin.
    closing: CancelToken,
}

/// The session, and the requests to replay in its replacement.
struct Current {
    session: Arc<Session>,
    initialize_params: Vec<u8>,
    replay: Replay,
}

impl SessionManager {
    pub fn new(
        remote: Arc<Remote>,
        calls: Arc<Calls>,
        legacy: Legacy,
        opener: Opener,
    ) -> Arc<SessionManager> {
        let (current, closing) = (Mutex::default(), CancelToken::new());
        Arc::new(SessionManager { remote, calls, legacy, opener, current, closing })
    }

    /// The latest session, which may have ended.
    pub fn current(&self) -> Option<Arc<Session>> {
        self.current.lock().as_ref().map(|current| current.session.clone())
    }

    pub fn opener(&self) -> &Opener {
        &self.opener
    }

    /// Forwards the client's `initialize`. If it succeeds, its session replaces any earlier one.
    pub fn initialize(&self, call: &Call, forced: Option<Transport>) -> RemoteResult<OwnedMessage> {
        let (session, reply) = self.opener.open(call, forced)?;
        if reply.message().get(Field::Result).is_some() {
            let params = call.request().get(Field::Params).unwrap_or(Raw(b"{}")).0;
            let new =
                Current { session, initialize_params: params.into(), replay: Replay::default() };
            if let Some(old) = self.current.lock().replace(new) {
                old.session.end();
            }
        }
        Ok(reply)
    }

    /// Forwards the client's `notifications/initialized`.
    pub fn initialized(self: &Arc<Self>, notification: &OwnedMessage) {
        self.current().inspect(|session| self.activate(session, notification.message().bytes));
    }

    pub fn call(self: &Arc<Self>, call: &Call) -> RemoteResult<OwnedMessage> {
        let session = self.live_session(call.token())?;
        let mut outcome = self.legacy.call(&session, call);
        let is_due_again = match loss_of(&outcome) {
            Loss::Certain { unrun } if session.can_be_lost() => {
                session.end();
                unrun
            }
            Loss::Possible { status, unrun } if session.can_be_lost() => {
                self.replace_if_lost(&session, status) && unrun
            }
            _ => false,
        };
        if is_due_again {
            outcome = self.legacy.call(&self.live_session(call.token())?, call);
        }
        outcome.inspect(|reply| self.record_for_replay(call, reply))
    }

    /// After an error with `status`, replaces the session if harmless requests fail in it too and a
    /// new one works. An outage or an expired token so costs no session. Returns whether it ended.
    fn replace_if_lost(self: &Arc<Self>, session: &Arc<Session>, status: u16) -> bool {
        let is_broken = |cancel: &CancelToken| {
            let fails = |method| {
                let call = self.calls.open_internal(method, b"{}", cancel);
                match loss_of(&self.legacy.call(session, &call)) {
                    Loss::Certain { .. } => true,
                    Loss::Possible { status: again, .. } => again == status,
                    Loss::No => false,
                }
            };
            // A server that says 200 has made the session anew, and allows a ping before
            // initialize. Another may refuse every ping.
            (status == 200 || fails(Method::Ping)) && fails(Method::ToolsList)
        };
        let replace = |cancel: &CancelToken| {
            let mut current = self.lock_current(cancel).ok()?;
            let current = current.as_mut().filter(|it| Arc::ptr_eq(&it.session, session))?;
            self.renew(current, cancel).ok()
        };
        session.check_once(|| {
            if self.closing.with_timeout(CHECK_TIMEOUT, is_broken)
                && self.closing.with_timeout(BACKGROUND_TIMEOUT, replace).is_some()
            {
                session.end();
            }
        });
        session.has_ended()
    }

    pub fn send_one_way(&self, session: &Session, body: &[u8]) {
        self.legacy.send_one_way(session, body);
    }

    /// From now on, only a call that needs a session renews one.
    pub fn stop_background_renewal(&self) {
        self.closing.cancel();
    }

    pub fn close(&self) {
        self.current().inspect(|session| self.legacy.close(session));
    }

    /// Opens the session's stream, and then sends `initialized`. The order matters: a server may
    /// ask for roots at once, and drops a request for which it has no stream.
    fn activate(self: &Arc<Self>, session: &Arc<Session>, initialized: &[u8]) {
        let (opening, opened) = bounded(0);
        let (manager, shared) = (self.clone(), session.clone());
        if let Err(fault) = spawn_reader(move || manager.watch(&shared, opening)) {
            log_sparingly(&fault.message);
        }
        let _ = opened.recv_timeout(STREAM_OPEN_WAIT);
        self.legacy.send_one_way(session, initialized);
    }

    /// Reads the session's stream, and renews the session as soon as it is lost. Waiting for the
    /// next call would make the client miss notifications until then.
    fn watch(self: &Arc<Self>, session: &Arc<Session>, opening: Sender<()>) {
        let suspect = |status| _ = self.replace_if_lost(session, status);
        self.legacy.keep_stream_open(session, opening, suspect);
        session.streamless().cancel();
        let mut reconnect = Reconnect::default();
        while session.has_ended() && reconnect.wait(&self.closing) {
            if self.live_session(&self.closing).is_ok() {
                break;
            }
        }
    }

    /// Returns the session, after renewing it if it has ended. Other calls wait on the lock.
    fn live_session(self: &Arc<Self>, cancel: &CancelToken) -> Result<Arc<Session>, Fault> {
        const NONE: &str = "there is no session: initialize comes first";
        let mut current = self.lock_current(cancel)?;
        let none = || self.remote.errors().fault(Reason::InvalidRequest, NONE);
        let current = current.as_mut().ok_or_else(none)?;
        if current.session.has_ended() {
            let renew = |cancel: &CancelToken| self.renew(current, cancel);
            cancel.with_timeout(BACKGROUND_TIMEOUT, renew).map_err(renewal_failed)?;
        }
        Ok(current.session.clone())
    }

    fn lock_current(&self, cancel: &CancelToken) -> Result<MutexGuard<'_, Option<Current>>, Fault> {
        while !cancel.is_cancelled() {
            if let Some(current) = self.current.try_lock_for(CANCEL_CHECK) {
                return Ok(current);
            }
        }
        Err(self.remote.errors().cut_short())
    }

    fn renew(self: &Arc<Self>, current: &mut Current, cancel: &CancelToken) -> Result<(), Fault> {
        self.remote.expire_headers();
        let call = self.calls.open_internal(Method::Initialize, &current.initialize_params, cancel);
        let opened = self.opener.open(&call, Some(current.session.transport()));
        drop(call);
        let (session, reply) = opened.map_err(RemoteError::into_fault)?;
        let refused = || self.remote.errors().fault(Reason::Unavailable, "it refused initialize");
        let result = reply.message().get(Field::Result).ok_or_else(refused)?;
        current.session = session.clone();
        self.activate(&session, &jsonrpc::notification(Method::Initialized, None));
        // The subscriptions are everybody's, so cancelling the call that began this must not stop it.
        self.closing.with_timeout(BACKGROUND_TIMEOUT, |cancel| {
            for (method, params) in current.replay.requests() {
                let call = self.calls.open_internal(method, params, cancel);
                if let Err(error) = self.legacy.call(&session, &call) {
                    log_sparingly(&format!("{method} was not renewed: {error}"));
                }
            }
        });
        let origin = self.remote.origin();
        log_sparingly(&format!("{origin}: the session was lost, and has been made again"));
        // The remote may have restarted with different lists.
        let changes = |list: &str| result.get("capabilities")?.get(list)?.get("listChanged");
        emit_list_changes("{}", |list| changes(list).is_some_and(Raw::is_true));
        Ok(())
    }

    fn record_for_replay(&self, call: &Call, reply: &OwnedMessage) {
        let method = call.method();
        if Replay::concerns(method)
            && (method == Method::Unsubscribe || reply.message().get(Field::Result).is_some())
            && let Some(current) = self.current.lock().as_mut()
            && !current.replay.record(method, call.request())
        {
            log_sparingly(&format!("too much is subscribed to: this {method} will not be renewed"));
        }
    }
}

fn loss_of(outcome: &RemoteResult<OwnedMessage>) -> Loss {
    outcome.as_ref().map_or_else(RemoteError::loss, |reply| Loss::of_reply(reply.message()))
}

/// The waiting call has not run, so it must not get a reason which says that it may have.
fn renewal_failed(fault: Fault) -> Fault {
    let is_unauthorized = fault.reason == Reason::Unauthorized;
    let reason = if is_unauthorized { Reason::Unauthorized } else { Reason::Unavailable };
    let message = format!("the session was lost, and a new one failed: {}", fault.message);
    Fault { data: fault.data, ..Fault::new(reason, message) }
}
