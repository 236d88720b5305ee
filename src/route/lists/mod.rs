//! Servers' lists of tools, prompts, resources and templates, in the forms that frontends and pools
//! both use, and what all loops share of them.

mod answer;
mod interned;
mod kept;
mod kind;
mod last;
mod list;

pub use answer::Answer;
pub use interned::{Interned, SharedResult};
pub use kept::{Kept, Part, Save, Unsaved};
pub use kind::ListKind;
pub use last::{LastList, LastLists};
pub use list::{Entry, List, Name, declares_read_only};
