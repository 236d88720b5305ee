//! What one protocol era needs to talk to the other: splicing a call for its child and the reply
//! for its client, and carrying questions across. Bytes that need no change pass through.
//!
//! A legacy server asks by sending a request. A modern one replies `input_required`, and its client
//! retries with the answers.

mod call;
mod input_rounds;
mod parked;
mod reply;
mod request;
mod url_required;

pub use call::ChildCall;
pub use input_rounds::{InputRounds, Retry};
pub use parked::{Parked, ParkedCalls, spent_state};
pub use reply::{Untranslated, forward_reply, translate_list};
pub use request::{ERA_KEYS, translate_request};
pub use url_required::check_not_declined;
