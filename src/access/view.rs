//! Which of a server's tools one caller has.

use super::caller::Caller;
use crate::config::{MAX_RULES, Rule, Server};

const _: () = assert!(MAX_RULES <= u128::BITS as usize);

/// The rules that match a caller. Callers whose views are equal have the same tools. A view has a
/// meaning only beside the settings that it was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    /// A bit for each of the server's rules.
    matched: u128,
    is_read_only: bool,
}

impl View {
    pub fn of(server: &Server, caller: &Caller) -> View {
        let mut view = View { matched: 0, is_read_only: server.read_only };
        for (bit, rule) in server.rules.iter().enumerate() {
            if !rule.is_selective() || caller.is_among(&rule.callers, &server.groups) {
                view.matched |= 1 << bit;
                view.is_read_only |= rule.read_only;
            }
        }
        view
    }

    /// Whether a tool must declare `readOnlyHint: true`.
    pub fn is_read_only(self) -> bool {
        self.is_read_only
    }

    pub fn rules(self, server: &Server) -> impl Iterator<Item = &Rule> {
        let bits = (0..u128::BITS - self.matched.leading_zeros()).zip(&server.rules);
        bits.filter(move |(bit, _)| self.matched >> bit & 1 == 1).map(|(_, rule)| rule)
    }

    /// Whether it has every tool of the server's.
    pub fn is_open(self, server: &Server) -> bool {
        self == View::default() && server.tools.is_open()
    }

    /// Whether the server's filter and the rules let a tool of this name through.
    pub fn permits_name(self, server: &Server, name: &str) -> bool {
        server.tools.permits(name) && self.rules(server).all(|rule| rule.tools.permits(name))
    }

    pub fn permits(self, server: &Server, name: &str, is_read_only: bool) -> bool {
        (is_read_only || !self.is_read_only) && self.permits_name(server, name)
    }

    /// Whether it has the same tools as a view that was made from other settings.
    pub fn is_like(self, server: &Server, (other, of): (View, &Server)) -> bool {
        let filters = |view: View, server| {
            view.rules(server).map(|rule| &rule.tools).filter(|tools| !tools.is_open())
        };
        self.is_read_only == other.is_read_only
            && server.tools == of.tools
            && filters(self, server).eq(filters(other, of))
    }
}
