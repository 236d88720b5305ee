//! The flags of `serve` and `check`, made from the table of settings, and the loading of the
//! configuration that they name. No setting is defined here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, ValueHint, value_parser};
use serde_json::Value;

use super::exit::{self, Exit, UNAVAILABLE, USAGE};
use crate::config::settings::{self, Form, ServerBuilder, Setting};
use crate::config::{self, Config, Environment, Flags, Loaded, Source};
use crate::observe;

/// Adds the flags that say what to serve, and how.
pub fn add(command: Command) -> Command {
    let (config, builder) = (Config::new(Vec::new()), ServerBuilder::default());
    let words = Arg::new("command")
        .value_name("CMD")
        .num_args(1..)
        .last(true)
        .value_parser(value_parser!(OsString))
        .value_hint(ValueHint::CommandName);
    let file = flag_with_help("config", CONFIG).value_name("FILE").action(ArgAction::Append);
    let input = flag_with_help("input", INPUT).value_name("ID=VALUE").action(ArgAction::Append);
    command
        .args_override_self(true)
        .next_help_heading("What to serve")
        .arg(words.help("One server's program and arguments"))
        .arg(file.value_parser(value_parser!(PathBuf)))
        .group(ArgGroup::new("source").args(["config", "command"]).required(true))
        .arg(input.conflicts_with("command"))
        .arg(flag_with_help("stdio", STDIO).action(ArgAction::SetTrue))
        .next_help_heading("Listening")
        .args(settings::GATEWAY.iter().map(|setting| flag(setting, &config)))
        .next_help_heading("Each server")
        .args(settings::SERVER.iter().map(|setting| flag(setting, &builder)))
        .next_help_heading("Access")
        .args(settings::ACCESS.iter().map(|setting| flag(setting, &config)))
        .next_help_heading("Logging")
        .args(settings::LOGGING.iter().map(|setting| flag(setting, &config)))
}

const CONFIG: &str = "Serve every server in a client's config file. Flags are then defaults for \
                      its servers. It may be repeated: of two servers with one name, the later \
                      is served. See standpipe(5).";
const INPUT: &str = "Give ${input:ID} in the file this value. A VALUE of ${VAR}, quoted against \
                     the shell, is read from the environment and so stays off the command line.";
const STDIO: &str = "Serve one client on stdin and stdout. Nothing listens unless --listen is \
                     given too. At end of input standpipe finishes its calls and exits 0.";

/// A flag whose short help is the first sentence of `help`.
fn flag_with_help(name: &'static str, help: &str) -> Arg {
    let first = help.split(". ").next().unwrap_or(help).trim_end_matches('.');
    Arg::new(name).long(name).help(first.to_owned()).long_help(help.to_owned())
}

fn flag<T>(setting: &Setting<T>, defaults: &T) -> Arg {
    let arg = flag_with_help(setting.name, &help(setting, defaults));
    let (Form::One(value) | Form::Many(value) | Form::List(value) | Form::Pairs(value)) =
        setting.form
    else {
        // `--lazy=false` turns off what a file turned on.
        let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
        return arg.value_name("BOOL");
    };
    let arg = arg.value_name(value).action(ArgAction::Append).allow_negative_numbers(true);
    match value {
        "FILE" | "URL|FILE" => arg.value_hint(ValueHint::FilePath),
        "PATH" => arg.value_hint(ValueHint::AnyPath),
        "DIR" => arg.value_hint(ValueHint::DirPath),
        _ if value.contains('|') => arg
            .value_parser(PossibleValuesParser::new(value.split('|')))
            .ignore_case(true)
            .hide_possible_values(true),
        // An empty value is most often a shell variable that was not set.
        _ => arg.value_parser(NonEmptyStringValueParser::new()).value_hint(ValueHint::Other),
    }
}

/// A setting's help, with its default.
pub fn help<T>(setting: &Setting<T>, defaults: &T) -> String {
    fn to_text(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            Value::Array(items) => items.iter().map(to_text).collect::<Vec<_>>().join(","),
            _ => String::new(),
        }
    }
    let mut help = setting.help.to_owned();
    let default = to_text(&(setting.get)(defaults));
    if !default.is_empty() && !help.contains("Default:") {
        help.push_str(&format!(" Default: {default}."));
    }
    help
}

/// Reads the configuration, and starts the log that it asks for. It runs no command.
pub fn load(matches: &ArgMatches) -> Result<(Flags, Environment, Loaded), Exit> {
    let flags = read(matches).map_err(|message| Exit::new(USAGE, message))?;
    let environment = Environment::current().map_err(|error| {
        Exit::new(UNAVAILABLE, format!("cannot find the working directory or executable: {error}"))
    })?;
    let loaded = flags.load(&environment).map_err(exit_of)?;
    observe::log::init(loaded.config.log_level, loaded.config.log_format);
    Ok((flags, environment, loaded))
}

pub fn exit_of(error: config::Error) -> Exit {
    match error {
        config::Error::Flags(message) => Exit::new(USAGE, message),
        config::Error::File(lines) => Exit { status: exit::CONFIG, lines },
    }
}

fn read(matches: &ArgMatches) -> Result<Flags, String> {
    let texts = |name| matches.get_many::<String>(name).into_iter().flatten();
    let forms = settings::gateway_wide().map(|setting| (setting.name, setting.form));
    let forms = forms.chain(settings::SERVER.iter().map(|setting| (setting.name, setting.form)));
    let settings = forms
        .filter(|(name, _)| matches.contains_id(name))
        .map(|(name, form)| (name, texts(name).flat_map(|text| form.items(text)).collect()))
        .collect();

    let source = match matches.get_many::<PathBuf>("config") {
        Some(paths) => {
            let pair = |text: &String| text.split_once('=').map(|(k, v)| (k.into(), v.into()));
            let inputs: Option<BTreeMap<_, _>> = texts("input").map(pair).collect();
            let inputs = inputs.ok_or("--input: write ID=VALUE")?;
            Source::Files { paths: paths.cloned().collect(), inputs }
        }
        None => {
            let mut words = matches.get_many::<OsString>("command").into_iter().flatten().cloned();
            let program = words.next().filter(|program| !program.is_empty());
            let program = program.ok_or("the command after -- is empty")?;
            Source::Command { program, args: words.collect() }
        }
    };
    Ok(Flags { settings, stdio: matches.get_flag("stdio"), source })
}
