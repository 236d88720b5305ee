//! All that differs between systems, and the only `unsafe` code. A port adds a module beside
//! `linux` that defines the names which this file and `executable.rs` take from `system`.

#![allow(unsafe_code)]

mod executable;
mod posix;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
mod system;

pub use executable::{own_executable, own_image};
pub use posix::{Process, ignore_job_signals, peek_ended_child, raise_descriptor_limit};
// Sockets, pipes and timers.
pub use system::{GrownPipe, PIPE_SIZE, Timer, accept, grow_pipe, send};
// Other processes.
pub use system::{adopt_orphans, processes, ticks};
// The tags that a process passes on to all its descendants.
pub use system::{check_tags, signal_tagged, tagged, with_tag};
// This process.
pub use system::{memory_file, notify, release_memory, rename_process, tune_allocator};
