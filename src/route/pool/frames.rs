//! What a child writes: telling replies, questions, notifications and noise apart.

use super::{Pool, Stage, State, event};
use crate::mcp::{Level, Method, Reason};
use crate::route::desk::Desk;
use crate::route::mail::Change;
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{self, Field, Fields, Message, Raw, Splice};

impl Pool {
    #[inline]
    pub fn line(&mut self, child: Id, line: &mut [u8], desk: &mut Desk, cx: &mut Cx) {
        let Some(index) = self.index_of(child).filter(|&index| !self.children[index].is_stopping())
        else {
            return;
        };
        let line = text::trim(line);
        let mut fields = Fields::default();
        match wire::scan(line, &mut fields) {
            Ok(()) if !fields.batch => {
                self.frame(index, Message { bytes: line, fields: &fields }, desk, cx)
            }
            Ok(()) if Raw(line).elements().all(Raw::is_object) => {
                Raw(line)
                    .elements()
                    .for_each(|element| self.line(child, &mut element.0.to_vec(), desk, cx));
            }
            Ok(()) => self.noise(line),
            Err(_) if line.is_empty() => {}
            Err(error) => match wire::salvage_id(line)
                .filter(|wire| self.children[index].calls.contains_key(wire))
            {
                Some(wire) => {
                    let fault = self
                        .fault(Reason::BadReply, format_args!("the reply is not valid: {error}"));
                    log::warn!("{}", fault.message);
                    self.rule_out(index, wire, cx);
                    self.take_call(index, wire).inspect(|call| call.fail(&fault, cx));
                    self.answered(cx);
                }
                None => self.noise(line),
            },
        }
    }

    fn noise(&self, line: &[u8]) {
        // What looks like a broken message may hold a caller's data, which stays out of the log.
        if memchr::memmem::find(line, b"\"jsonrpc\"").is_some() {
            log::warn!(
                "server {:?}: skipped {} bytes on stdout that are not valid JSON-RPC",
                self.name(),
                line.len()
            );
        } else {
            log::warn!(
                "server {:?}: skipped a line on stdout that is not JSON-RPC: {}",
                self.name(),
                text::brief(line)
            );
        }
    }

    #[inline]
    fn frame(&mut self, index: usize, message: Message, desk: &mut Desk, cx: &mut Cx) {
        let id = message.get(Field::Id);
        match (text::method_of(message), id) {
            (None, Some(id))
                if message
                    .span(Field::Result)
                    .or(message.span(Field::Error))
                    .or(message.span(Field::Jsonrpc))
                    .is_some() =>
            {
                match id.as_u64() {
                    Some(wire) => self.reply(index, wire, message, desk, cx),
                    None => self.stray(message),
                }
            }
            (None, _) => self.noise(message.bytes),
            (Some(method), Some(id)) if !id.is_null() => self.question(index, method, message, cx),
            (Some(method), _) => self.notification(index, method, message, cx),
        }
    }

    fn stray(&self, message: Message) {
        let code = message
            .get(Field::Code)
            .and_then(Raw::as_i64)
            .map_or(String::new(), |code| format!(" (error {code})"));
        log::debug!("server {:?}: skipped a reply to no call{code}", self.name());
    }

    #[inline]
    fn reply(&mut self, index: usize, wire: Id, answer: Message, desk: &mut Desk, cx: &mut Cx) {
        let child = &self.children[index];
        let (id, greeting) = match &child.stage {
            Stage::Ready(greeting) => (child.id, greeting.clone()),
            _ => return self.greeted(index, wire, answer, cx),
        };
        if !child.questions.is_empty() {
            self.rule_out(index, wire, cx);
        }
        match self.take_call(index, wire) {
            Some(call) => match call.state {
                State::Live(_) => {
                    (self.life.streak, self.life.last_used) = (0, cx.now);
                    self.finish(id, &greeting, call, answer, Some(desk), cx);
                }
                State::Parked(round) => self.keep_reply(round, greeting, call, answer),
                State::Abandoned => {}
            },
            None if self.listen_ended(index, wire, answer.span(Field::Error).is_none(), cx) => {}
            None => self.stray(answer),
        }
        self.answered(cx);
    }

