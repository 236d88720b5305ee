//! The one page that a person sees. It runs no script and loads nothing, and whatever a client
//! chose is escaped.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::signed::{Consent, EVERY_ROUTE};
use crate::access::HttpResponse;
use crate::config::url::Url;
use crate::mcp::Reason;

const STYLE: &str = include_str!("page.css");

/// It has no `form-action`, which browsers would apply to every redirect that the client makes.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; frame-ancestors 'none'"
    )
});

pub(super) fn origin_of(url: &str) -> String {
    Url::parse(url).map(|url| url.origin()).unwrap_or_default()
}

/// `signed` is `consent`, for the form to post back.
pub(super) fn consent(
    issuer: &str,
    consent: &Consent,
    signed: &str,
    was_wrong: bool,
) -> HttpResponse {
    let name = escape(if consent.name.is_empty() { "(no name)" } else { &consent.name });
    let source = match &consent.document {
        Some(url) => format!("As published by {}.", escape(&origin_of(url))),
        None => "The client chose this name. Nobody has checked it.".into(),
    };
    let back = escape(&origin_of(&consent.redirect_uri));
    let local = match Url::parse(&consent.redirect_uri).is_ok_and(|url| url.is_loopback()) {
        true => "<small>That is a program on this device. Any program here could ask.</small>",
        false => "",
    };
    let reach = escape(&match &*consent.audience {
        EVERY_ROUTE => format!("Every server at {issuer}"),
        "" => format!("{issuer}/mcp"),
        server => format!("{issuer}{server}"),
    });
    let (status, alert) = match was_wrong {
        true => (403, r#"<p role="alert">That token is not valid. Try again.</p>"#),
        false => (200, ""),
    };
    let body = format!(
        r#"<dl>
<dt>Client</dt><dd><bdi>{name}</bdi><small>{source}</small></dd>
<dt>You will be sent back to</dt><dd>{back}{local}</dd>
<dt>It will act as you at</dt><dd>{reach}</dd>
</dl>
<p>Go on only if you started this yourself just now, and know the address that you will be sent back to.</p>
{alert}<form method="post" action="authorize">
<input type="hidden" name="request" value="{signed}">
<label for="token">Your token</label>
<small>It is in this server's token file. The client will not see it.</small>
<input id="token" name="token" type="password" autocomplete="current-password" required>
<button>Allow</button><button name="deny" value="1" formnovalidate>Deny</button>
</form>"#
    );
    page(status, "Let this client in?", &body)
}

pub(super) fn error(status: u16, cause: &str) -> HttpResponse {
    failure(status, cause, "Start again from yours.")
}

/// `back` takes the error to the client, if the person chooses to go there.
pub(super) fn error_with_link(cause: &str, back: &str) -> HttpResponse {
    let (site, back) = (escape(&origin_of(back)), escape(back));
    let advice = format!(r#"If you know this address, go back to <a href="{back}">{site}</a>."#);
    failure(400, cause, &advice)
}

/// `advice` is HTML.
fn failure(status: u16, cause: &str, advice: &str) -> HttpResponse {
    let body =
        format!("<p role=\"alert\">{}</p>\n<p>No client was let in. {advice}</p>", escape(cause));
    page(status, "This login cannot go on", &body)
}

fn page(status: u16, title: &str, body: &str) -> HttpResponse {
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} - standpipe</title>
<style>{STYLE}</style>
<main>
<h1>{title}</h1>
{body}
</main>
</html>
"#
    );
    let reason = match status {
        200 => Reason::Ok,
        403 => Reason::Forbidden,
        _ => Reason::InvalidRequest,
    };
    HttpResponse { body: html.into_bytes(), reason, ..HttpResponse::empty(status) }
        .header("Content-Type", "text/html; charset=utf-8")
        .header("Content-Security-Policy", &*POLICY)
        .header("X-Frame-Options", "DENY")
        .header("X-Content-Type-Options", "nosniff")
        // With `no-referrer`, a browser would post the form with an Origin of `null`.
        .header("Referrer-Policy", "same-origin")
        .header("Cache-Control", "no-store")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
