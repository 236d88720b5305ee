//! All that differs between systems, and the only `unsafe` code. A port adds a file beside
//! `linux.rs` that defines the names which are taken from `system` in this folder.

#![allow(unsafe_code)]

mod executable;
mod posix;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
mod system;

pub use executable::{own_executable, own_image};
pub use posix::{Process, ignore_job_signals, peek_ended_child, raise_descriptor_limit};
// Sockets, pipes and timers.
pub use system::{GrownPipe, PIPE_SIZE, Timer, accept, grow_pipe, send};
// Other processes.
pub use system::{adopt_orphans, processes, ticks};
// This process.
pub use system::{memory_file, notify, release_memory, rename_process, tune_allocator};
