//! A child's log messages, and its other notifications that do not say which call caused them. One
//! goes to a client only if no other client could have caused it.

use super::candidates::{sole_owner, sole_session};
use super::channel::Channel;
use crate::mcp::jsonrpc::{excerpt, param};
use crate::mcp::{Level, Method};
use crate::route::pool::members::Members;
use crate::route::{Cx, Owner};
use crate::wire::Message;

pub fn forward(method: Method, notice: Message, channel: &Channel, members: &Members, cx: &mut Cx) {
    let level = param(notice, "level").and_then(|level| Level::parse(&level.unquoted()?));
    let level = level.unwrap_or(Level::Info);
    let session = sole_session(channel, members);
    let owner = session.map(Owner::Session).or_else(|| sole_owner(channel));
    let calls = channel.live().map(|(_, request)| request).filter(|it| !it.call.internal);
    let call = owner.and_then(|_| calls.max_by_key(|request| request.sequence)).map(|it| &it.call);
    let Some(owner) = owner.filter(|_| call.is_some() || session.is_some()) else {
        if let Some(data) = param(notice, "data").filter(|_| method == Method::Log) {
            let data = data.text().map_or_else(|| excerpt(data.0), |text| excerpt(text.as_bytes()));
            let ours = if level == Level::Debug { log::Level::Debug } else { log::Level::Info };
            log::log!(ours, "server {:?}: {level}: {data}", channel.spec().name);
        }
        return;
    };
    let wanted = match owner.session().and_then(|session| members.get(session)) {
        // A child that was told to log everything says more than it would to this client alone.
        Some(member) => {
            member.level.or(Some(channel.level().map_or(Level::Debug, |_| Level::Info)))
        }
        None => call.and_then(|call| call.client.level),
    };
    if method != Method::Log || wanted.is_some_and(|wanted| level >= wanted) {
        cx.send_event(call.map(|call| call.id), owner.session(), notice.bytes.to_vec());
    }
}
