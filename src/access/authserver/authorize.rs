//! `/authorize`: checks a client's request, shows the page, and acts on the person's answer. The
//! browser is sent nowhere until the redirect URI is known to be the client's, and to another site
//! only by a click, since anyone can register any site.

use std::sync::Arc;
use std::time::Instant;

use super::client::{Client, document_url, redirect_url};
use super::form::Form;
use super::grants::CODE_LIFE;
use super::issuer::Issuer;
use super::outcome::{Job, OAuthError, Outcome};
use super::page;
use super::signed::{Code, Consent, EVERY_ROUTE, Grant, Id, id_of};
use crate::access::sites::{parse_url, same_origin};
use crate::access::{HttpResponse, random};
use crate::sys::unix_now;

const FORM_LIFE: u64 = 30 * 60;
const MAX_STATE: usize = 4096;
/// A SHA-256 digest in base64url.
const CHALLENGE_LEN: usize = 43;

pub(super) fn ask(issuer: &Arc<Issuer>, query: &str, now: Instant) -> Outcome {
    let form = match Form::parse(query.as_bytes()) {
        Ok(form) => form,
        Err(cause) => return Outcome::Now(page::error(400, cause)),
    };
    let id = form.get("client_id").unwrap_or_default();
    if let Some(client) =
        issuer.mint.open_client_id(id).or_else(|| issuer.documents.cached(id, now))
    {
        return Outcome::Now(show(issuer, &form, &client));
    }
    let Some(url) = document_url(id) else {
        let cause = "client_id is neither one that this server gave out nor the https URL of a \
                     metadata document; remove the server from the client, and add it again";
        return Outcome::Now(page::error(400, cause));
    };
    let issuer = issuer.clone();
    Outcome::Later(Job::new(move |respond| {
        issuer.documents.clone().fetch(url, move |client| {
            respond(match client {
                Ok(client) => show(&issuer, &form, &client),
                Err(cause) => page::error(
                    400,
                    &format!("the client's metadata document cannot be used: {cause}"),
                ),
            });
        });
    }))
}

fn show(issuer: &Issuer, form: &Form, client: &Client) -> HttpResponse {
    let Some(redirect_uri) = client.redirect(form.get("redirect_uri")) else {
        let cause = match form.get("redirect_uri").map(redirect_url) {
            Some(None) => {
                "redirect_uri must be an https or loopback URL, with no fragment; a client that \
                 has only a scheme of its own can send a fixed token instead"
            }
            _ => "redirect_uri is not one of the client's",
        };
        return page::error(400, cause);
    };
    let state = form.get("state");
    if state.is_some_and(|state| state.len() > MAX_STATE || state.contains(char::is_control)) {
        return page::error(400, "state is longer than 4096 bytes, or has a control character");
    }
    let (challenge, audience) = match check(issuer, form) {
        Ok(checked) => checked,
        Err(OAuthError(code, cause)) => {
            let error = [("error", code), ("error_description", cause)];
            let back = way_back(issuer, redirect_uri, state, &error);
            return match redirect_url(redirect_uri).is_some_and(|url| url.is_loopback()) {
                true => redirect(back),
                false => page::error_with_link(cause, &back),
            };
        }
    };
    let id = form.get("client_id").unwrap_or_default();
    let consent = Consent {
        client: id_of(id),
        name: client.name.clone(),
        document: document_url(id).map(|_| id.into()),
        redirect_uri: redirect_uri.into(),
        state: state.map(Into::into),
        challenge,
        audience,
        expires: unix_now() + FORM_LIFE,
    };
    page::consent(issuer.url(), &consent, &issuer.mint.form(&consent), false)
}

/// The request's challenge and audience.
fn check(issuer: &Issuer, form: &Form) -> Result<(Id, String), OAuthError> {
    match form.get("response_type") {
        Some("code") => {}
        Some(_) => {
            return Err(OAuthError("unsupported_response_type", "response_type must be code"));
        }
        None => return Err(OAuthError("invalid_request", "response_type is missing")),
    }
    let challenge = form.get("code_challenge").map(|text| text.trim_end_matches('='));
    let challenge = challenge
        .filter(|it| it.len() == CHALLENGE_LEN && form.get("code_challenge_method") == Some("S256"))
        .ok_or(OAuthError("invalid_request", "a code_challenge by the method S256 is needed"))?;
    // Clients of 2025-03-26 name no resource.
    let audience = form.get("resource").map_or(Some(EVERY_ROUTE.into()), |it| issuer.audience(it));
    let foreign = OAuthError("invalid_target", "resource is not a route under --public-url");
    Ok((id_of(challenge), audience.ok_or(foreign)?))
}

