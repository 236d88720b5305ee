//! The replies on a line of stdout: whose they are, and what takes their place for a client that
//! has stopped reading.

use crate::mcp::Fault;
use crate::wire::Raw;

/// An error in place of a reply this short would save nothing.
const SHORT_REPLY: usize = 512;

/// The id of a reply, or of each in a batch.
pub fn reply_ids(line: &[u8]) -> impl Iterator<Item = Raw<'_>> {
    let replies = Raw(line).elements().chain([Raw(line)]);
    replies.filter_map(|reply| Some(reply.members().find(|(key, _)| key.is("id"))?.1))
}

/// A short line that ends the same calls.
pub fn errors_for(line: Vec<u8>, fault: &Fault) -> Vec<u8> {
    if line.len() <= SHORT_REPLY {
        return line;
    }
    let errors = reply_ids(&line).map(|id| fault.render(Some(id.0))).collect::<Vec<_>>();
    let errors = errors.join(&b',');
    if Raw(&line).is_array() { [b"[", &errors[..], b"]"].concat() } else { errors }
}
