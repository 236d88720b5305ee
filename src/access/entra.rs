//! Where Microsoft Entra ID's tokens differ from what a client asks it for. A client must ask for
//! `API/NAME`, and gets a token that has the API in `aud` and only the name in `scp`.

use super::claims::Claims;
use super::sites::same_audience;

/// Whether `given` is the issuer of version 1 tokens for the tenant of `issuer`. The API's
/// registration chooses the version, 1 by default, even for clients that log in at version 2.
pub(super) fn is_v1_issuer(given: &str, issuer: &str) -> bool {
    let tenant = issuer.strip_prefix("https://login.microsoftonline.com/");
    let tenant = tenant.and_then(|rest| rest.strip_suffix("/v2.0"));
    tenant.is_some_and(|tenant| given == format!("https://sts.windows.net/{tenant}/"))
}

/// Whether a token grants `scope`, read as `API/NAME`. `audiences` are those of `--audience`.
pub(super) fn grants(claims: &Claims, scope: &str, audiences: &[String]) -> bool {
    // To any other issuer a scope is one word, and `NAME` or a role is something else.
    let parts = scope.rsplit_once('/').filter(|_| claims.is_microsofts());
    let Some((api, name)) = parts else { return false };
    // `.default` asks for whatever the client was granted, and is in no token. Any application of
    // the tenant can get a token that grants nothing, so at least one permission is required.
    let suffices = |permission: &str| name == ".default" || permission == name;
    let is_granted = match claims.scp.as_str() {
        Some(delegated) => delegated.split_ascii_whitespace().any(suffices),
        // An application that acts as itself has roles in place of scopes. A user's roles say
        // nothing of what the user let the client do.
        None if claims.scopes().next().is_none() && claims.azp.or(claims.appid).is_some() => {
            claims.roles.0.iter().any(|role| suffices(role))
        }
        None => false,
    };
    is_granted && claims.aud.0.iter().any(|audience| is_api(audience, api, audiences))
}

/// Whether a token's audience is the API that a scope names. A version 2 token has the API's
/// application id there, and a scope has that or any of the API's URIs.
fn is_api(audience: &str, api: &str, audiences: &[String]) -> bool {
    let last = api.rsplit('/').next().unwrap_or(api);
    if same_audience(audience, api) {
        true
    } else if is_guid(last) {
        audience.eq_ignore_ascii_case(last)
    } else {
        // Nothing ties such a URI to an id, so it stands for one only if there is no other.
        api.contains("://") && audiences.iter().filter(|own| !own.contains("://")).eq([audience])
    }
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
