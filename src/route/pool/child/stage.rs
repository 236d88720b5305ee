//! How far a child has come between its spawn and its stop. [`Stage`] holds the handshake while
//! that lasts, and takes the replies that belong to it, even one that comes late.

use std::sync::Arc;

use super::channel::Channel;
use super::effect::Effect;
use super::handshake::Handshake;
use super::verdict::EraHint;
use crate::mcp::ServerInfo;
use crate::observe::ChildState;
use crate::route::{Cx, Profile, RequestId};
use crate::wire::{Field, Message};

#[derive(Default)]
pub struct Stage {
    phase: Phase,
    /// In session mode, the `initialize` of its session, until the handshake begins.
    profile: Option<Arc<Profile>>,
    /// The probe, if the handshake ended without its reply.
    late_probe: Option<RequestId>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Spawning,
    /// It runs and has not been spoken to. In session mode it waits so for the next session.
    Spare,
    Handshaking(Box<Handshake>),
    Ready,
    Stopping,
}

impl Stage {
    pub fn is_spare(&self) -> bool {
        matches!(self.phase, Phase::Spare)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping)
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        if let Phase::Handshaking(handshake) = &self.phase { Some(handshake) } else { None }
    }

    pub fn handshake_mut(&mut self) -> Option<&mut Handshake> {
        if let Phase::Handshaking(handshake) = &mut self.phase { Some(handshake) } else { None }
    }

    pub fn has_late_probe(&self) -> bool {
        self.late_probe.is_some()
    }

    pub fn state(&self) -> ChildState {
        match self.phase {
            Phase::Spawning | Phase::Handshaking(_) => ChildState::Starting,
            Phase::Spare | Phase::Ready => ChildState::Ready,
            Phase::Stopping => ChildState::Stopping,
        }
    }

    /// False if the child was stopped before it ran.
    pub fn spawned(&mut self, era: EraHint, channel: &Channel, cx: &mut Cx) -> bool {
        let was_spawning = matches!(self.phase, Phase::Spawning);
        if was_spawning {
            self.phase = Phase::Spare;
            self.begin_handshake(era, channel, cx);
        }
        was_spawning
    }

    pub fn dedicate(
        &mut self,
        profile: Option<Arc<Profile>>,
        era: EraHint,
        channel: &Channel,
        cx: &mut Cx,
    ) {
        self.profile = profile;
        self.begin_handshake(era, channel, cx);
    }

    /// Begins once the child runs and, in session mode, has a session.
    fn begin_handshake(&mut self, era: EraHint, channel: &Channel, cx: &mut Cx) {
        if self.is_spare() && (channel.spec().mode.shares_children() || channel.session().is_some())
        {
            self.phase =
                Phase::Handshaking(Handshake::begin(era, self.profile.take(), channel, cx));
        }
    }

    pub fn become_ready(&mut self) {
        self.late_probe = self.handshake().and_then(Handshake::unanswered_probe);
        self.phase = Phase::Ready;
    }

    pub fn stop(&mut self) {
        self.phase = Phase::Stopping;
    }

    /// What the reply leads to, or `None` if it is for the conversation.
    #[inline]
    pub fn on_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Option<Effect> {
        if let Some(handshake) = self.handshake_mut() {
            return Some(Effect::of(handshake.on_reply(id, reply, channel, cx)));
        }
        self.late_probe.take_if(|probe| *probe == id)?;
        let info = reply.get(Field::Result).and_then(|it| ServerInfo::from_discover(it).ok());
        let modern = info.map(|info| info.revision).filter(|it| it.is_modern());
        Some(modern.map_or(Effect::Nothing, Effect::ProvedModern))
    }
}
