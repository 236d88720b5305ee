//! What a client says of itself, when it registers or in its metadata document, and where it may
//! be sent back to. All of it comes from a stranger.

use serde_json::Value;

use crate::config::url::Url;

const MAX_NAME: usize = 60;
const MAX_URL: usize = 1024;
/// For all of a client's redirect URIs together, since its id holds them.
const MAX_REDIRECTS: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub struct Client {
    /// One short line, with nothing invisible in it. It may be empty.
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub has_secret: bool,
}

impl Client {
    /// Reads the metadata of RFC 7591. A redirect URI that cannot be used is left out, since some
    /// clients list a scheme of their own beside others.
    pub fn from_metadata(metadata: &Value) -> Result<Client, &'static str> {
        let listed = metadata["redirect_uris"].as_array().into_iter().flatten();
        let usable = listed.filter_map(Value::as_str).filter(|uri| redirect_url(uri).is_some());
        let redirect_uris: Vec<String> = usable.map(Into::into).collect();
        if redirect_uris.is_empty() {
            return Err("redirect_uris needs an https or loopback URL, with no fragment");
        } else if redirect_uris.iter().map(String::len).sum::<usize>() > MAX_REDIRECTS {
            return Err("redirect_uris is longer than 2048 bytes");
        }
        let method = metadata["token_endpoint_auth_method"].as_str();
        Ok(Client {
            name: plain_name(metadata["client_name"].as_str().unwrap_or_default()),
            redirect_uris,
            has_secret: matches!(method, Some("client_secret_basic" | "client_secret_post")),
        })
    }

    /// Reads the client metadata document that was fetched from `id`.
    pub fn from_document(id: &str, bytes: &[u8]) -> Result<Client, &'static str> {
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
        let document: Value = serde_json::from_slice(bytes).map_err(|_| "it is not JSON")?;
        if document["client_id"] != id {
            return Err("its client_id is not its own URL");
        } else if !document["client_name"].is_string() {
            return Err("it has no client_name");
        }
        // ChatGPT names private_key_jwt as its method, and lists none among those that it can use.
        let method = &document["token_endpoint_auth_method"];
        let others = document["token_endpoint_auth_methods_supported"].as_array();
        let mut methods = others.into_iter().flatten().chain([method]);
        if !method.is_null() && !methods.any(|method| method == "none") {
            return Err("it does not offer the token_endpoint_auth_method none");
        }
        Ok(Client { has_secret: false, ..Client::from_metadata(&document)? })
    }

    /// Where to send the browser: `asked`, if it is exactly one of the client's URIs or differs
    /// only in a loopback port (RFC 8252). A client that has only one need not ask.
    pub fn redirect<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        let Some(asked) = asked else {
            return self
                .redirect_uris
                .first()
                .filter(|_| self.redirect_uris.len() == 1)
                .map(|u| &**u);
        };
        let portless = without_loopback_port(asked);
        let fits = |own: &String| {
            own == asked || portless.is_some() && without_loopback_port(own) == portless
        };
        self.redirect_uris.iter().any(fits).then_some(asked)
    }
}

/// A URL whose host a browser reads as we do, and which is safe in a header.
fn plain_url(text: &str) -> Option<Url> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\#".contains(&byte));
    let url = Url::parse(text).ok().filter(|_| is_plain && text.len() <= MAX_URL)?;
    let in_origin = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:/[]".contains(&byte);
    url.split_at_path().0.bytes().all(in_origin).then_some(url)
}

pub fn redirect_url(text: &str) -> Option<Url> {
    plain_url(text).filter(Url::is_confidential)
}

/// A client id as the address of a document: https, with a path that has no dot segments.
pub fn document_url(id: &str) -> Option<Url> {
    let is_dots = |part: &str| matches!(&*part.to_lowercase().replace("%2e", "."), "." | "..");
    let has_path = |url: &Url| url.path().len() > 1 && !url.path().split('/').any(is_dots);
    plain_url(id).filter(|url| url.scheme() == "https" && has_path(url))
}

fn without_loopback_port(text: &str) -> Option<String> {
    let url = redirect_url(text).filter(Url::is_loopback)?;
    Some(format!("{}://{}{}", url.scheme(), url.host(), url.split_at_path().1))
}

