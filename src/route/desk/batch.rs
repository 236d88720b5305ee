//! Batches of 2025-03-26 and before: split into calls, and their replies joined.

use super::admit::check_shape;
use super::{Accepted, Client, Desk, To};
use crate::mcp::{Fault, Method, Reason, Revision, Transport};
use crate::route::pool::Pools;
use crate::route::port::{Cx, Id, Out};
use crate::route::text;
use crate::wire::{Field, Message, Raw, Splice};

const MAX_BATCH: usize = 1024;

pub(super) struct Batch {
    pub to: To,
    /// The calls that have not ended, and one more while it is being split.
    open: usize,
    replies: Vec<u8>,
    /// Bytes of replies that it may still take.
    room: usize,
}

impl Desk {
    pub(super) fn batch(
        &mut self,
        client: &Client,
        batch: Message,
        pools: &mut Pools,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        let invalid = |message: &str| Fault::new(Reason::InvalidRequest, message);
        let parts: Vec<_> = Raw(batch.bytes).elements().take(MAX_BATCH + 1).collect();
        if parts.is_empty() || parts.len() > MAX_BATCH {
            return Err(invalid(&format!("a batch has from 1 to {MAX_BATCH} messages")));
        }
        let parts = parts.into_iter().map(|part| {
            let parcel = text::parcel(part.0.to_vec())?;
            match check_shape(parcel.message())? {
                Some(Method::Initialize | Method::Discover | Method::Listen) => {
                    Err(invalid("a batch cannot open a session or a stream"))
                }
                _ if parcel.message().span(Field::ProtocolVersion).is_some() => {
                    Err(invalid("2026-07-28 has no batches"))
                }
                method => Ok((method, parcel)),
            }
        });
        let parts = parts.collect::<Result<Vec<_>, Fault>>()?;
        let owner = self.find_session(client, cx)?;
        let session = self.sessions.get(&owner);
        if session
            .and_then(|session| session.profile.as_ref())
            .is_none_or(|profile| profile.revision > Revision::V2025_03_26)
        {
            return Err(invalid(
                "a batch needs a session of 2025-03-26 or before; send one message at a time",
            ));
        }
        let to = match client.transport {
            Transport::Http => To::Exchange(client.sink),
            _ => session
                .and_then(|session| session.streams.last())
                .map_or(To::Nobody, |&sink| To::Stream(sink)),
        };
        let has_calls = parts
            .iter()
            .any(|(method, part)| method.is_some() && part.message().span(Field::Id).is_some());
        let room = self
            .plan
            .at(client.slot)
            .map_or(self.plan.config.max_message, |served| served.spec.max_message);
        let id = cx.id();
        self.batches.insert(
            id,
            Batch {
                to: if has_calls { to } else { To::Nobody },
                open: 1,
                replies: Vec::new(),
                room,
            },
        );
        for (method, part) in &parts {
            let own_id = part.message().get(Field::Id).filter(|_| method.is_some());
            if let Some(batch) = self.batches.get_mut(&id) {
                batch.open += usize::from(own_id.is_some());
            }
            if let (Err(fault), Some(own_id)) =
                (self.admit(client, part.message(), *method, To::Batch(id), pools, cx), own_id)
            {
                self.gather(id, Some(&Splice::new(&fault.render(Some(own_id.0)))), cx);
            }
        }
        self.gather(id, None, cx);
        Ok(if has_calls { Accepted::Pending(id) } else { Accepted::Done })
    }

    /// One call of the batch has ended.
    pub(super) fn gather(&mut self, id: Id, reply: Option<&Splice>, cx: &mut Cx) {
        let Some(batch) = self.batches.get_mut(&id) else { return };
        if let Some(reply) = reply {
            batch.replies.push(if batch.replies.is_empty() { b'[' } else { b',' });
            if let Some(room) = batch.room.checked_sub(reply.len()) {
                batch.room = room;
                reply.write_to(&mut batch.replies);
            } else {
                let fault = Fault::new(
                    Reason::TooLarge,
                    "the batch's replies together are too long (max-message)",
                );
                batch.replies.extend(fault.render(Raw(&reply.to_vec()).get("id").map(|id| id.0)));
            }
        }
        batch.open -= 1;
        let Some(Batch { to, mut replies, .. }) =
            (batch.open == 0).then(|| self.batches.remove(&id)).flatten()
        else {
            return;
        };
        match to {
            To::Exchange(sink) if replies.is_empty() => cx.out.client(sink, Out::End(None)),
            To::Exchange(sink) | To::Stream(sink) if !replies.is_empty() => {
                replies.push(b']');
                cx.out.client(
                    sink,
                    Out::Reply { status: 200, session: None, body: &Splice::new(&replies) },
                );
            }
            _ => {}
        }
    }
}
