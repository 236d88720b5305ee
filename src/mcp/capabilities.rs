//! A client's capabilities: which kinds of question it has said it can answer, and whether it
//! shows the pages of MCP Apps.

use super::Method;
use crate::wire::Raw;

/// The key of modern tasks in `capabilities.extensions`.
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The key of MCP Apps there, and the one kind of page that they have.
const UI_EXTENSION: &str = "io.modelcontextprotocol/ui";
const UI_SETTINGS: &str = r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#;

/// A set of client capabilities. The bits are stored in session ids, so they never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(pub u8);

impl Capabilities {
    pub const NONE: Capabilities = Capabilities(0);
    pub const SAMPLING: Capabilities = Capabilities(1);
    pub const SAMPLING_TOOLS: Capabilities = Capabilities(2);
    pub const ELICIT_FORM: Capabilities = Capabilities(4);
    pub const ELICIT_URL: Capabilities = Capabilities(8);
    pub const ROOTS: Capabilities = Capabilities(16);
    pub const UI: Capabilities = Capabilities(32);

    pub const fn with(self, other: Capabilities) -> Capabilities {
        Capabilities(self.0 | other.0)
    }

    pub fn contains(self, other: Capabilities) -> bool {
        self.0 & other.0 == other.0
    }

    /// Reads a `ClientCapabilities` object of any revision.
    pub fn from_json(caps: Raw) -> Capabilities {
        let offers = |value: Raw, key| value.get(key).is_some_and(Raw::is_object);
        let mut bits = 0;
        for (key, value) in caps.members().filter(|(_, value)| value.is_object()) {
            if key.is("sampling") {
                bits |= Self::SAMPLING.0;
                if offers(value, "tools") {
                    bits |= Self::SAMPLING_TOOLS.0;
                }
            } else if key.is("elicitation") {
                let url = offers(value, "url");
                if url {
                    bits |= Self::ELICIT_URL.0;
                }
                if !url || offers(value, "form") {
                    bits |= Self::ELICIT_FORM.0;
                }
            } else if key.is("roots") {
                bits |= Self::ROOTS.0;
            } else if key.is("extensions") && offers(value, UI_EXTENSION) {
                bits |= Self::UI.0;
            }
        }
        Capabilities(bits)
    }

    /// A `ClientCapabilities` object that every revision can read.
    pub fn to_json(self) -> String {
        let sampling = match (self.contains(Self::SAMPLING), self.contains(Self::SAMPLING_TOOLS)) {
            (_, true) => Some(r#""sampling":{"tools":{}}"#),
            (true, false) => Some(r#""sampling":{}"#),
            (false, false) => None,
        };
        let (form, url) = (self.contains(Self::ELICIT_FORM), self.contains(Self::ELICIT_URL));
        let elicitation = match (form, url) {
            (true, true) => Some(r#""elicitation":{"form":{},"url":{}}"#),
            (false, true) => Some(r#""elicitation":{"url":{}}"#),
            // The empty object means forms, and is the only spelling that 2025-06-18 knows.
            (true, false) => Some(r#""elicitation":{}"#),
            (false, false) => None,
        };
        let roots = self.contains(Self::ROOTS).then_some(r#""roots":{}"#);
        let ui = format!(r#""extensions":{{"{UI_EXTENSION}":{UI_SETTINGS}}}"#);
        let ui = self.contains(Self::UI).then_some(ui.as_str());
        let members: Vec<_> = [sampling, elicitation, roots, ui].into_iter().flatten().collect();
        format!("{{{}}}", members.join(","))
    }

    /// What a client needs to answer this request. `None` if it is not one of the three questions.
    pub fn needed_for(method: Method, params: Option<Raw>) -> Option<Capabilities> {
        let param = |key| params?.get(key).filter(|value| !value.is_null());
        Some(match method {
            Method::Sampling if param("tools").or(param("toolChoice")).is_some() => {
                Self::SAMPLING.with(Self::SAMPLING_TOOLS)
            }
            Method::Sampling => Self::SAMPLING,
            Method::Elicitation if param("mode").is_some_and(|mode| mode.is("url")) => {
                Self::ELICIT_URL
            }
            Method::Elicitation => Self::ELICIT_FORM,
            Method::Roots => Self::ROOTS,
            _ => return None,
        })
    }
}
