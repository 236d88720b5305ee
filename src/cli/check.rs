//! `standpipe check`: reports everything that `serve` would refuse or warn of. It never starts a
//! child, and masks the secrets in what it prints.

use std::path::Path;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Map, Value, json};

use super::exit::{Exit, print};
use super::mask::{self, MASK};
use super::{emit, flags, reach};
use crate::access::AccessPolicy;
use crate::client::check_remote;
use crate::config::clients::CLIENTS;
use crate::config::settings::{self, ServerBuilder};
use crate::config::{COMMAND, Launch, Loaded, container};
use crate::supervise::{check_launch, find_program};

pub fn command() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
    let emit = Arg::new("emit").long("emit").value_name("CLIENT").conflicts_with("json");
    let merged = Arg::new("merged").long("merged").action(ArgAction::SetTrue).requires("emit");
    let caller = Arg::new("as").long("as").value_name("CALLER").action(ArgAction::Append);
    let clients = CLIENTS.iter().filter(|client| client.emit.is_some()).map(|client| client.name);
    let command = Command::new("check")
        .about("Validate a configuration, or print one for a client")
        .long_about(
            "Validate a configuration and list its servers, without starting any or running a \
             ${cmd:...} or a headers helper. It takes every \
             flag of serve. It also warns of a program that is not found, and of a docker run \
             that cannot work or may leave its container.",
        )
        .override_usage("standpipe check [OPTIONS] --config FILE")
        .arg(json.help("Print the configuration resolved, as JSON, with secrets masked"))
        .arg(
            emit.value_parser(PossibleValuesParser::new(clients)).help(
                "Print the config that points this client at standpipe, with one entry a server",
            ),
        )
        .arg(merged.help("With --emit, print one entry, for the merged endpoint"))
        .arg(caller.conflicts_with("emit").value_parser(NonEmptyStringValueParser::new()).help(
            "Say what this caller may reach: a token's name, a JWT's subject or group:NAME. \
             Repeat it to give a subject the groups of its JWT",
        ));
    flags::add(command).mut_args(|arg| {
        let is_own =
            ["json", "emit", "merged", "as", "config", "input"].contains(&arg.get_id().as_str());
        arg.hide(!is_own)
    })
}

pub fn run(matches: &ArgMatches) -> Result<(), Exit> {
    let (_, environment, mut loaded) = flags::load(matches)?;
    let policy = AccessPolicy::new(&loaded.config).map_err(Exit::config)?;
    loaded.warnings.extend(loaded.builders.iter().flat_map(warnings));
    let audit_directory = loaded.config.audit_log.as_deref().and_then(Path::parent);
    if let Some(missing) = audit_directory.filter(|directory| !directory.is_dir()) {
        loaded.warnings.push(format!("there is no directory {} (audit-log)", missing.display()));
    }
    for warning in &loaded.warnings {
        log::warn!("{warning}");
    }
    if let Some(entries) = matches.get_many::<String>("as") {
        let caller = reach::caller(entries, &policy, &loaded.config)?;
        return print(&match matches.get_flag("json") {
            true => format!("{:#}\n", reach::json(&caller, &loaded.config)),
            false => columns(["SERVER", "ROUTE", "TOOLS"], reach::rows(&caller, &loaded.config)),
        });
    }
    let name = matches.get_one::<String>("emit");
    let client = CLIENTS.iter().find(|client| name.is_some_and(|name| name == client.name));
    print(&match client.and_then(|client| Some((client, client.emit.as_ref()?))) {
        Some(client) => {
            let is_merged = matches.get_flag("merged");
            emit::config(client, is_merged, &loaded, &environment).map_err(Exit::config)?
        }
        None if matches.get_flag("json") => format!("{:#}\n", resolved_json(&loaded)),
        None => table(&loaded),
    })
}

