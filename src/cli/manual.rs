//! `standpipe manual`: prints or installs the man pages, regenerating the parts that list flags,
//! keys and reasons.
//!
//! The pages in `man/` are written by hand, except between `.\" BEGIN name` and `.\" END`.
//! `UPDATE_MANUAL=1 cargo test --test cli manual` rewrites those parts.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValue;
use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};

use super::exit::{Exit, IO_ERROR, UNAVAILABLE, USAGE, print};
use super::flags;
use crate::config::settings::{self, Form, ServerBuilder, Setting};
use crate::config::variables;
use crate::mcp::Reason;
use crate::sys;

const PAGES: &[(&str, &str)] = &[
    ("standpipe.1", include_str!("../../man/standpipe.1")),
    ("standpipe.5", include_str!("../../man/standpipe.5")),
    ("standpipe-audit.5", include_str!("../../man/standpipe-audit.5")),
    ("standpipe-delegate.1", include_str!("../../man/standpipe-delegate.1")),
    ("standpipe-envelope.7", include_str!("../../man/standpipe-envelope.7")),
    ("standpipe-login.7", include_str!("../../man/standpipe-login.7")),
    ("standpipe-protocol.7", include_str!("../../man/standpipe-protocol.7")),
    ("standpipe-sandbox.7", include_str!("../../man/standpipe-sandbox.7")),
    ("standpipe-share.7", include_str!("../../man/standpipe-share.7")),
];

pub fn command() -> Command {
    let page = Arg::new("page")
        .value_name("PAGE")
        .num_args(1..=2)
        .ignore_case(true)
        .default_value(PAGES[0].0)
        .value_parser(PAGES.iter().map(|(name, _)| spellings(name)).collect::<Vec<_>>());
    let install = Arg::new("install")
        .long("install")
        .value_name("DIR")
        .num_args(0..=1)
        .value_parser(value_parser!(PathBuf))
        .value_hint(ValueHint::DirPath)
        .conflicts_with("page");
    Command::new("manual")
        .about("Print a man page, to pipe to man -l - (on macOS, mandoc -a), or install them all")
        .arg(page.help("The page, also as man takes it, or without standpipe-"))
        .arg(install.help(
            "Write every page under DIR, in man1, man5 and man7. With no DIR, use share/man beside \
             the directory of this program, where man looks if that directory is on PATH",
        ))
}

/// The words that fit a page. Its section alone is one, for `5 standpipe`.
fn spellings(name: &'static str) -> PossibleValue {
    let (title, section) = name.rsplit_once('.').unwrap_or_default();
    let titles = [title, title.trim_start_matches("standpipe-")];
    let forms =
        |title: &str| [title.into(), format!("{title}.{section}"), format!("{title}({section})")];
    PossibleValue::new(name).alias(section).aliases(titles.into_iter().flat_map(forms))
}

/// `cli` is the whole command line, which the generated parts describe.
pub fn run(matches: &ArgMatches, mut cli: Command) -> Result<(), Exit> {
    cli.build();
    if matches.contains_id("install") {
        let root = matches.get_one("install").cloned().map_or_else(default_man_dir, Ok)?;
        return install(&root, &cli);
    }
    let words: Vec<&str> =
        matches.get_many("page").into_iter().flatten().map(String::as_str).collect();
    let fits = |name| words.iter().all(|word| spellings(name).matches(word, true));
    let Some((_, page)) = PAGES.iter().find(|(name, _)| fits(name)) else {
        let names: Vec<_> = PAGES.iter().map(|(name, _)| *name).collect();
        let (words, names) = (words.join(" "), names.join(", "));
        return Err(Exit::new(USAGE, format!("no page is \"{words}\"; the pages are {names}")));
    };
    print(&regenerate(page, &cli))
}

fn default_man_dir() -> Result<PathBuf, Exit> {
    let program = sys::own_executable().map_err(|error| {
        Exit::new(UNAVAILABLE, format!("cannot find the executable: {error}; give --install a DIR"))
    })?;
    Ok(program.ancestors().nth(2).unwrap_or(Path::new("/")).join("share/man"))
}

fn install(root: &Path, cli: &Command) -> Result<(), Exit> {
    for (name, page) in PAGES {
        let directory = root.join(format!("man{}", &name[name.len() - 1..]));
        let path = directory.join(name);
        let failed = |error| format!("cannot write {}: {error} (--install)", path.display());
        std::fs::create_dir_all(directory)
            .and_then(|()| std::fs::write(&path, regenerate(page, cli)))
            .map_err(|error| Exit::new(IO_ERROR, failed(error)))?;
        print(&format!("{}\n", path.display()))?;
    }
    Ok(())
}

/// The page, with the text between each BEGIN and END line generated again.
fn regenerate(page: &str, cli: &Command) -> String {
    let (mut out, mut in_generated) = (String::new(), false);
    for line in page.split_inclusive('\n') {
        in_generated &= line != ".\\\" END\n";
        if !in_generated {
            out.push_str(line);
        }
        if let Some(name) = line.strip_prefix(".\\\" BEGIN ") {
            write_part(name.trim_end(), cli, &mut out);
            in_generated = true;
        }
    }
    out
}

