//! Judges one message that a client received against the call that it was waiting for.

use serde::Deserialize;

pub struct Call<'a> {
    /// Also its progress token. Many clients use the same ids at the same time.
    pub id: u32,
    /// Begins with a nonce that no other call has.
    pub text: &'a str,
    pub server: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Correct,
    /// The call's own progress, or a notice that is meant for everyone.
    KeepWaiting,
    /// An error with this `data.reason`.
    Failed(String),
    Misrouted,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<u32>,
    method: Option<&'a str>,
    params: Option<Progress<'a>>,
    result: Option<Outcome<'a>>,
    error: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    progress_token: Option<u32>,
    message: Option<&'a str>,
}

#[derive(Deserialize)]
struct Outcome<'a> {
    #[serde(borrow)]
    content: [Text<'a>; 2],
}

#[derive(Deserialize)]
struct Text<'a> {
    text: &'a str,
}

/// `refused` says that an error here would refuse a request or end a stream, and so may lack an id.
pub fn judge(message: &[u8], refused: bool, call: &Call) -> Verdict {
    let Ok(message) = serde_json::from_slice::<Message>(message) else { return Verdict::Misrouted };
    let own = message.id == Some(call.id);
    match message {
        Message { result: Some(Outcome { content: [text, server] }), .. }
            if own && text.text == call.text && server.text == call.server =>
        {
            Verdict::Correct
        }
        Message { error: Some(error), id, .. } if own || (refused && id.is_none()) => {
            Verdict::Failed(reason(&error))
        }
        Message { method: Some("notifications/progress"), params: Some(progress), .. }
            if progress.progress_token == Some(call.id) && progress.message == Some(call.text) =>
        {
            Verdict::KeepWaiting
        }
        Message { method: Some(method), .. } if is_for_everyone(method) => Verdict::KeepWaiting,
        _ => Verdict::Misrouted,
    }
}

pub fn is_for_everyone(method: &str) -> bool {
    method.ends_with("/list_changed")
}

pub fn reason(error: &serde_json::Value) -> String {
    error["data"]["reason"].as_str().unwrap_or("no reason").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(message: &str, refused: bool) -> Verdict {
        judge(message.as_bytes(), refused, &Call { id: 7, text: "nonce", server: "git" })
    }

    #[test]
    fn a_result_needs_the_calls_id_nonce_and_server() {
        let result = |id: u32, text: &str, server: &str| {
            let content = format!(r#"[{{"text":"{text}"}},{{"text":"{server}"}}]"#);
            verdict(&format!(r#"{{"id":{id},"result":{{"content":{content}}}}}"#), false)
        };
        assert_eq!(result(7, "nonce", "git"), Verdict::Correct);
        assert_eq!(result(8, "nonce", "git"), Verdict::Misrouted);
        assert_eq!(result(7, "other", "git"), Verdict::Misrouted);
        assert_eq!(result(7, "nonce", "time"), Verdict::Misrouted);
    }

    #[test]
    fn progress_needs_the_calls_token_and_nonce() {
        let progress = |token: u32, text: &str| {
            let params = format!(r#"{{"progressToken":{token},"message":"{text}"}}"#);
            verdict(&format!(r#"{{"method":"notifications/progress","params":{params}}}"#), false)
        };
        assert_eq!(progress(7, "nonce"), Verdict::KeepWaiting);
        assert_eq!(progress(8, "nonce"), Verdict::Misrouted);
        assert_eq!(progress(7, "other"), Verdict::Misrouted);
    }

    #[test]
    fn only_a_refusal_may_lack_the_id() {
        let error = r#""error":{"data":{"reason":"timeout"}}"#;
        let failed = Verdict::Failed("timeout".into());
        assert_eq!(verdict(&format!(r#"{{"id":7,{error}}}"#), false), failed);
        assert_eq!(verdict(&format!("{{{error}}}"), true), failed);
        assert_eq!(verdict(&format!("{{{error}}}"), false), Verdict::Misrouted);
        assert_eq!(verdict(&format!(r#"{{"id":8,{error}}}"#), true), Verdict::Misrouted);
    }
}