/// `site` and `origin` are the headers `Sec-Fetch-Site` and `Origin`.
pub(super) fn decide(
    issuer: &Issuer,
    site: Option<&str>,
    origin: Option<&str>,
    body: &[u8],
    now: Instant,
) -> Outcome {
    let is_ours = |origin| {
        parse_url(origin).zip(parse_url(issuer.url())).is_some_and(|(a, b)| same_origin(&a, &b))
    };
    // A request with neither header is not a browser's, so nobody was tricked into making it.
    if !site.map_or_else(|| origin.is_none_or(is_ours), |site| site == "same-origin") {
        return Outcome::Now(page::error(403, "this form was posted from another site"));
    }
    let posted = Form::parse(body).ok().and_then(|form| {
        let consent = issuer.mint.open_form(form.get("request")?)?;
        (unix_now() < consent.expires).then_some((form, consent))
    });
    let Some((form, consent)) = posted else {
        return Outcome::Now(page::error(400, "this form has expired, or is not this server's"));
    };
    let answer = |pairs: &[_]| {
        redirect(way_back(issuer, &consent.redirect_uri, consent.state.as_deref(), pairs))
    };
    if form.get("deny").is_some() {
        return Outcome::Now(answer(&[("error", "access_denied")]));
    }
    // People paste a whole line of the file, or the value of a header.
    let token = form.get("token").and_then(|text| text.split_whitespace().next_back());
    let holder = token.and_then(|token| issuer.holder_of(token));
    let delay = issuer.guesses.lock().count(holder.is_some(), now);
    let Some(holder) = holder else {
        let again = page::consent(issuer.url(), &consent, &issuer.mint.form(&consent), true);
        return Outcome::Delayed(delay, again.concerning(None, Some(&consent.name)));
    };
    consent.document.iter().for_each(|id| issuer.documents.note_approved(id));
    let caller = issuer.caller(&holder).map_or("", |caller| caller.name());
    let origin = page::origin_of(&consent.redirect_uri);
    log::info!("--oauth: {caller:?} let in the client {:?} at {origin}", consent.name);
    let code = issuer.mint.code(&Code {
        grant: Grant {
            id: random(),
            holder,
            client: consent.client,
            audience: consent.audience.clone(),
        },
        expires: unix_now() + CODE_LIFE,
        challenge: consent.challenge,
        redirect_uri: id_of(&consent.redirect_uri),
    });
    Outcome::Delayed(
        delay,
        answer(&[("code", &code)]).concerning(Some(caller), Some(&consent.name)),
    )
}

/// The URL that takes an answer to the client.
fn way_back(issuer: &Issuer, uri: &str, state: Option<&str>, pairs: &[(&str, &str)]) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(pairs).extend_pairs(state.map(|state| ("state", state)));
    let query = query.append_pair("iss", issuer.url()).finish();
    let joint = if uri.contains('?') { '&' } else { '?' };
    format!("{uri}{joint}{query}")
}

/// 303, since after a 307 the browser would post the token to the client.
fn redirect(to: String) -> HttpResponse {
    let response = HttpResponse::empty(303).header("Location", to);
    response.header("Cache-Control", "no-store").header("Referrer-Policy", "no-referrer")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;

    use serde_json::json;

    use super::super::documents::Documents;
    use super::super::fetch::tests::{mock, ok};
    use super::super::token;
    use super::*;
    use crate::access::resource::Resource;
    use crate::access::{Signer, tokens};
    use crate::config::Access;

    fn response(outcome: Outcome) -> String {
        let response = match outcome {
            Outcome::Now(response) | Outcome::Delayed(_, response) => response,
            Outcome::Later(job) => {
                let (sender, receiver) = crossbeam_channel::bounded(1);
                job.start(move |response| sender.send(response).unwrap());
                receiver.recv().unwrap()
            }
        };
        String::from_utf8([response.headers, response.body].concat()).unwrap()
    }

    fn between<'a>(text: &'a str, before: &str, after: char) -> &'a str {
        text.split_once(before).unwrap_or_else(|| panic!("{text}")).1.split(after).next().unwrap()
    }

    #[test]
    fn a_client_with_a_metadata_document_logs_in_and_is_fetched_once() {
        let mock = mock(|id| {
            let uris = ["https://app.example/cb"];
            ok(
                "",
                &json!({"client_id": id, "client_name": "App", "redirect_uris": uris}).to_string(),
            )
        });
        let home = tempfile::tempdir().unwrap();
        let access = Access {
            oauth: true,
            public_url: Some("https://mcp.example".into()),
            token: Some("a-token-of-some-length".into()),
            grants_file: Some(home.path().join("grants")),
            ..Access::default()
        };
        let (resource, tokens) = (Resource::new(&access).unwrap(), tokens::load(&access).unwrap());
        let mut issuer = Issuer::open(&access, resource, Signer::new(b"secret"), &tokens).unwrap();
        issuer.documents = Arc::new(Documents::with(mock.fetcher));
        let (issuer, now) = (Arc::new(issuer), Instant::now());

        // The challenge and verifier are the example in RFC 7636.
        let client = format!("client_id={}&resource=https://mcp.example/mcp", mock.url);
        let query = format!(
            "{client}&response_type=code&code_challenge_method=S256\
             &code_challenge=E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
        );
        let page = response(ask(&issuer, &query, now));
        assert!(
            page.contains("<bdi>App</bdi>") && page.contains(&page::origin_of(&mock.url)),
            "{page}"
        );
        let elsewhere = format!("{query}&redirect_uri=https://other.example/cb");
        assert!(response(ask(&issuer, &elsewhere, now)).contains("not one of the client"));

        let request = between(&page, r#"name="request" value=""#, '"');
        let posted = format!("request={request}&token=a-token-of-some-length");
        let sent_back = response(decide(&issuer, None, None, posted.as_bytes(), now));
        let code = between(&sent_back, "https://app.example/cb?code=", '&');
        let form = format!(
            "{client}&grant_type=authorization_code&code={code}\
             &code_verifier=dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
        );
        let form = Form::parse(form.as_bytes()).unwrap();
        let tokens = response(token::exchange(&issuer, &form, None).unwrap());
        let verified = issuer.verify(between(&tokens, r#""access_token":""#, '"').as_bytes());
        assert_eq!(verified.ok().unwrap().caller.name(), "STANDPIPE_TOKEN");
        assert_eq!(mock.connections.load(SeqCst), 1);
    }
}
