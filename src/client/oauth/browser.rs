//! Opens a URL in the user's browser, with no shell between. The browser shares none of our
//! streams, and outlives us.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::client::error::log_line;
use crate::config::RELAY_VARIABLE;
use crate::sys;

/// Tries each command in `$BROWSER`, and else the system's own.
pub fn open(url: &str) {
    let system = if std::env::consts::OS == "macos" { "open" } else { "xdg-open" };
    let chosen = std::env::var("BROWSER").ok().filter(|it| !it.trim().is_empty());
    let mut problem = String::new();
    for words in chosen.as_deref().unwrap_or(system).split(':').map(|it| command_line(it, url)) {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_remove(RELAY_VARIABLE).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        match sys::spawn_released(&mut command) {
            Ok(mut child) => {
                let _ = std::thread::Builder::new().spawn(move || {
                    if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
                        complain(&format!("{} ended with {status}", words[0]));
                    }
                });
                return;
            }
            Err(error) => problem = format!("cannot start {}: {error}", words[0]),
        }
    }
    complain(&problem);
}

fn complain(problem: &str) {
    log_line(&format!("standpipe: {problem} (BROWSER); open the address yourself"));
}

/// The URL replaces `%s`, or else comes last. A program's path may hold spaces if it stands alone.
fn command_line(command: &str, url: &str) -> Vec<String> {
    let mut words = command.split_whitespace();
    if Path::new(command).is_file() {
        return vec![command.to_owned(), url.to_owned()];
    }
    let program = words.next().unwrap_or_default().to_owned();
    let last = (!command.contains("%s")).then(|| url.to_owned());
    [program].into_iter().chain(words.map(|word| word.replace("%s", url))).chain(last).collect()
}
