//! `standpipe login`, `login --list` and `logout`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::discovery::shown;
use super::flow::{Flow, Interaction};
use super::resource::Resource;
use super::store::{Login, Store};
use super::turn;
use super::web::{Network, Web};
use crate::client::args::{LoginArgs, LogoutArgs};
use crate::client::error::{Error, log_line, printable};
use crate::client::settings::Settings;
use crate::config::login::{self, ID_LENGTH};
use crate::config::{Commands, directories, expand_argument};
use crate::sys::unix_now;

pub fn login(args: LoginArgs) -> Result<(), Error> {
    let Some(target) = &args.url else { return list() };
    let mut settings = Settings::reaching(target, &args.network)?;
    settings.login = args.oauth.settings().map_err(Error::Usage)?;
    let (resource, store) = find(&settings.url)?;
    let (name, replaces) = (resource.show(), store.grant());
    let failed = |cause| Error::Unavailable(format!("cannot log in to {name}: {cause}"));
    prepare(&settings, resource, store.clone(), replaces).and_then(run_here).map_err(failed)?;
    store.forget_wanted();
    print(&format!("Logged in to {name}.\n"))
}

/// For `probe` and `call` with `--no-browser`, whose relay could not read what the user pastes.
pub fn login_if_refused(settings: &Settings) -> Result<(), Error> {
    let has_header =
        settings.headers.iter().any(|(it, _)| it.eq_ignore_ascii_case("authorization"));
    let Some(resource) = Resource::parse(&settings.url).ok().filter(|_| !has_header) else {
        return Ok(());
    };
    let (store, name) = (Store::new(&directory()?, &resource.id()), resource.show());
    let tokens = store.load().ok().flatten().map(|login| login.tokens);
    if tokens.is_some_and(|it| it.refresh.is_some() || !it.has_expired()) {
        return Ok(());
    }
    let replaces = store.grant();
    let run = |flow: Flow| if flow.challenge.is_some() { run_here(flow) } else { Ok(()) };
    let outcome = prepare(settings, resource, store, replaces).and_then(run);
    outcome.map_err(|cause| Error::Unavailable(format!("cannot log in to {name}: {cause}")))
}

fn run_here(flow: Flow) -> Result<(), String> {
    let _waiting = turn::join_waiters(&flow.store)?;
    flow.run()
}

/// The flags come first, then what a refused relay has noted, then what the last login was given.
fn prepare(
    settings: &Settings,
    resource: Resource,
    store: Store,
    replaces: Option<String>,
) -> Result<Flow, String> {
    let (mut options, mut network) = (settings.login.options.clone(), Network::of(settings));
    let mut noted = None;
    if let Some(wanted) = store.wanted() {
        (options, network) = (options.or(wanted.options), network.or(wanted.network));
        noted = Some(wanted.challenge);
    }
    let network = network.or(store.load().ok().flatten().map(|it| it.network).unwrap_or_default());
    let web = Web::new(resource.url(), network, &settings.headers);
    // Only the request that was refused can show which scope it lacks.
    let challenge = match noted {
        Some(noted) if noted.is_step_up => Some(noted),
        noted => web.challenge(resource.url())?.or(noted),
    };
    let interaction = Interaction { opens_browser: !settings.login.no_browser, reads_stdin: true };
    Ok(Flow { resource, store, web, options, challenge, replaces, interaction })
}

fn directory() -> Result<PathBuf, Error> {
    let none = "there is no directory to keep logins in: set HOME or XDG_STATE_HOME";
    login::directory().ok_or(Error::Config(none.to_owned()))
}

/// Many clients withhold the XDG variables from their servers, whose logins are then in the second.
fn all_directories() -> Result<Vec<PathBuf>, Error> {
    let mut all = vec![directory()?];
    all.extend(directories::default_state().map(|state| state.join("logins")));
    all.dedup();
    Ok(all)
}

/// The stores for a URL or an id, the user's own first.
fn stores(target: &str) -> Result<Vec<Store>, Error> {
    let is_id = target.len() == ID_LENGTH && target.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id =
        if is_id { target.to_owned() } else { Resource::parse(target).map_err(Error::Usage)?.id() };
    Ok(all_directories()?.iter().map(|directory| Store::new(directory, &id)).collect())
}

