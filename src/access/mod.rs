//! Who may call. The loops share one [`AccessPolicy`], and each asks its own [`Authorizer`] about
//! every request. An authorizer does no I/O and never waits. No message here quotes a secret.

mod authenticator;
mod authorizer;
mod authserver;
mod bytes;
mod caller;
mod claims;
mod cors;
mod entra;
mod jwks;
mod jwt;
mod key_source;
mod keyring;
mod names;
mod path;
mod policy;
mod provider;
mod rate;
mod request;
mod resource;
mod response;
mod secret_file;
mod signer;
mod sites;
mod tls;
mod token_kind;
mod tokens;
mod verified;
mod view;

pub use authorizer::{Authorized, Authorizer};
pub use authserver::{Endpoint as OAuthEndpoint, MAX_BODY as MAX_OAUTH_BODY, Outcome};
pub use caller::{Caller, CallerId};
pub use path::split_server;
pub use policy::AccessPolicy;
pub use request::RequestInfo;
pub use response::HttpResponse;
pub use secret_file::load_signer;
pub use signer::{Signer, random};
pub use view::View;
