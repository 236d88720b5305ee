//! Finds the call that an invalid frame was meant to answer, so that the call fails now and not at
//! its timeout. It must never guess.

use super::embedded::has_text;
use super::{Raw, string};

/// The top-level integer id of a frame that is invalid or cut short, if the frame is certainly
/// a reply: it has a `result` or an `error`, no `method`, and one whole id. A child numbers its
/// own requests, so a guess could fail somebody else's call.
pub fn salvage_id(frame: &[u8]) -> Option<u64> {
    let (before, frame) = frame.split_at(memchr::memchr(b'{', frame)?);
    if has_text(before) {
        return None;
    }
    let (mut at, mut depth) = (0, 0usize);
    let (mut id, mut is_reply) = (None, false);
    while let Some(&byte) = frame.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b'"' => {
                let Ok(end) = string::end::<false>(frame, at) else { break };
                at = end;
                let (1, [b':', value @ ..]) = (depth, frame[end..].trim_ascii_start()) else {
                    continue;
                };
                let key = Raw(&frame[start..end]);
                is_reply |= key.is("result") || key.is("error");
                if key.is("method") || key.is("id") && id.replace(integer(value)?).is_some() {
                    return None;
                }
            }
            _ => {}
        }
    }
    id.filter(|_| is_reply)
}

/// The integer that `value` begins with. A comma or a brace must follow, or it may be cut short.
fn integer(value: &[u8]) -> Option<u64> {
    Raw(value[..memchr::memchr2(b',', b'}', value)?].trim_ascii()).as_whole_number()
}
