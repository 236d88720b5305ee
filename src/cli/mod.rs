//! The command line: defines the verbs, runs the one that was given, and turns its failure into an
//! exit status. Serving and calling belong to `supervise` and `client`.

mod adopt;
mod check;
mod emit;
mod exit;
mod flags;
mod manual;
mod mask;
mod reach;

use std::process::ExitCode;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Parser, value_parser};
use clap_complete::Shell;

use crate::client::{self, CallArgs, ConnectArgs, DelegateArgs, ProbeArgs, StatusArgs};
use crate::client::{ControlArgs, LoginArgs, LogoutArgs, RestartArgs, ShareArgs, TailArgs};
use crate::config::Loaded;
use crate::observe;
use crate::supervise::{self, Failure, Inherited, Reread};
use exit::{CONFIG, Exit, UNAVAILABLE, USAGE, print, report};

pub fn main() -> ExitCode {
    // The warden lives as long as the gateway, so it is started before clap's tables use any
    // memory.
    let command = match std::env::args_os().nth(1).as_ref().and_then(|verb| verb.to_str()) {
        Some("warden") => return supervise::warden(),
        Some("confine") => {
            return report("standpipe", Err(Exit::new(UNAVAILABLE, supervise::confine::confine())));
        }
        // There is a `share` for each server of each client, so these too build only their own.
        Some("share") => Command::new("standpipe").max_term_width(100).subcommand(share()),
        Some("authorize") => Command::new("standpipe").subcommand(Command::new("authorize")),
        Some("daemon") => Command::new("standpipe").subcommand(Command::new("daemon")),
        _ => command(),
    };
    let result = command.try_get_matches().map_err(print_usage).and_then(|all| run_verb(&all));
    observe::log::flush();
    supervise::confine::finish_removals();
    report("standpipe", result)
}

pub fn delegate() -> ExitCode {
    let args = DelegateArgs::try_parse().map_err(print_usage);
    report("standpipe-delegate", args.and_then(|args| Ok(client::delegate(args)?)))
}

fn run_verb(matches: &ArgMatches) -> Result<(), Exit> {
    match matches.subcommand() {
        Some(("serve", matches)) => serve(matches),
        Some(("share", matches)) => Ok(client::share(parse(matches)?)?),
        Some(("daemon", _)) => supervise::daemon().map_err(exit_of),
        Some(("check", matches)) => check::run(matches),
        Some(("adopt", matches)) => adopt::run(parse(matches)?),
        Some(("connect", matches)) => Ok(client::connect(parse(matches)?)?),
        Some(("probe", matches)) => Ok(client::probe(parse(matches)?)?),
        Some(("call", matches)) => Ok(client::call(parse(matches)?)?),
        Some(("login", matches)) => Ok(client::login(parse(matches)?)?),
        Some(("logout", matches)) => Ok(client::logout(parse(matches)?)?),
        Some(("status", matches)) => Ok(client::status(parse(matches)?)?),
        Some(("restart", matches)) => Ok(client::restart(parse(matches)?)?),
        Some(("reload", matches)) => Ok(client::reload(parse(matches)?)?),
        Some(("upgrade", matches)) => Ok(client::upgrade(parse(matches)?)?),
        Some(("stop", matches)) => Ok(client::stop(parse(matches)?)?),
        Some(("tail", matches)) => Ok(client::tail(parse(matches)?)?),
        Some(("completions", matches)) => completions(matches),
        Some(("manual", matches)) => manual::run(matches, command()),
        Some(("relay", _)) => Ok(client::relay()?),
        Some(("authorize", _)) => Ok(client::authorize()?),
        _ => unreachable!("clap requires one of the verbs"),
    }
}

