//! `standpipe adopt`: shows the plan, asks, and has it carried out.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::exit::{CONFIG, Exit, IO_ERROR, UNAVAILABLE, USAGE, print};
use crate::adopt::{Plan, Request};
use crate::client::{log_line, printable};
use crate::config::Environment;
use crate::config::clients::CLIENTS;

#[derive(Args)]
pub struct AdoptArgs {
    /// Change this client's files. With no client and no --config, change every client's, for the
    /// user and the current project
    #[arg(value_name = "CLIENT", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(CLIENTS.iter().map(|client| client.name)))]
    clients: Vec<String>,

    /// Change this file, even if it is under version control. Repeatable
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Give the entries their own commands back. Every other edit made since is kept. With no
    /// client and no --config, this reaches every project that was adopted
    #[arg(long)]
    undo: bool,

    /// Do not ask. Without a terminal, nothing changes unless this is given
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: AdoptArgs) -> Result<(), Exit> {
    let environment = Environment::current().map_err(|error| {
        Exit::new(UNAVAILABLE, format!("cannot find the working directory or executable: {error}"))
    })?;
    let request = Request {
        clients: args.clients.iter().map(|name| name.to_lowercase()).collect(),
        files: args.config,
        is_undo: args.undo,
        invoked: std::env::args_os().next().unwrap_or_default().into(),
    };
    let plan = Plan::new(&request, environment).map_err(Exit::config)?;
    show(&plan.describe())?;
    plan.faults.iter().for_each(|fault| log_line(&format!("standpipe: {fault}")));
    match plan.question() {
        None => print("Nothing to change.\n")?,
        Some(_) if args.dry_run => print("Nothing was changed (--dry-run).\n")?,
        Some(question) => {
            if !args.yes {
                confirm(&question)?;
            }
            let (done, failures) = plan.carry_out();
            show(&done)?;
            if !failures.is_empty() {
                return Err(Exit { status: IO_ERROR, lines: failures });
            }
        }
    }
    if plan.faults.is_empty() { Ok(()) } else { Err(Exit { status: CONFIG, lines: Vec::new() }) }
}

fn show(lines: &[String]) -> Result<(), Exit> {
    print(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}

fn confirm(question: &str) -> Result<(), Exit> {
    if !io::stdin().is_terminal() {
        let message = "nothing was changed: there is no terminal to ask at; give --yes";
        return Err(Exit::new(USAGE, message.to_owned()));
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "{question} [y/N] ");
    let read = asked.and_then(|()| io::stdin().read_line(&mut answer));
    match read.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        true => Ok(()),
        false => Err(Exit::new(1, "nothing was changed".to_owned())),
    }
}
