//! Under `connect --login`, answers for the remote while the user is in the browser, since a client
//! allows only seconds for a handshake or a list. Once there is a login it has `connect` replace
//! this relay. The gateway then finds the remote's era, and announces that the lists have changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use rustix::process::{Signal, getppid, kill_process};

use super::bearer::Bearer;
use super::calls::Call;
use super::log::log_sparingly;
use super::pending::Pending;
use super::threads::spawn_reader;
use crate::client::settings::StandInSettings;
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo, jsonrpc, provisional};
use crate::route::ListKind;
use crate::wire::{Field, OwnedMessage};

/// How long after a login begins a handshake or a list still waits. A browser that is logged in
/// already is back by then, and the client gets the remote's own answers.
const BRIEF: Duration = Duration::from_secs(3);
/// How long any other call waits. The SDKs give one up after 60 seconds.
const LONG: Duration = Duration::from_secs(50);
const CHECK: Duration = Duration::from_millis(100);

pub struct StandIn {
    bearer: Arc<Bearer>,
    parent: u32,
    /// The handshake was ours, so no call can go to the remote.
    has_shaken_hands: AtomicBool,
    watching: Once,
}

impl StandIn {
    pub fn new(bearer: Arc<Bearer>, settings: StandInSettings) -> StandIn {
        let (parent, has_shaken_hands) = (settings.parent, AtomicBool::new(false));
        StandIn { bearer, parent, has_shaken_hands, watching: Once::new() }
    }

    pub fn has_shaken_hands(&self) -> bool {
        self.has_shaken_hands.load(Ordering::Relaxed)
    }

    pub fn patience(method: Method, login: &Pending) -> Duration {
        match is_handshake(method) || method.is_list() {
            true => BRIEF.saturating_sub(login.age()),
            false => LONG,
        }
    }

    /// Answers a call that has run out of patience.
    pub fn take_over(&self, call: &Call, login: &Pending) -> Result<OwnedMessage, Fault> {
        let method = call.method();
        let is_step_up = login.need.challenge.as_ref().is_some_and(|it| it.is_step_up);
        // A new relay would cost the client its session, for the sake of one list.
        if !is_handshake(method) && (is_step_up || !method.is_list()) {
            return Err(self.unfinished());
        }
        self.has_shaken_hands.fetch_or(is_handshake(method), Ordering::Relaxed);
        self.watching.call_once(|| {
            let (bearer, need, parent) = (self.bearer.clone(), login.need.clone(), self.parent);
            let watch = move || {
                while !bearer.is_met(&need) {
                    std::thread::sleep(CHECK);
                }
                let connect = getppid().filter(|pid| pid.as_raw_pid() as u32 == parent);
                let _ = connect.map(|pid| kill_process(pid, Signal::HUP));
            };
            spawn_reader(watch).unwrap_or_else(|fault| log_sparingly(&fault.message));
        });
        self.answer(call)
    }

    /// Answers as a legacy server that has every capability, and nothing in its lists.
    pub fn answer(&self, call: &Call) -> Result<OwnedMessage, Fault> {
        let modern = match call.request().get(Field::ProtocolVersion) {
            Some(_) => r#","resultType":"complete","ttlMs":0,"cacheScope":"private""#,
            None => "",
        };
        let result = match (call.method(), ListKind::listed_by(call.method()).map(ListKind::member))
        {
            (_, Some(key)) => provisional::mark(format!(r#"{{"{key}":[]{modern}}}"#).as_bytes()),
            (Method::Initialize, _) => {
                let asked = jsonrpc::param(call.request(), "protocolVersion");
                let asked = asked.and_then(|it| Revision::parse(&it.unquoted()?));
                let revision =
                    asked.filter(|it| !it.is_modern()).unwrap_or(Revision::NEWEST_LEGACY);
                provisional::mark(&ServerInfo::merged().initialize_result(revision, false))
            }
            (Method::Discover, _) => {
                return Err(Fault::new(Reason::UnknownMethod, "not logged in yet"));
            }
            (Method::Ping | Method::SetLevel | Method::Subscribe | Method::Unsubscribe, _) => {
                b"{}".into()
            }
            _ => return Err(self.unfinished()),
        };
        jsonrpc::scan(jsonrpc::result(call.id(), &result))
    }

    fn unfinished(&self) -> Fault {
        let command = self.bearer.command();
        let advice = format!("finish it in the browser, or run `{command}`, and then call again");
        Fault::new(Reason::Unauthorized, format!("the login is not complete: {advice}"))
    }
}

fn is_handshake(method: Method) -> bool {
    matches!(method, Method::Initialize | Method::Discover)
}