    /// What the end of a call sets free.
    #[inline]
    fn answered(&mut self, cx: &mut Cx) {
        if !self.is_shared() || self.life.is_retired() {
            self.reconcile(cx);
        } else if self.queued > 0 {
            self.place_queued(cx);
        }
    }

    fn notification(&mut self, index: usize, method: Method, message: Message, cx: &mut Cx) {
        let child = &self.children[index];
        match method {
            Method::Progress => self.progress(index, message, cx),
            Method::ToolsChanged | Method::PromptsChanged | Method::ResourcesChanged => {
                self.announce(child.owner, Change::List(method), cx);
            }
            Method::ResourceUpdated => self.updated(index, message, cx),
            Method::Cancelled => match message.get(Field::RequestId) {
                Some(id) if child.is_modern() => {
                    id.as_u64().map(|wire| self.listen_ended(index, wire, true, cx));
                }
                Some(id) => self.question_cancelled(index, id, cx),
                None => {}
            },
            Method::Acknowledged => {}
            _ => self.remark(index, method, message, cx),
        }
    }

    fn progress(&mut self, index: usize, message: Message, cx: &mut Cx) {
        let child = &mut self.children[index];
        let Some((span, token)) = message.span(Field::Token).zip(message.get(Field::Token)) else {
            return;
        };
        match token.as_u64().and_then(|wire| child.calls.get_mut(&wire)) {
            Some(call) => {
                let Some(own) = call.progress.as_ref().filter(|_| call.waiter().is_some()) else {
                    return;
                };
                let mut body = Splice::new(message.bytes);
                body.replace(span, own);
                call.event(body.to_vec(), cx);
                call.deadline = cx.now + self.served.spec.timeout;
            }
            None => {
                if let Some(owner) = child.owner.filter(|_| child.has_tasks) {
                    event(None, owner, message.bytes.to_vec(), cx);
                }
            }
        }
    }

    /// A log message, or another notification that does not say which call caused it. It goes to
    /// a client only when no other could have.
    fn remark(&mut self, index: usize, method: Method, message: Message, cx: &mut Cx) {
        let child = &self.children[index];
        let params = message.get(Field::Params);
        let level = params
            .and_then(|params| Level::parse(&params.get("level")?.unquoted()?))
            .unwrap_or(Level::Info);
        // Our `logging/setLevel` goes just ahead of a call, and holds nothing of any client's.
        let mut calls =
            child.calls.values().filter(|call| !(call.internal && call.method == Method::SetLevel));
        let owner = child.owner.or_else(|| {
            let first = calls.next()?.asker.owner;
            calls.all(|call| call.asker.owner == first).then_some(first)
        });
        let live = owner.and_then(|_| {
            child
                .calls
                .iter()
                .filter(|(_, call)| call.waiter().is_some())
                .max_by_key(|(wire, _)| **wire)
        });
        let call = live.map(|(_, call)| call).filter(|call| !call.internal);
        let Some(owner) = owner.filter(|_| call.is_some() || child.owner.is_some()) else {
            let data =
                params.and_then(|params| params.get("data")).filter(|_| method == Method::Log);
            if let Some(data) = data {
                let data = data
                    .text()
                    .map_or_else(|| text::brief(data.0), |text| text::brief(text.as_bytes()));
                let ours = if level == Level::Debug { log::Level::Debug } else { log::Level::Info };
                log::log!(ours, "server {:?}: {level}: {data}", self.name());
            }
            return;
        };
        let modern = call.is_some_and(|call| call.asker.revision.is_modern());
        let wanted = match self.members.get(&owner).filter(|_| !modern) {
            // A child that was told to say everything says more than this client would have heard.
            Some(member) => {
                member.level.or(Some(child.level.map_or(Level::Debug, |_| Level::Info)))
            }
            None => call.and_then(|call| call.asker.level),
        };
        if method != Method::Log || wanted.is_some_and(|wanted| level >= wanted) {
            event(call.and_then(|call| call.waiter()), owner, message.bytes.to_vec(), cx);
        }
    }
}
