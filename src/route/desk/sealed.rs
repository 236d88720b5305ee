//! `requestState` and modern task ids. Each is wrapped in a signed value that names the caller
//! and the child, so that the next request reaches the child that can use it, and only theirs does.

use serde::{Deserialize, Serialize};

use super::merged::is_visible;
use super::steer::Target;
use super::{Call, Desk, MERGED};
use crate::mcp::{Fault, Reason};
use crate::route::mail::{Ending, Resume};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Message, Raw, quote};

/// Written as an array, to keep it short: the caller's tag, the server's slug and id, the process,
/// whether a call is parked, the child or the parked round, the expiry in Unix seconds, and the
/// child's own value as it spelled it.
#[derive(Serialize, Deserialize)]
struct Sealed(String, String, u32, u64, bool, Id, Option<u64>, Option<String>);

const TASK: [&[u8]; 1] = [b"task"];

/// A state opens only on a retry of the request that it came from.
fn state_binding(call: &Call) -> [&[u8]; 3] {
    [b"state", call.method.as_str().as_bytes(), &call.name]
}

impl Desk {
    fn caller_tag(&self, call: &Call) -> String {
        self.common.seal.sign(&call.identity.binding(&[b"caller"]), &[])
    }

    /// The reply with its state or task id wrapped, if it has one.
    pub(super) fn seal(
        &self,
        call: &Call,
        reply: &[u8],
        ending: Ending,
        cx: &Cx,
    ) -> Option<Vec<u8>> {
        let result = Raw(reply).get("result")?;
        if call.method.is_task() {
            let task = quote(&String::from_utf8_lossy(&call.name));
            return result
                .get("taskId")
                .map(|_| text::edit(reply, "result", &[("taskId", Some(task.as_bytes()))]));
        }
        let is_state = ending.outcome == Reason::InputRequired;
        let key = if is_state { "requestState" } else { "taskId" };
        let own = result
            .get(key)
            .filter(|own| own.is_string())
            .map(|own| String::from_utf8_lossy(own.0).into_owned());
        let (parked, id) = match ending.resume? {
            Resume::Parked(round) => (true, round),
            Resume::Child(child) => (false, own.as_ref().map(|_| child)?),
        };
        let life = self.plan.at(call.counted).map_or(0, |served| served.spec.timeout.as_secs() + 1);
        let (slug, server) =
            (self.plan.slugs[call.counted].clone(), call.pool.as_ref()?.pool.server);
        let sealed = Sealed(
            self.caller_tag(call),
            slug,
            server,
            self.common.boot,
            parked,
            id,
            is_state.then(|| cx.unix() + life),
            own,
        );
        let state = state_binding(call);
        let signed = self
            .common
            .seal
            .sign(if is_state { &state } else { &TASK }, &serde_json::to_vec(&sealed).ok()?);
        Some(text::edit(reply, "result", &[(key, Some(quote(&signed).as_bytes()))]))
    }

    /// Checks a wrapped value, and aims at the child that it names while that may still live.
    fn unseal(
        &self,
        what: &str,
        call: &Call,
        binding: &[&[u8]],
        signed: &[u8],
        cx: &Cx,
    ) -> Result<(Target, Option<String>), Fault> {
        let invalid = |why: &str| Fault::new(Reason::InvalidParams, format!("{what} {why}"));
        let sealed = self
            .common
            .seal
            .open(binding, signed)
            .and_then(|payload| serde_json::from_slice(&payload).ok());
        let Some(Sealed(caller, slug, server, boot, parked, id, expiry, own)) =
            sealed.filter(|_| call.revision.is_modern())
        else {
            return Err(invalid("was not issued here for this request"));
        };
        let served =
            self.plan.named(&slug).filter(|served| call.slot == MERGED || call.slot == served.slot);
        let served = served.filter(|served| {
            caller == self.caller_tag(call) && is_visible(served, &call.identity, call.revision)
        });
        let served = served.ok_or_else(|| invalid("is not known").status(404))?;
        let ours = boot == self.common.boot;
        if expiry.is_some_and(|expiry| cx.unix() > expiry) || (parked && !ours) {
            return Err(invalid("has expired (timeout), or its call waits in another process"));
        }
        let mut target = Target::new(served, &call.identity, false, cx)?;
        if ours && (parked || server == served.id) {
            (target.server, target.home) = (server, cx.loop_of(id));
            target.resume = Some(if parked { Resume::Parked(id) } else { Resume::Child(id) });
        }
        Ok((target, own))
    }

    pub(super) fn open_state(
        &self,
        call: &Call,
        state: Raw,
        request: Message,
        target: &mut Target,
        cx: &Cx,
    ) -> Result<(), Fault> {
        let (named, own) = self.unseal(
            "requestState",
            call,
            &state_binding(call),
            &state.unquoted().unwrap_or_default(),
            cx,
        )?;
        if named.slot != target.slot {
            return Err(Fault::new(Reason::InvalidParams, "requestState is from another server"));
        }
        (target.server, target.home, target.resume) = (named.server, named.home, named.resume);
        own.map_or(Ok(()), |own| target.edit(request, &[("requestState", Some(own.as_bytes()))]))
    }

    pub(super) fn open_task(
        &self,
        call: &Call,
        request: Message,
        cx: &Cx,
    ) -> Result<Target, Fault> {
        let (mut target, own) = self.unseal("taskId", call, &TASK, &call.name, cx)?;
        target.edit(request, &[("taskId", own.as_ref().map(String::as_bytes))])?;
        Ok(target)
    }
}
