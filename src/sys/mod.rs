//! All that differs between systems, and the only `unsafe` code.
//!
//! `system` is `linux` or `posix`, which define the same names. `posix` is for macOS, and the
//! feature of that name selects it on Linux so that it can be tested there.

#![allow(unsafe_code)]

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("standpipe runs on Linux and macOS");

mod clock;
mod common;
mod executable;
mod files;
#[cfg(target_os = "linux")]
mod procfs;
mod released;
#[cfg_attr(all(target_os = "linux", not(feature = "posix")), path = "linux/mod.rs")]
#[cfg_attr(any(target_os = "macos", feature = "posix"), path = "posix/mod.rs")]
mod system;
#[cfg(test)]
mod tests;
mod user;
pub mod vectors;

// Sockets, pipes and timers.
pub use common::{descriptor_limit, raise_descriptor_limit};
pub use system::{
    GrownPipe, PIPE_SIZE, READERS_SEE_CLOSE, Timer, accept, grow_pipe, peer_process, peer_user,
    send, unread_in_pipe,
};
// Files.
pub use files::{Temporary, lock_within, make_private_directory, try_lock};
// The wall clock.
pub use clock::unix_now;
// Other processes.
pub use common::{Footprint, Process, peek_ended_child};
pub use system::{adopt_orphans, footprint, processes, resident, spawn, ticks};
// The tags that a process passes on to all its descendants.
pub use released::{CHILD_TAGS, RELEASED_TAG, WARDEN_TAG, released, spawn_released};
pub use system::{check_tags, signal_tagged, spawn_tagged, tagged};
// Confining this process.
pub use common::FileAccess;
pub use system::{check_sandbox, enter_sandbox};
pub use user::User;
// This process.
pub use common::{activated_sockets, detach, ignore_job_signals, notify, take_stdin};
pub use executable::{inherit_installed_path, installed_path, own_executable, own_image};
pub use system::{confinement, memory_file, release_memory, rename_process, tune_allocator};
