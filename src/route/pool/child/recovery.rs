//! Recovers messages from a line that is not just one valid message. A frame with text beside it may
//! follow a prompt, or may be a log's copy of anything that the child has read. Its bytes cannot
//! tell which, so it is taken only where being wrong would touch no other client.

use std::time::{Duration, Instant};

use super::candidates::{sole_caller, sole_owner};
use super::channel::Channel;
use super::frames::{self, Frame};
use crate::access::CallerId;
use crate::mcp::Method;
use crate::route::{Charge, Cx, Id, RequestId};
use crate::wire::{self, Field, Message, OwnedMessage, ScanError};

/// How long a reply with text beside it waits for a plain one, which would show it to be a copy.
const HOLD: Duration = Duration::from_millis(500);
const MAX_PROMPT: usize = 256;

#[derive(Default)]
pub struct Recovery {
    /// The child has been seen to log copies of messages.
    logs_copies: bool,
    /// The text beside a reply in the handshake, which had no caller's data to copy.
    prompt: Option<Vec<u8>>,
    /// At most one for each unanswered request.
    held: Vec<Held>,
}

struct Held {
    id: RequestId,
    reply: OwnedMessage,
    /// Its text, if that will prove to be the prompt.
    prompt: Option<Vec<u8>>,
    until: Instant,
    _charge: Charge,
}

impl Recovery {
    /// The messages to act on now. An error means that the line has none, and says what is wrong.
    pub fn read(
        &mut self,
        line: &[u8],
        channel: &Channel,
        is_awaited: impl Fn(RequestId) -> bool,
        cx: &mut Cx,
    ) -> Result<Vec<OwnedMessage>, ScanError> {
        let error = match mend(line, channel) {
            Ok(message) => return Ok(vec![message]),
            Err(error) => error,
        };
        let found = wire::find_embedded(line).into_iter();
        let found = found.filter_map(|it| Some((mend(it.frame, channel).ok()?, it.text)));
        let mut found = found.peekable();
        found.peek().ok_or(error)?;
        let mut taken = Vec::new();
        for (message, text) in found {
            let outcome = match text.filter(|&text| Some(text) != self.prompt.as_deref()) {
                Some(text) => self.weigh(message, text, channel, &is_awaited, cx),
                None => Ok(Some(message)),
            };
            let cause = outcome.as_ref().err().unwrap_or(&"skipped stray bytes beside a message");
            channel.backend().warn_once(cause, format_args!("{cause}"));
            taken.extend(outcome.ok().flatten());
        }
        Ok(taken)
    }

    /// Takes a message that has text beside it, holds it, or says why it is skipped.
    fn weigh(
        &mut self,
        message: OwnedMessage,
        text: &[u8],
        channel: &Channel,
        is_awaited: impl Fn(RequestId) -> bool,
        cx: &mut Cx,
    ) -> Result<Option<OwnedMessage>, &'static str> {
        let frame = frames::of_message(message.message());
        let id = message.message().get(Field::Id).and_then(RequestId::from_echo);
        let is_unanswered = |id| is_awaited(id) || channel.unawaited().has(id);
        let answers = id.filter(|&id| matches!(frame, Frame::Reply(..)) && is_unanswered(id));
        self.logs_copies |= answers.is_none() && !is_servers_own(&frame);
        if self.logs_copies {
            return Err(
                "it logs copies of messages on stdout, so one with text beside it is skipped",
            );
        } else if !has_one_client(channel) {
            return Err("skipped a message with text beside it, which may be a log of another \
                        client's call; have the server print to stderr, or use --mode session");
        }
        let Some(id) = answers else { return Ok(Some(message)) };
        self.held.retain(|held| held.id != id);
        let charge = cx.shared.budget().charge(CallerId::NOBODY, message.message().bytes.len());
        let _charge = charge
            .map_err(|_| "skipped a reply with text beside it, for lack of room (max-buffered)")?;
        let prompt = (channel.info().is_none() && text.len() <= MAX_PROMPT).then(|| text.to_vec());
        self.held.push(Held { id, reply: message, prompt, until: cx.after(HOLD), _charge });
        Ok(None)
    }

    /// The child has replied to `id`, so what is held for that request was a copy.
    #[inline]
    pub fn on_reply(&mut self, id: RequestId) {
        if self.held.iter().any(|held| held.id == id) {
            self.logs_copies = true;
            self.held.clear();
        }
    }

    /// The replies that have waited long enough, or all if the child has ended.
    pub fn release(&mut self, has_ended: bool, cx: &mut Cx) -> Vec<OwnedMessage> {
        let due = self.held.extract_if(.., |held| has_ended || cx.is_due(held.until));
        let release = |held: Held| {
            self.prompt = held.prompt.or(self.prompt.take());
            held.reply
        };
        due.map(release).collect()
    }
}

fn mend(frame: &[u8], channel: &Channel) -> Result<OwnedMessage, ScanError> {
    let (message, repairs) = wire::mend(frame)?;
    if !is_noise(message.message()) {
        for repair in repairs {
            channel.backend().warn_once(repair, format_args!("{repair}"));
        }
    }
    Ok(message)
}

fn is_noise(message: Message) -> bool {
    matches!(frames::of_message(message), Frame::Noise(_))
}

/// Whether it is a request or a notification that a server sends, and not one that it reads.
fn is_servers_own(frame: &Frame) -> bool {
    use Method::*;
    match frame {
        Frame::Request(method, _) => matches!(method, Sampling | Elicitation | Roots | Ping),
        Frame::Notification(method, _) => !matches!(method, Initialized | RootsChanged),
        _ => false,
    }
}

/// Whether all that the child is at work on is for one client, by the rule for its log messages.
/// No reply says when it has finished with a client's notification, so one of those counts for good.
fn has_one_client(channel: &Channel) -> bool {
    let is_idle = || channel.iter().next().is_none() && sole_caller(channel).is_some();
    channel.session().is_some()
        || !channel.has_had_notice() && (sole_owner(channel).is_some() || is_idle())
}
