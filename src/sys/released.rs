//! Processes that must outlive the child that starts them, and standpipe too: the user's browser,
//! their daemon, a refresh that has yet to store its tokens, and a warden. They have tags that no
//! standpipe gives to a child.

use std::io;
use std::ops::Range;
use std::process::{Child, Command};

use parking_lot::Mutex;

use super::system::{spawn_tagged, tagged};

/// The tags that any standpipe gives to its children, far from the values that people give a limit.
pub const CHILD_TAGS: Range<u64> = 1 << 62..1 << 63;
pub const RELEASED_TAG: u64 = 1 << 61;
/// A warden has one of its own, since its memory counts as its standpipe's.
pub const WARDEN_TAG: u64 = RELEASED_TAG + 1;

pub fn spawn_released(command: &mut Command) -> io::Result<Child> {
    static SPAWNING: Mutex<()> = Mutex::new(());
    let _alone = SPAWNING.lock();
    spawn_tagged(command, RELEASED_TAG)
}

/// The pids of released processes and their descendants.
pub fn released() -> Vec<u32> {
    let is_released = |tag| [RELEASED_TAG, WARDEN_TAG].contains(&tag);
    tagged(&is_released).into_iter().flatten().map(|(pid, _)| pid).collect()
}
