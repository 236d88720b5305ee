//! Finds a server's authorization server: by RFC 9728 and then RFC 8414 or OpenID Connect, or at
//! the server's own origin, as 2025-03-26 had it.

use serde_json::{Value, json};

use super::challenge::Challenge;
use super::resource::{Resource, is_within, show};
use super::web::{Web, text, texts};
use crate::config::login::LoginOptions;
use crate::config::url::Url;

/// What Microsoft Entra ID has in place of a tenant, in the issuer of `common` or `organizations`.
const ANY_TENANT: &str = "{tenantid}";

pub struct Discovered {
    /// The resource indicator to ask for.
    pub resource: String,
    pub resource_scopes: Vec<String>,
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    /// Empty if the authorization server does not say.
    pub auth_methods: Vec<String>,
    pub offers_offline_access: bool,
    pub takes_metadata_documents: bool,
    pub sends_iss: bool,
}

/// `challenge` is `None` if the server has refused nothing.
pub fn discover(
    web: &Web,
    resource: &Resource,
    challenge: Option<&Challenge>,
    options: &LoginOptions,
) -> Result<Discovered, String> {
    let protected = resource_metadata(web, resource, challenge)?;
    let named =
        protected.as_ref().and_then(|it| texts(it, "authorization_servers")?.into_iter().next());
    let named = match (&options.issuer, named) {
        (Some(own), _) => Some(own.clone()),
        (None, Some(named)) => {
            web.supplied(&named, "its authorization server").map(|_| Some(named))?
        }
        (None, None) => None,
    };
    let issuer = named.clone().unwrap_or_else(|| resource.url().origin());
    let has_endpoints = options.authorization_url.is_some() && options.token_url.is_some();
    let mut metadata = match server_metadata(web, &issuer, named.is_some(), options) {
        Ok(Some(metadata)) => metadata,
        _ if has_endpoints => json!({"code_challenge_methods_supported": ["S256"]}),
        Err(cause) => return Err(cause),
        Ok(None) if named.is_some() || options.metadata_url.is_some() => {
            return Err(format!("the authorization server {} has no metadata", shown(&issuer)));
        }
        Ok(None) if challenge.is_none() => {
            return Err("it asks for no login, and names no authorization server".to_owned());
        }
        Ok(None) => json!({
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "registration_endpoint": format!("{issuer}/register"),
            "code_challenge_methods_supported": ["S256"],
        }),
    };
    check_pkce(&metadata, options)?;
    // The issuer that a client and its tokens are bound to is whoever will be sent them.
    if let Some(own) = options.token_url.as_ref().filter(|_| metadata["issuer"].is_null()) {
        metadata["issuer"] = Url::parse(own).map_or(issuer.clone(), |url| url.origin()).into();
    }

    let endpoint = |key: &str, own: &Option<String>| match (own, text(&metadata, key)) {
        (None, Some(url)) => web.supplied(&url, &format!("its {key}")).map(|_| Some(url)),
        (own, _) => Ok(own.clone()),
    };
    let required = |key, own| endpoint(key, own)?.ok_or(format!("its metadata has no {key}"));
    // Tokens from an endpoint that the user chose must not go to one that the server chose.
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    let is_beside =
        |url: &String| options.token_url.as_ref().is_none_or(|own| origin(own) == origin(url));
    let protected = protected.unwrap_or_default();
    let indicator = options.resource.clone().or_else(|| text(&protected, "resource"));
    let scopes = texts(&metadata, "scopes_supported").unwrap_or_default();
    Ok(Discovered {
        resource: indicator.unwrap_or_else(|| resource.canonical()),
        resource_scopes: texts(&protected, "scopes_supported").unwrap_or_default(),
        issuer: text(&metadata, "issuer").unwrap_or(issuer),
        authorization_endpoint: required("authorization_endpoint", &options.authorization_url)?,
        token_endpoint: required("token_endpoint", &options.token_url)?,
        registration_endpoint: endpoint("registration_endpoint", &options.registration_url)?,
        revocation_endpoint: endpoint("revocation_endpoint", &None)
            .unwrap_or_default()
            .filter(is_beside),
        auth_methods: texts(&metadata, "token_endpoint_auth_methods_supported").unwrap_or_default(),
        offers_offline_access: scopes.iter().any(|scope| scope == "offline_access"),
        takes_metadata_documents: metadata["client_id_metadata_document_supported"] == true,
        sends_iss: metadata["authorization_response_iss_parameter_supported"] == true,
    })
}

