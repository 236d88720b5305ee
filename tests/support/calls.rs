//! Whole exchanges between a [`Client`] and the scripted child, the same in either era.

use super::*;

/// What [`Client::call`] answers to a question.
pub fn answer_to(question: &Value) -> Value {
    match question["method"].as_str().unwrap_or_default() {
        "sampling/createMessage" => {
            json!({"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "m"})
        }
        "elicitation/create" if question["params"]["mode"] == "url" => json!({"action": "accept"}),
        "elicitation/create" => json!({"action": "accept", "content": {"name": "Ann"}}),
        "roots/list" => json!({"roots": [{"uri": "file:///project"}]}),
        _ => json!({}),
    }
}

/// `params` for the retry of a request whose reply was `input_required`.
pub fn retry_params(mut params: Value, reply: &Value) -> Value {
    for (key, question) in reply["result"]["inputRequests"].as_object().into_iter().flatten() {
        params["inputResponses"][key] = answer_to(question);
    }
    if let Some(state) = reply["result"].get("requestState") {
        params["requestState"] = state.clone();
    }
    params
}

impl Client {
    /// Starts a call that the child answers when this gate opens.
    #[track_caller]
    pub fn hold(&self, gate: &str) -> Pending<'_> {
        self.start_tool("hold", json!({"gate": gate}))
    }

    /// The whole reply to one request, result or error.
    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.start(method, params).reply()
    }

    /// The result of one request, which must succeed.
    #[track_caller]
    pub fn result(&self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params);
        reply.get("result").unwrap_or_else(|| panic!("{method} failed: {reply}")).clone()
    }

    /// The whole reply to a tool call, having answered its questions in either era.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.converse("tools/call", json!({"name": tool, "arguments": arguments})).1
    }

    /// The questions that a request raised, each answered by [`answer_to`], and its last reply.
    #[track_caller]
    pub fn converse(&self, method: &str, params: Value) -> (Vec<Value>, Value) {
        let (mut call, mut questions) = (self.start(method, params.clone()), Vec::new());
        loop {
            let message = call.next().expect("the call ended with no reply");
            if message.get("id").is_none() && message.get("method").is_some() {
                self.aside.lock().push_back(message);
            } else if message.get("method").is_some() {
                self.answer(&message, answer_to(&message));
                questions.push(message);
            } else if message["result"]["resultType"] == "input_required" && self.is_modern() {
                let asked = message["result"]["inputRequests"].as_object().into_iter().flatten();
                questions.extend(asked.map(|(_, question)| question.clone()));
                call = self.start(method, retry_params(params.clone(), &message));
            } else {
                return (questions, message);
            }
        }
    }

    /// The text that a tool gives.
    #[track_caller]
    pub fn text(&self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments))
    }

    /// Asserts that a call makes the round trip.
    #[track_caller]
    pub fn assert_served(&self) {
        assert_eq!(self.text("echo", json!({"text": "served"})), "served");
    }

    /// What the child's `about` tool gives.
    #[track_caller]
    pub fn about(&self) -> Value {
        parsed(&self.call("about", json!({})))
    }

    #[track_caller]
    pub fn child_pid(&self) -> u32 {
        self.about()["pid"].as_u64().unwrap() as u32
    }

    /// The names in the first page of `tools/list`.
    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        let tools = self.result("tools/list", json!({}));
        let name = |tool: &Value| tool["name"].as_str().unwrap().to_string();
        tools["tools"].as_array().unwrap().iter().map(name).collect()
    }

    /// Starts to hear of list changes and of updates to `uris`, as its era and transport do that.
    #[track_caller]
    pub fn listen(&self, uris: &[&str]) {
        if self.is_modern() {
            let filter = json!({
                "toolsListChanged": true,
                "promptsListChanged": true,
                "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            let mut call = self.start("subscriptions/listen", json!({"notifications": filter}));
            let first = call.next().unwrap();
            assert_eq!(first["method"], "notifications/subscriptions/acknowledged", "{first}");
            if self.via == Via::Http {
                *self.stream.lock() = call.response;
            }
            return;
        }
        if self.via == Via::Http {
            let mut stream = self.http("GET").header("Accept", "text/event-stream").send();
            stream.assert_status(200);
            *self.stream.lock() = Some(stream);
        }
        for uri in uris {
            self.result("resources/subscribe", json!({"uri": uri}));
        }
    }
}
