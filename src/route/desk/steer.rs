//! Where a call goes: to which pool, or nowhere because the desk can answer it.

use std::sync::Arc;

use super::calls::Params;
use super::catalog::{Found, Reader};
use super::negotiate::level_of;
use super::{Call, Desk, MERGED};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Reason};
use crate::route::mail::{Asker, Resume};
use crate::route::plan::{Identity, Served, Tenant};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, OwnedMessage, Raw};

pub(super) enum Step {
    Send(Target),
    /// With this result.
    Answer(Vec<u8>),
    /// For a list that is being fetched.
    Wait,
}

pub(super) struct Target {
    pub server: u32,
    pub slot: usize,
    pub home: usize,
    pub tenant: Tenant,
    pub rename: Option<Arc<[u8]>>,
    pub resume: Option<Resume>,
    /// The request, where more than a splice had to change.
    pub rewritten: Option<OwnedMessage>,
}

impl Target {
    #[inline]
    pub fn new(
        served: &Served,
        identity: &Identity,
        in_session: bool,
        cx: &Cx,
    ) -> Result<Target, Fault> {
        let me = cx.post.me;
        Ok(Target {
            server: served.id,
            slot: served.slot,
            home: if in_session { served.home_of_session(me) } else { served.home_of_call(me) },
            tenant: served.tenant(identity).map_err(|header| {
                Fault::new(
                    Reason::Forbidden,
                    format!("this server needs the header {header} (env-from-header)"),
                )
            })?,
            rename: None,
            resume: None,
            rewritten: None,
        })
    }

    /// Changes members of the request's params.
    pub fn edit(
        &mut self,
        request: Message,
        changes: &[(&str, Option<&[u8]>)],
    ) -> Result<(), Fault> {
        self.rewritten = Some(text::rewrite(
            self.rewritten.as_ref().map_or(request, OwnedMessage::message),
            "params",
            changes,
        )?);
        Ok(())
    }
}

/// A filtered tool is refused in the same words as one that does not exist.
pub(super) fn unknown(what: &str, name: &[u8]) -> Fault {
    Fault::new(Reason::InvalidParams, format!("unknown {what}: {}", text::brief(name))).status(200)
}

impl Desk {
    #[inline]
    pub(super) fn steer(
        &mut self,
        id: Id,
        call: &mut Call,
        asker: &Asker,
        request: Message,
        params: Params,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        let modern = call.revision.is_modern();
        let mut target = match call.method {
            Method::Ping => return Ok(Step::Answer(b"{}".to_vec())),
            Method::SetLevel => {
                let level = level_of(
                    request
                        .get(Field::Params)
                        .and_then(|params| params.get("level"))
                        .unwrap_or(Raw(b"null")),
                )?;
                self.set_level(asker.owner, level, cx);
                return Ok(Step::Answer(b"{}".to_vec()));
            }
            method if method.is_task() && modern => self.open_task(call, request, cx)?,
            _ => {
                let reader =
                    Reader { call: id, since: call.started, identity: &call.identity, asker };
                let step = match call.slot {
                    MERGED => self.steer_merged(call, &reader, request, params, cx)?,
                    _ => self.steer_direct(call, &reader, request, params, cx)?,
                };
                let Step::Send(target) = step else { return Ok(step) };
                target
            }
        };
        if request.span(Field::RequestState).is_some()
            || request.span(Field::Task).is_some()
            || call.method != Method::ToolsCall
        {
            self.adjust(call, asker, request, &mut target, cx)?;
        }
        Ok(Step::Send(target))
    }

    /// What tasks, retries and subscriptions need on their way out.
    fn adjust(
        &mut self,
        call: &Call,
        asker: &Asker,
        request: Message,
        target: &mut Target,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let modern = call.revision.is_modern();
        let has_tasks = call.slot != MERGED
            && self.plan.at(call.slot).is_some_and(|served| served.spec.mode == Mode::Session);
        if call.method.is_task() && !modern && !has_tasks {
            let cause = "any client could list a shared child's tasks; use --mode session, on the server's own route";
            return Err(Fault::new(
                Reason::UnknownMethod,
                format!("{} is not served: {cause}", call.method),
            ));
        }
        if request.span(Field::Task).is_some() && !has_tasks {
            target.edit(request, &[("task", None)])?;
        }
        if let Some(state) = request.get(Field::RequestState).filter(|state| !state.is_null()) {
            self.open_state(call, state, request, target, cx)?;
        }
        match call.method {
            Method::Subscribe | Method::Unsubscribe if call.name.is_empty() => {
                Err(Fault::new(Reason::InvalidParams, format!("{} lacks params.uri", call.method)))
            }
            Method::Subscribe => self.note_uri(asker.owner, target.slot, &call.name),
            Method::Unsubscribe => {
                self.forget_uri(asker.owner, call);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn steer_direct(
        &mut self,
        call: &Call,
        reader: &Reader,
        request: Message,
        params: Params,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        let served = self
            .plan
            .at(call.slot)
            .filter(|served| served.admits(&call.identity.caller) && !served.spec.envelope);
        let served = served.ok_or_else(super::reloaded_away)?;
        if served.spec.mode == Mode::Session && !reader.asker.in_session {
            // The call was held while a reload changed the mode.
            let cause = "the server now needs a session (mode session)";
            return Err(Fault::new(Reason::Unavailable, cause));
        }
        // Before the list is fetched, which would start a child for a caller without the header.
        let target = Target::new(served, &call.identity, reader.asker.in_session, cx)?;
        if call.method == Method::ToolsCall {
            let filter = &served.spec.tools;
            if !filter.is_open()
                && (call.name.is_empty() || !filter.permits(&String::from_utf8_lossy(&call.name)))
            {
                return Err(unknown("tool", &call.name));
            }
            if let Some(headers) = params {
                // A tool that the list does not show has no headers that we could know of.
                let arguments = request.get(Field::Arguments);
                if let Found::Wait = self.catalog.checked_tool(
                    served,
                    reader,
                    &call.name,
                    false,
                    Some((arguments, headers)),
                    cx,
                )? {
                    return Ok(Step::Wait);
                }
            }
        }
        Ok(Step::Send(target))
    }
}