fn command() -> Command {
    let serve = Command::new("serve")
        .about("Put a stdio server, or a config file of them, behind HTTP")
        .override_usage(
            "standpipe serve [OPTIONS] -- CMD [ARG]...\n       standpipe serve [OPTIONS] --config FILE",
        );
    let shell = Arg::new("shell").value_name("SHELL").value_parser(value_parser!(Shell));
    let completions = Command::new("completions")
        .about("Print a completion script for a shell")
        .arg(shell.required(true).help("The shell"));
    Command::new("standpipe")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand_value_name("VERB")
        .subcommand_help_heading("Verbs")
        .subcommands([
            flags::add(serve),
            share(),
            check::command(),
            verb::<adopt::AdoptArgs>(
                "adopt",
                "Make your clients share their servers, or undo that",
            ),
            verb::<ConnectArgs>("connect", "Be a stdio server that relays to a remote one"),
            verb::<ProbeArgs>("probe", "Say what a server speaks and offers")
                .override_usage("standpipe probe [OPTIONS] (--url URL | -- CMD [ARG]...)"),
            verb::<CallArgs>("call", "Call one tool, prompt or resource, and print its result")
                .override_usage(CALL_USAGE),
            verb::<LoginArgs>("login", "Log in to a remote server, or list your logins")
                .override_usage("standpipe login [OPTIONS] URL\n       standpipe login --list"),
            verb::<LogoutArgs>("logout", "Forget a login, and revoke its tokens"),
            verb::<StatusArgs>("status", "Show the servers and children of a running standpipe"),
            verb::<RestartArgs>("restart", "Give a server new children, and keep its clients"),
            verb::<ControlArgs>(
                "reload",
                "Read the config again; restart all the daemon's servers",
            ),
            verb::<ControlArgs>("upgrade", "Have the binary that is now installed take over"),
            verb::<ControlArgs>("stop", "Stop once calls in flight have finished, and wait for it"),
            verb::<TailArgs>("tail", "Show calls as they happen"),
            completions,
            manual::command(),
            Command::new("relay").hide(true),
        ])
}

const CALL_USAGE: &str = "\
standpipe call [OPTIONS] TOOL [KEY=VALUE]... (--url URL | -- CMD [ARG]...)
       standpipe call [OPTIONS] --prompt NAME [KEY=VALUE]... (--url URL | -- CMD...)
       standpipe call [OPTIONS] --resource URI (--url URL | -- CMD [ARG]...)";

fn share() -> Command {
    verb::<ShareArgs>("share", "Be a stdio server whose child is shared with your other clients")
        .override_usage("standpipe share [OPTIONS] -- CMD [ARG]...")
}

/// A verb with the arguments `A`. `about` is set last, because clap would otherwise replace it with
/// the doc comments of the structs in `A`.
fn verb<A: Args>(name: &'static str, about: &'static str) -> Command {
    A::augment_args(Command::new(name)).about(about)
}

/// Prints a usage error, or the help or version that was asked for.
fn print_usage(error: clap::Error) -> Exit {
    let _ = error.print();
    Exit { status: if error.use_stderr() { USAGE } else { 0 }, lines: Vec::new() }
}

fn parse<A: FromArgMatches>(matches: &ArgMatches) -> Result<A, Exit> {
    A::from_arg_matches(matches).map_err(print_usage)
}

fn serve(matches: &ArgMatches) -> Result<(), Exit> {
    let inherited = Inherited::take().map_err(|cause| Exit::new(UNAVAILABLE, cause))?;
    let load = || {
        let (flags, environment, mut loaded) = flags::load(matches)?;
        if loaded.lacks_commands {
            loaded = flags.run_commands(&environment, false).map_err(flags::exit_of)?;
        }
        Ok((flags, environment, loaded))
    };
    let (flags, environment, loaded) = load().inspect_err(|exit: &Exit| {
        inherited.predecessor().inspect(|it| it.fail(&exit.lines.join("; ")));
    })?;
    let log_warnings = |loaded: Loaded| {
        loaded.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        loaded.config
    };
    let reload = || {
        let loaded = flags.reload(&environment).map_err(|error| error.to_string())?;
        if !loaded.lacks_commands {
            return Ok(Reread::Now(Box::new(log_warnings(loaded))));
        }
        let (flags, environment) = (flags.clone(), environment.clone());
        Ok(Reread::Later(Box::new(move || {
            let loaded = flags.run_commands(&environment, true);
            loaded.map(log_warnings).map_err(|error| error.to_string())
        })))
    };
    supervise::serve(log_warnings(loaded), inherited, &reload, Vec::new()).map_err(exit_of)
}

fn exit_of(failure: Failure) -> Exit {
    let (status, message) = match failure {
        Failure::Config(message) => (CONFIG, message),
        Failure::Unavailable(message) => (UNAVAILABLE, message),
    };
    if !log::log_enabled!(log::Level::Error) {
        return Exit::new(status, message);
    }
    // The message goes through the log, so that it is JSON if the log is.
    log::error!("{message}");
    Exit { status, lines: Vec::new() }
}

fn completions(matches: &ArgMatches) -> Result<(), Exit> {
    // The generators offer hidden verbs too, so they get a command without them.
    let whole = command();
    let verbs = whole.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
    let mut shown = Command::new("standpipe").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
    let mut script = Vec::new();
    if let Some(shell) = matches.get_one::<Shell>("shell") {
        clap_complete::generate(*shell, &mut shown, "standpipe", &mut script);
    }
    print(&String::from_utf8_lossy(&script))
}
