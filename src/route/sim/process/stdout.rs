//! How a child's line gets to its router: whole, or as a frame that was skipped.
//! What the line says is chosen elsewhere.

use crate::mcp::Method;
use crate::route::Skipped;
use crate::route::sim::child::Child;
use crate::route::sim::driver;
use crate::route::sim::setup::pick;
use crate::route::sim::world::World;
use crate::wire::OwnedMessage;

/// The output of one child of a world.
pub struct Stdout<'a> {
    world: &'a mut World,
    child: usize,
}

impl<'a> Stdout<'a> {
    pub fn new(world: &'a mut World, child: usize) -> Stdout<'a> {
        Stdout { world, child }
    }

    pub fn write(&mut self, line: String) {
        let Child { id, loop_id, .. } = self.world.children[self.child];
        self.world.say(format_args!("child {id} ->"), line.as_bytes());
        driver::on(self.world, loop_id, |router| router.child_frame(id, &mut line.into_bytes()));
    }

    pub fn notify(&mut self, method: Method, params: &str) {
        self.write(format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{{params}}}}}"#));
    }

    /// Writes a frame that the reactor does not keep. These members of it can usually be read.
    pub fn skip(&mut self, members: &str) {
        let Child { id, loop_id, .. } = self.world.children[self.child];
        let why = pick(&mut self.world.rng, &[Skipped::TooLarge, Skipped::NoRoom]);
        let outline = format!(r#"{{"jsonrpc":"2.0",{members}}}"#).into_bytes();
        let outline = OwnedMessage::scan(outline).ok().filter(|_| !self.world.one_in(4));
        let outline = outline.as_ref().map(OwnedMessage::message);
        self.world.say(format_args!("child {id} -> skipped"), outline.map_or(b"", |it| it.bytes));
        self.world.ledger.note("skipped frame");
        driver::on(self.world, loop_id, |router| router.child_frame_skipped(id, outline, why));
    }
}