fn warnings(ServerBuilder { server, remote, .. }: &ServerBuilder) -> Vec<String> {
    let launch = &server.launch;
    let mut warnings: Vec<_> = check_launch(launch).err().iter().map(ToString::to_string).collect();
    if let Some(url) = &remote.url {
        // Only the CA file can be checked while a part of the URL is not known.
        let url = if url.contains(COMMAND) { "https://localhost" } else { url };
        warnings.extend(check_remote(url, remote.ca_file.as_deref()).err());
        let helper = remote.helper.as_ref();
        warnings.extend(helper.map(|it| format!("{} was not run; serve runs it", it.key)));
        let via = remote.via.as_ref().map(|via| Launch { program: via.into(), ..launch.clone() });
        let missing = via.and_then(|via| find_program(&via).err());
        warnings.extend(missing.map(|why| format!("{why} (via)")));
    }
    warnings.extend(container::warnings(server).into_iter().map(str::to_owned));
    warnings.iter().map(|text| format!("server {:?}: {text}", server.name)).collect()
}

fn table(loaded: &Loaded) -> String {
    let row = |builder: &ServerBuilder| {
        let server = &builder.server;
        let runs = match &builder.remote.url {
            Some(url) => mask::text(url, &builder.substituted),
            None => command_line(builder).join(" "),
        };
        [server.name.clone(), reach::route(server, &loaded.config), runs]
    };
    columns(["SERVER", "ROUTE", "RUNS"], loaded.builders.iter().map(row))
}

fn columns(head: [&str; 3], rows: impl Iterator<Item = [String; 3]>) -> String {
    let rows = rows.map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    let rows: Vec<_> = std::iter::once(head.map(str::to_owned)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let [first, second] = [0, 1].map(|column| width(column).unwrap_or(0).min(60));
    rows.iter()
        .map(|[name, route, runs]| format!("{name:first$}  {route:second$}  {runs}\n"))
        .collect()
}

fn command_line(builder: &ServerBuilder) -> Vec<String> {
    let launch = &builder.server.launch;
    let args: Vec<_> = launch.args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let program = mask::text(&launch.program.to_string_lossy(), &builder.substituted);
    [vec![program], mask::args(&args, &builder.substituted)].concat()
}

fn resolved_json(loaded: &Loaded) -> Value {
    let gateway = settings::gateway_wide().map(|s| masked(s.name, (s.get)(&loaded.config)));
    let groups = loaded.config.access.groups.iter().map(|(group, members)| (group, json!(members)));
    let gateway = gateway.chain([("groups".to_owned(), groups.collect())]);
    json!({
        "standpipe": gateway.collect::<Map<_, _>>(),
        "servers": loaded.builders.iter().map(server_json).collect::<Vec<_>>(),
        "warnings": loaded.warnings,
    })
}

fn server_json(builder: &ServerBuilder) -> Map<String, Value> {
    let mut members =
        vec![("name", json!(builder.server.name)), ("slug", json!(builder.server.slug))];
    if let Some(url) = &builder.remote.url {
        let headers = builder.remote.headers.iter().map(|(name, _)| (name.as_str(), MASK));
        members.push(("url", json!(mask::text(url, &builder.substituted))));
        members.push(("headers", headers.collect()));
    } else {
        let line = command_line(builder);
        members.extend([("command", json!(line[0])), ("args", json!(line[1..]))]);
    }
    members.extend(settings::per_server().map(|setting| (setting.name, (setting.get)(builder))));
    members.push(("rules", builder.server.rules.iter().map(reach::rule_json).collect()));
    members.into_iter().map(|(name, value)| masked(name, value)).collect()
}

fn masked(name: &str, mut value: Value) -> (String, Value) {
    match (name, &mut value) {
        ("env", Value::Object(env)) => {
            let set = env.values_mut().filter(|value| !value.is_null());
            set.for_each(|value| *value = json!(MASK));
        }
        ("jwks" | "upstream" | "public-url" | "otlp-endpoint", Value::String(url)) => {
            *url = mask::text(url, &[])
        }
        _ => {}
    }
    (name.to_owned(), value)
}
