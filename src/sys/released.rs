//! Processes that must outlive the child that starts them, and standpipe too: the user's browser,
//! their daemon, and a refresh that has yet to store its tokens. They have a tag that no standpipe
//! gives out.

use std::io;
use std::ops::Range;
use std::process::{Child, Command};

use parking_lot::Mutex;

use super::system::{spawn_tagged, tagged};

/// The tags that any standpipe gives to its children, far from the values that people give a limit.
pub const CHILD_TAGS: Range<u64> = 1 << 62..1 << 63;
pub const RELEASED_TAG: u64 = 1 << 61;

pub fn spawn_released(command: &mut Command) -> io::Result<Child> {
    static SPAWNING: Mutex<()> = Mutex::new(());
    let _alone = SPAWNING.lock();
    spawn_tagged(command, Some(RELEASED_TAG))
}

/// The pids of released processes and their descendants.
pub fn released() -> Vec<u32> {
    tagged(&|tag| tag == RELEASED_TAG).into_iter().flatten().map(|(pid, _)| pid).collect()
}
