//! What a child does around a call: it respells or loses the id, omits a member, wants a page visited first, runs
//! the tool only as a task, asks outside any call, or looks for the client's extensions.

mod ids;
mod puppet;
mod results;
mod session;
mod tasks;
mod url_required;
