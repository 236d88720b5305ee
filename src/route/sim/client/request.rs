//! The requests that clients make up: a method, a name and further params.
//! A request has no id or nonce until `Front` enters it in the ledger.

use crate::mcp::Method;
use crate::route::EndpointId;
use crate::route::sim::ledger::PADDING;
use crate::route::sim::setup::{NAMES, TOOLS, pick};
use crate::route::sim::user::User;
use crate::route::sim::world::World;

/// What a request is, less its id and nonce.
pub struct Request {
    pub method: Method,
    /// Its tool, prompt, resource or task.
    pub name: String,
    /// Further members of `params`, each with a comma before it.
    pub more: String,
    pub root: Option<usize>,
    /// The call that made its task.
    pub task: Option<usize>,
}

/// The name of a server behind the client's endpoint, or of one that may have been.
fn server_name(world: &mut World, user: usize) -> String {
    match world.users[user].endpoint {
        EndpointId::MERGED => {
            world.rng.choice(&world.plan.backends).map_or(NAMES[0], |s| &s.spec.name).to_owned()
        }
        endpoint => world.plan.slug(endpoint).to_owned(),
    }
}

fn tool(world: &mut World, user: usize) -> String {
    let is_merged = world.users[user].endpoint.is_merged();
    let tool = TOOLS[usize::from(!world.calm && world.one_in(4))];
    if is_merged { format!("{}__{tool}", server_name(world, user)) } else { tool.into() }
}

pub fn uri(world: &mut World, user: usize) -> String {
    format!("{}://{}", server_name(world, user), world.rng.u8(..2))
}

fn pad(bytes: usize) -> String {
    char::from(PADDING).to_string().repeat(bytes)
}

impl Request {
    pub fn new(method: Method, name: &str, more: &str) -> Request {
        Request { method, name: name.to_owned(), more: more.to_owned(), root: None, task: None }
    }

    pub fn initialize(world: &World, user: usize, padding: usize) -> Request {
        let User { revision, capabilities, .. } = world.users[user];
        let info = format!(r#""clientInfo":{{"name":"%{user}%","version":"{}"}}"#, pad(padding));
        let params =
            format!(r#","protocolVersion":"{revision}","capabilities":{capabilities},{info}"#);
        Request::new(Method::Initialize, "", &params)
    }

    /// A call of a tool or a prompt.
    pub fn named(world: &mut World, user: usize, method: Method, padding: usize) -> Request {
        Request::new(method, &tool(world, user), &format!(r#","more":"{}""#, pad(padding)))
    }

    pub fn about_task(world: &mut World, (task, id): (usize, String)) -> Request {
        let method = pick(&mut world.rng, &[Method::TasksGet, Method::TasksCancel]);
        Request { task: Some(task), ..Request::new(method, &id, "") }
    }

    pub fn other(world: &mut World, user: usize) -> Request {
        match world.rng.u8(..8) {
            0 | 1 => Request::new(Method::ToolsList, "", ""),
            2 => Request::new(Method::ResourcesList, "", ""),
            3 => Request::new(Method::ResourcesRead, &uri(world, user), ""),
            4 => Request::new(Method::PromptsGet, &tool(world, user), ""),
            5 => Request::new(Method::ToolsCall, "a__missing", ""),
            _ if world.users[user].revision.is_modern() => Request::new(Method::Discover, "", ""),
            6 => Request::new(Method::SetLevel, "", r#","level":"info""#),
            _ => Request::new(Method::Ping, "", ""),
        }
    }
}