/// A login goes where a relay is waiting for it.
fn find(target: &str) -> Result<(Resource, Store), Error> {
    let stores = stores(target)?;
    let store = stores.iter().find(|store| store.wanted().is_some()).unwrap_or(&stores[0]);
    let url = match target.contains("://") {
        true => Some(target.to_owned()),
        false => store.wanted().map(|it| it.url).or_else(|| Some(store.load().ok()??.url)),
    };
    let unknown = "no login has that id; run this as the user whose standpipe gave it";
    let resource = Resource::parse(&url.ok_or(Error::Usage(unknown.to_owned()))?);
    Ok((resource.map_err(Error::Usage)?, store.clone()))
}

pub fn logout(args: LogoutArgs) -> Result<(), Error> {
    let target = expand_argument(&args.url, &Commands::running(false)).map_err(Error::Usage)?;
    let stores = stores(&target)?;
    stores.iter().for_each(Store::forget_wanted);
    let stored: Vec<_> = stores.iter().filter(|store| store.stamp().is_some()).collect();
    if stored.is_empty() {
        return Err(Error::Refused(
            "there is no such login; see standpipe login --list".to_owned(),
        ));
    }
    let mut unrevoked = None;
    for store in stored {
        // Under the lock, so that a refresh neither brings it back nor gets a token that we miss.
        let writer = store.lock().map_err(Error::Unavailable)?;
        let login = store.load().ok().flatten();
        writer.remove().map_err(Error::Unavailable)?;
        drop(writer);
        let Some(login) = login else { continue };
        let name = shown(&login.url);
        match revoke(&login) {
            Some(Ok(())) => print(&format!("Logged out of {name}, and revoked its tokens.\n"))?,
            None => {
                print(&format!("Logged out of {name}, which offers no way to revoke tokens.\n"))?
            }
            Some(Err(cause)) => {
                unrevoked = Some(format!(
                    "logged out of {name}, but its tokens may still be valid: {cause}"
                ))
            }
        }
    }
    unrevoked.map_or(Ok(()), |message| Err(Error::Unavailable(message)))
}

/// `None` if the authorization server has no endpoint for it.
fn revoke(login: &Login) -> Option<Result<(), String>> {
    let (endpoint, resource) =
        (login.revocation_endpoint.as_ref()?, Resource::parse(&login.url).ok()?);
    let web = Web::new(resource.url(), login.network.clone(), &[]);
    let revoke = |kind, token| login.client.revoke(&web, endpoint, kind, token);
    let refresh = login.tokens.refresh.as_ref().map_or(Ok(()), |it| revoke("refresh_token", it));
    Some(refresh.and(revoke("access_token", &login.tokens.access)))
}

fn list() -> Result<(), Error> {
    let mut rows = Vec::new();
    for store in all_directories()?.iter().flat_map(|directory| Store::all(directory)) {
        match store.load() {
            Ok(login) => rows.extend(login.as_ref().and_then(row)),
            Err(cause) => log_line(&format!("standpipe: {cause}")),
        }
    }
    if rows.is_empty() {
        log_line("standpipe: there are no logins");
        return Ok(());
    }
    rows.sort();
    rows.insert(0, ["SERVER", "ISSUER", "STATE", "ID", "SCOPE"].map(String::from));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 5]| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
        printable(cells.collect::<String>().trim_end()) + "\n"
    };
    print(&rows.iter().map(line).collect::<String>())
}

fn row(login: &Login) -> Option<[String; 5]> {
    let (resource, tokens) = (Resource::parse(&login.url).ok()?, &login.tokens);
    let state = match tokens.expires_at.map(|end| end.saturating_sub(unix_now())) {
        _ if tokens.refresh.is_some() => "renewable".to_owned(),
        None => "no expiry".to_owned(),
        Some(0) => "expired".to_owned(),
        Some(left) => {
            let left = Duration::from_secs(left.next_multiple_of(60));
            format!("expires in {}", humantime::format_duration(left))
        }
    };
    let scope = tokens.scope.clone().unwrap_or_else(|| login.scopes.join(" "));
    Some([resource.show(), shown(&login.issuer), state, resource.id(), scope])
}

fn print(text: &str) -> Result<(), Error> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::Output(error)),
        _ => Ok(()),
    }
}