fn write_part(name: &str, cli: &Command, out: &mut String) {
    let verbs = cli.get_subcommands().filter(|v| !v.is_hide_set() && v.get_name() != "help");
    match name {
        "serve" => verbs.filter(|v| v.get_name() == "serve").for_each(|v| write_options(v, out)),
        "verbs" => verbs.filter(|v| v.get_name() != "serve").for_each(|v| write_verb(v, out)),
        "reasons" => Reason::ALL.iter().for_each(|each| write_reason(*each, out)),
        "gateway-keys" => write_keys(settings::gateway_wide(), out),
        "server-keys" => write_keys(settings::SERVER.iter(), out),
        "entry-keys" => {
            for setting in settings::ENTRY {
                write_item(&key(setting), &flags::help(setting, &ServerBuilder::default()), out);
            }
        }
        "rule-keys" => settings::RULE.iter().for_each(|it| write_item(&key(it), it.help, out)),
        "cosmetic-variables" => write_paragraphs(&variables::COSMETIC.join(", "), ".PP", out),
        "window-variables" => write_paragraphs(&variables::OF_WINDOW.join(", "), ".PP", out),
        "project-variables" => write_paragraphs(&variables::OF_PROJECT.join(", "), ".PP", out),
        _ => unreachable!("the manual has no part called {name}"),
    }
}

fn write_verb(verb: &Command, out: &mut String) {
    let usage = verb.clone().render_usage().to_string();
    let _ = writeln!(out, ".SS {}", verb.get_name());
    for line in usage.trim_start_matches("Usage:").lines() {
        let _ = writeln!(out, "\\fB{}\\fR\n.PP", escape(line.trim()));
    }
    let about = verb.get_long_about().or(verb.get_about()).map(ToString::to_string);
    write_paragraphs(&about.unwrap_or_default(), ".PP", out);
    arguments(verb).for_each(|arg| write_argument(arg, out));
}

/// Writes a verb's flags under their headings.
fn write_options(verb: &Command, out: &mut String) {
    let mut heading = None;
    for arg in arguments(verb) {
        if std::mem::replace(&mut heading, arg.get_help_heading()) != heading {
            let _ = writeln!(out, ".SS {}", heading.unwrap_or_default());
        }
        write_argument(arg, out);
    }
}

fn arguments(verb: &Command) -> impl Iterator<Item = &Arg> {
    verb.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help")
}

fn write_argument(arg: &Arg, out: &mut String) {
    let flags = arg.get_short().map(|c| format!("-{c}")).into_iter();
    let flags = flags.chain(arg.get_long().map(|long| format!("--{long}")));
    let flags: Vec<_> = flags.chain(arg.is_last_set().then(|| "--".to_owned())).collect();
    let values = arg.get_num_args().filter(|range| range.takes_values());
    let value = arg.get_value_names().and_then(<[_]>::first).filter(|_| values.is_some());
    let more = if values.is_some_and(|range| range.max_values() > 1) { " ..." } else { "" };
    let flags: Vec<_> = flags.iter().map(|flag| format!("\\fB{}\\fR", escape(flag))).collect();
    let mut head = vec![flags.join(", ")];
    if let Some(value) = value.filter(|_| !arg.is_require_equals_set()) {
        let value = format!("\\fI{}\\fR{more}", escape(value));
        let optional = values.is_some_and(|range| range.min_values() == 0);
        head.push(if optional { format!("[{value}]") } else { value });
    }

    let help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string);
    let mut help = sentence(&help.unwrap_or_default());
    if values.is_some() {
        let choices: Vec<_> =
            arg.get_possible_values().iter().map(|v| v.get_name().to_owned()).collect();
        if !choices.is_empty() && !arg.is_hide_possible_values_set() {
            let _ = write!(help, " One of: {}.", choices.join(", "));
        }
        for default in arg.get_default_values() {
            let _ = write!(help, " Default: {}.", default.to_string_lossy());
        }
    }
    write_item(head.join(" ").trim_start(), &help, out);
}

fn write_reason(reason: Reason, out: &mut String) {
    let numbers = match reason.code() {
        0 => "an outcome only".to_owned(),
        code => format!("{code}, HTTP {}", reason.status()),
    };
    write_item(&format!("\\fB{reason}\\fR ({})", escape(&numbers)), reason.meaning(), out);
}

fn write_keys<T: 'static>(settings: impl Iterator<Item = &'static Setting<T>>, out: &mut String) {
    let lines: Vec<_> = settings.map(key).collect();
    let _ = writeln!(out, ".RS\n.nf\n{}\n.fi\n.RE", lines.join("\n"));
}

fn key<T>(setting: &Setting<T>) -> String {
    let value = match setting.form {
        Form::Switch => "true|false".to_owned(),
        Form::One(value) => value.to_owned(),
        Form::List("LIST") => "[WORD, ...]".to_owned(),
        Form::Many(value) | Form::List(value) => format!("[{value}, ...]"),
        Form::Pairs(value) => format!("{{{}, ...}}", value.replace('=', ": ")),
    };
    format!("\\fB{}\\fR: \\fI{}\\fR", escape(setting.name), escape(&value))
}

fn write_item(head: &str, text: &str, out: &mut String) {
    let _ = writeln!(out, ".TP\n{head}");
    write_paragraphs(text, ".IP", out);
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

/// Writes `text`, wrapped to the width that mandoc's lint asks for.
fn write_paragraphs(text: &str, separator: &str, out: &mut String) {
    for (index, paragraph) in sentence(text).split("\n\n").enumerate() {
        if index > 0 {
            let _ = writeln!(out, "{separator}");
        }
        let mut line = String::new();
        for word in paragraph.split_whitespace().map(escape) {
            if !line.is_empty() && line.len() + word.len() > 76 {
                let _ = writeln!(out, "{}", std::mem::take(&mut line));
            }
            line.push_str(match (line.is_empty(), word.starts_with('.')) {
                (true, true) => "\\&",
                (true, false) => "",
                (false, _) => " ",
            });
            line.push_str(&word);
        }
        let _ = writeln!(out, "{line}");
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('`', "")
}