/// Drops what could hide or reorder text, on a page or in a log.
fn plain_name(name: &str) -> String {
    // After a letter, `escape_debug` leaves alone all that Unicode calls printable.
    let is_visible =
        |c: &char| c.is_ascii_graphic() || format!("a{c}").escape_debug().nth(1) == Some(*c);
    let spaced = name.chars().take(8 * MAX_NAME).map(|c| if c.is_whitespace() { ' ' } else { c });
    let visible: String = spaced.filter(is_visible).collect();
    let line = visible.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_NAME) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_redirect_is_exact_but_for_a_loopback_port() {
        let own =
            "https://app.example/cb?x=1 http://127.0.0.1/cb http://localhost:1/a http://[::1]/b";
        let own: Vec<_> = own.split(' ').collect();
        let client = Client::from_metadata(&json!({"redirect_uris": own})).unwrap();
        let others = ["http://127.0.0.1:9/cb", "http://localhost/a", "http://[::1]:9/b"];
        for uri in own.into_iter().chain(others) {
            assert_eq!(client.redirect(Some(uri)), Some(uri));
        }
        let refused = "https://app.example/cb https://app.example/cb?x=1&y https://APP.example/cb?x=1 \
            https://app.example:444/cb?x=1 https://app.example:443/cb?x=1 http://app.example/cb?x=1 \
            http://127.0.0.1:9/cb/ http://127.0.0.1:9/cb#a http://localhost:9/cb https://127.0.0.1/cb \
            http://127.0.0.1:9@other.example/cb http://a@127.0.0.1/cb http://127.0.0.1:99999/cb \
            http://other.example\\@127.0.0.1/cb http://127.0.0.1.other.example/cb";
        for uri in refused.split(' ') {
            assert_eq!(client.redirect(Some(uri)), None, "{uri}");
        }
        assert_eq!(client.redirect(None), None);
    }

    #[test]
    fn only_https_and_loopback_can_be_registered() {
        let refused = "http://app.example/ javascript://a/%0aalert(1) data:text/html,a app://cb /cb \
            https://a@app.example/ https://app.example/#a https://é.example/ https://%61.example/ \
            https://app.example/\r\nA:b";
        for uri in refused.split(' ') {
            assert!(Client::from_metadata(&json!({"redirect_uris": [uri]})).is_err(), "{uri}");
        }
    }

    #[test]
    fn a_document_is_at_an_https_url_with_a_plain_path() {
        assert!(document_url("https://app.example:8443/a/client.json?v=1").is_some());
        let refused = "http://app.example/c https://app.example https://app.example/ \
            https://app.example/a/../c https://app.example/%2E/c https://u@app.example/c \
            https://app.example/c#a";
        for id in refused.split(' ') {
            assert!(document_url(id).is_none(), "{id}");
        }
    }

    #[test]
    fn a_document_names_itself_and_can_do_without_a_secret() {
        let id = "https://app.example/client.json";
        let read = |more: Value| {
            let mut document = json!({"client_id": id, "client_name": "App", "redirect_uris": ["https://app.example/cb"]});
            document.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            Client::from_document(id, document.to_string().as_bytes()).is_ok()
        };
        assert!(read(json!({})) && read(json!({"token_endpoint_auth_method": "none"})));
        assert!(read(json!({
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        })));
        assert!(!read(json!({"token_endpoint_auth_method": "private_key_jwt"})));
        assert!(!read(json!({"token_endpoint_auth_method": "client_secret_post"})));
        assert!(!read(json!({"client_id": "https://other.example/client.json"})));
        assert!(!read(json!({"redirect_uris": []})) && !read(json!({"client_name": null})));
    }

    #[test]
    fn a_name_is_one_short_visible_line() {
        assert_eq!(plain_name(" a\u{202e}b\u{2066}\u{200b}\x1b\r\n\"c\" \u{2028}"), "ab \"c\"");
        assert_eq!(plain_name("Zoe\u{308}'s שלום 助手 हिंदी"), "Zoe\u{308}'s שלום 助手 हिंदी");
        assert_eq!(plain_name(&"é".repeat(9000)), "é".repeat(MAX_NAME) + "…");
    }
}