fn resource_metadata(
    web: &Web,
    resource: &Resource,
    challenge: Option<&Challenge>,
) -> Result<Option<Value>, String> {
    let url = resource.url();
    let root = url.origin() + "/.well-known/oauth-protected-resource";
    let mut urls = Vec::new();
    if let Some(named) = challenge.and_then(|it| it.resource_metadata.as_ref()) {
        // A server behind a proxy may name its internal address, so the usual places follow.
        let named = url.resolve(named).unwrap_or_default();
        urls.extend(web.supplied(&named, "it").map(|_| named));
    }
    for usual in [format!("{root}{}", url.path().trim_end_matches('/')), root] {
        urls.extend((!urls.contains(&usual)).then_some(usual));
    }
    let Some(document) = web.first_document(&urls, "resource")? else { return Ok(None) };
    let indicator = text(&document, "resource").unwrap_or_default();
    // A server that could name any resource would be given the tokens of another.
    if !is_within(url, &indicator) {
        return Err(format!("its metadata is for another resource, {}", shown(&indicator)));
    }
    Ok(Some(document))
}

/// `is_named` is false if `issuer` is only a guess.
fn server_metadata(
    web: &Web,
    issuer: &str,
    is_named: bool,
    options: &LoginOptions,
) -> Result<Option<Value>, String> {
    if let Some(own) = &options.metadata_url {
        return web.first_document(std::slice::from_ref(own), "token_endpoint");
    }
    let url = Url::parse(issuer).map_err(|error| format!("the issuer is not valid: {error}"))?;
    let (origin, path) = (url.origin(), url.path().trim_end_matches('/'));
    let mut urls = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
        format!("{origin}{path}/.well-known/oauth-authorization-server"),
    ];
    urls.truncate(if path.is_empty() { 2 } else { 4 });
    let Some(metadata) = web.first_document(&urls, "token_endpoint")? else { return Ok(None) };
    let stated = text(&metadata, "issuer").unwrap_or_default();
    // Google, among others, is named with a final slash and has none. Both lead to one document.
    let (own, wanted) = (stated.trim_end_matches('/'), issuer.trim_end_matches('/'));
    let is_on_origin = !is_named && Url::parse(own).is_ok_and(|it| it.origin() == origin);
    if !(is_issuer(wanted, own) || is_on_origin) {
        let (stated, issuer) = (shown(&stated), shown(issuer));
        return Err(format!(
            "the metadata of {issuer} is for another issuer, {stated}; name that with --issuer if \
             you trust it"
        ));
    }
    Ok(Some(metadata))
}

/// Whether `given` is exactly the issuer `stated`, or one of the tenants that it stands for.
pub fn is_issuer(given: &str, stated: &str) -> bool {
    let template =
        stated.split_once(ANY_TENANT).filter(|(before, _)| before.matches('/').count() == 3);
    let tenant =
        template.and_then(|(before, after)| given.strip_prefix(before)?.strip_suffix(after));
    given == stated || tenant.is_some_and(|tenant| !tenant.contains('/'))
}

/// Entra ID and Cognito check PKCE and do not say so. Neither registers clients by itself, so
/// silence is let pass for a client that the user has registered.
fn check_pkce(metadata: &Value, options: &LoginOptions) -> Result<(), String> {
    let methods = texts(metadata, "code_challenge_methods_supported");
    match methods.map_or(options.client_id.is_some(), |all| all.iter().any(|it| it == "S256")) {
        true => Ok(()),
        false => Err("the authorization server does not offer PKCE with S256".to_owned()),
    }
}

pub fn shown(url: &str) -> String {
    Url::parse(url).map_or("one that is not a URL".to_owned(), |url| show(&url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tenant_in_the_path_may_differ() {
        let stated = "https://as.test/{tenantid}/v2.0";
        assert!(is_issuer("https://as.test/common/v2.0", stated));
        assert!(!is_issuer("https://as.test/a/b/v2.0", stated));
        assert!(!is_issuer("https://other.test/common/v2.0", stated));
        assert!(!is_issuer("https://other.test/v2.0", "https://{tenantid}/v2.0"));
        assert!(!is_issuer("https://as.test/", "https://as.test"));
    }
}
