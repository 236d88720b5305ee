//! Deciding where a call goes: to which server, or nowhere because the frontend can answer it.

use super::call::Request;
use super::catalog::{Catalog, Found, Query};
use super::merged::Merged;
use super::negotiate::parse_level;
use super::policy::{Grant, Policy, denied};
use super::sessions::{Session, Sessions};
use super::target::{Decision, Target};
use super::{lookup, signed};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::route::Cx;
use crate::route::lists::{ListKind, Name};
use crate::wire::{Field, Raw};

/// Chooses the call's server, and asks the policy whether it may go there.
pub fn route<'a>(
    request: &Request,
    sessions: &mut Sessions,
    catalog: &mut Catalog,
    cx: &mut Cx<'a>,
) -> Result<Decision<(Target, Grant<'a>)>, Fault> {
    let Request { call, message, .. } = *request;
    let mut target = match call.method {
        Method::Ping => return Ok(Decision::empty_result()),
        Method::SetLevel => {
            let level = parse_level(jsonrpc::param(message, "level").unwrap_or(Raw(b"null")))?;
            session_of(request, sessions).into_iter().for_each(|own| own.set_level(level, cx));
            return Ok(Decision::empty_result());
        }
        method if method.is_task() && call.revision.is_modern() => signed::open_task(request, cx)?,
        _ if call.endpoint.is_merged() => {
            match Merged::new(request, catalog, cx.plan).route(sessions, cx)? {
                Decision::Send(target) => target,
                Decision::Answer(result) => return Ok(Decision::Answer(result)),
                Decision::Wait(wait) => return Ok(Decision::Wait(wait)),
            }
        }
        _ => Target::new(call.endpoint),
    };
    let task_tool = target.task_tool.take();
    let own = target.rename.as_deref().or(task_tool.as_deref()).and_then(|it| Raw(it).unquoted());
    let tool = match call.method {
        Method::ToolsCall => Some(own.as_deref().unwrap_or(&call.name)),
        // Anyone may stop what they have started.
        Method::TasksGet | Method::TasksUpdate => own.as_deref(),
        _ => None,
    };
    let grant = Policy::admit(cx.plan, request, target.server, tool, catalog.views())?;
    // The list is fetched only for a call that was admitted, since fetching may start a child.
    let may_need_task = || grant.backend.has_legacy_tasks() && !serves_tasks(request, &grant);
    // The merged endpoint has looked its tool up already, to find the server.
    if let Some(tool) = tool.filter(|_| grant.is_read_only && target.rename.is_none()) {
        let params = request.params.filter(|_| call.method == Method::ToolsCall);
        let request = Request { params, ..*request };
        let tools = Query::new(grant.backend, &request, ListKind::Tools);
        match lookup::read_only(catalog, tools, Name::Own(tool), cx)? {
            Found::Here { needs_task, .. } => {
                target.needs_task = needs_task
                    && call.method == Method::ToolsCall
                    && !serves_tasks(&request, &grant);
            }
            Found::Wait(wait) => return Ok(Decision::Wait(wait)),
            Found::Late(fault) => return Err(fault),
            Found::Failed(cause) => return Err(Fault::new(Reason::Unavailable, cause)),
            Found::Missing | Found::Denied => return Err(denied(call)),
        }
    } else if call.method == Method::ToolsCall
        && !call.endpoint.is_merged()
        && (request.params.is_some() || may_need_task())
    {
        // A tool that the list does not show has no headers that we could check.
        let tools = Query::new(grant.backend, request, ListKind::Tools);
        match catalog.lookup(tools, Name::Own(&call.name), cx)? {
            Found::Wait(wait) => return Ok(Decision::Wait(wait)),
            Found::Late(fault) => return Err(fault),
            Found::Here { needs_task, .. } => target.needs_task = needs_task,
            Found::Missing | Found::Denied | Found::Failed(_) => {}
        }
    }
    let has = |field| message.span(field).is_some();
    if call.method != Method::ToolsCall || has(Field::RequestState) || has(Field::Task) {
        target.task_tool = task_tool;
        prepare_tasks(request, &mut target, &grant)?;
        if let Some(state) = message.get(Field::RequestState).filter(|state| !state.is_null()) {
            signed::pin_retry(request, state, &mut target, cx)?;
        }
        remember_uri(request, &target, sessions, cx)?;
    }
    Ok(Decision::Send((target, grant)))
}

fn session_of<'a>(request: &Request, sessions: &'a mut Sessions) -> Option<&'a mut Session> {
    sessions.get(request.client.owner.session()?)
}

/// Legacy tasks are served only by a child that the client has to itself.
fn serves_tasks(request: &Request, grant: &Grant) -> bool {
    !request.call.endpoint.is_merged() && grant.backend.spec.mode == Mode::Session
}

/// Where tasks are not served, their methods are refused, and a call that asks to be a task gets a
/// plain result.
fn prepare_tasks(request: &Request, target: &mut Target, grant: &Grant) -> Result<(), Fault> {
    let call = request.call;
    if serves_tasks(request, grant) {
        return Ok(());
    }
    if call.method.is_task() && !call.revision.is_modern() {
        let why = "any client could list a shared child's tasks";
        let remedy = "use --mode session, on the server's own route";
        let cause = format!("{} is not served: {why}; {remedy}", call.method);
        return Err(Fault::new(Reason::UnknownMethod, cause));
    }
    match request.message.span(Field::Task) {
        Some(_) => target.edit(request.message, &[("task", None)]),
        None => Ok(()),
    }
}

/// The session remembers its subscriptions, so that a reload can give them to new pools.
fn remember_uri(
    request: &Request,
    target: &Target,
    sessions: &mut Sessions,
    cx: &mut Cx,
) -> Result<(), Fault> {
    let call = request.call;
    match (call.method, session_of(request, sessions)) {
        (Method::Subscribe | Method::Unsubscribe, _) if call.name.is_empty() => {
            let cause = format!("{} lacks params.uri", call.method);
            return Err(Fault::new(Reason::InvalidParams, cause));
        }
        (Method::Subscribe, Some(own)) => {
            own.subscriptions().subscribe(&call.name, target.server)?;
            let id = own.id();
            sessions.room().reserve(id, 0, cx)?;
        }
        (Method::Unsubscribe, Some(own)) => own.unsubscribe(&call.name),
        _ => {}
    }
    Ok(())
}
