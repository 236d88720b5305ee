//! The tools with which a neighbour makes the child misbehave. None of them is listed.

use std::io::{self, Write};

use crate::Params;

/// Appends what the tool writes. `None` if there is no such tool.
pub fn play(id: &str, params: &Params, out: &mut Vec<u8>) -> Option<io::Result<()>> {
    let (count, bytes) = (params.arguments.count, params.arguments.bytes);
    Some(match params.name {
        "hang" => Ok(()),
        "long" => reply(id, bytes, out),
        "junk" => {
            writeln!(out, "[{}{{}}]", "{},".repeat(bytes / 3)).and_then(|()| reply(id, 0, out))
        }
        "change" => {
            let line = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;
            (0..count).try_for_each(|_| writeln!(out, "{line}")).and_then(|()| reply(id, 0, out))
        }
        // It reports progress, and then hangs.
        "chatter" => {
            let (token, text) = (params.meta.progress_token?, "x".repeat(bytes));
            (1..=count).try_for_each(|step| {
                writeln!(
                    out,
                    r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{step},"message":"{text}"}}}}"#
                )
            })
        }
        _ => return None,
    })
}

fn reply(id: &str, bytes: usize, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":""#)?;
    out.resize(out.len() + bytes, b'x');
    writeln!(out, r#""}}]}}}}"#)
}
