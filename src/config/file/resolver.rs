//! What `${...}` and `~` mean in a file's values: variables, inputs and the editors' own names.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use super::location::Location;
use super::tree::read_text;
use crate::config::clients::{self, Client, Directory};
use crate::config::commands::COMMAND;
use crate::config::environment::Environment;
use crate::config::expand::{Reference, Syntax, commands, expand};
use crate::config::server::CALLER;
use crate::config::units;

const MAX_DEPTH: usize = 8;

/// How a plugin of Claude Code refers to a value that its user is asked for.
pub const USER_CONFIG: &str = "user_config.";

/// What is the same for every value of one file.
pub struct Origin<'a> {
    pub location: Location,
    pub environment: &'a Environment,
    /// The values given with `--input`.
    pub inputs: &'a BTreeMap<String, String>,
    /// The file's defaults for them.
    pub defaults: BTreeMap<String, String>,
}

pub struct Resolver<'a> {
    origin: &'a Origin<'a>,
    pub environment: &'a Environment,
    /// The value of `${workspaceFolder}`.
    pub project: &'a Path,
    /// In a command line, the variables that only the child has. They are left for it to expand.
    pub deferred: Option<BTreeSet<String>>,
    /// Variables set by `env-from-header`. standpipe's own value must never replace one.
    pub per_caller: BTreeSet<String>,
    /// The entry is in caller mode, so `${caller}` stays until a caller's child is started.
    pub has_caller: bool,
    /// The entry's own variables, used where the environment has no value.
    pub fallback: BTreeMap<String, String>,
    /// The name and value of each variable and input that has been substituted.
    pub substituted: Vec<(String, String)>,
    /// Warnings about what was expanded.
    pub notes: Vec<String>,
    /// The value may be a secret, so `${cmd:...}` is expanded in it.
    takes_commands: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(origin: &'a Origin<'a>, project: &'a Path) -> Resolver<'a> {
        let (deferred, per_caller, has_caller, fallback, substituted, notes) = Default::default();
        Resolver {
            origin,
            environment: origin.environment,
            project,
            deferred,
            per_caller,
            has_caller,
            fallback,
            substituted,
            notes,
            takes_commands: false,
        }
    }

    /// Whose file it is.
    pub fn client(&self) -> Option<&'static Client> {
        self.origin.location.client
    }

    pub fn location(&self) -> &'a Location {
        &self.origin.location
    }

    /// If the file is a plugin's, the variable that tells a child where the plugin lies.
    pub fn plugin_root(&self) -> Option<(&'static str, String)> {
        let (manifest, variable) = self.client()?.plugin?;
        let root = &self.origin.location.root;
        root.join(manifest).exists().then(|| (variable, root.to_string_lossy().into_owned()))
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        let expanded = self.nested(text, 0)?;
        // The child may be a `standpipe connect`, which runs the commands in its arguments.
        let is_written =
            |line: &str| !line.contains(CALLER) && text.contains(&format!("{{cmd:{line}}}"));
        if self.deferred.is_some() && !commands(&expanded).all(is_written) {
            return Err(format!("a variable or {CALLER} cannot be put into a {COMMAND}"));
        }
        Ok(expanded)
    }

    /// Calls `read` with `${cmd:...}` expanded too, for a value that only its server sees.
    pub fn with_commands<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.takes_commands = true;
        let value = read(self);
        self.takes_commands = false;
        value
    }

    /// Like `expand`, for a value that may be a secret.
    pub fn expand_secret(&mut self, text: &str) -> Result<String, String> {
        self.with_commands(|resolver| resolver.expand(text))
    }

    /// Like `expand`, and also replaces a leading `~`.
    pub fn expand_path(&mut self, text: &str) -> Result<String, String> {
        let (home, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        match home {
            "~" => Ok(self.environment.expand_tilde(home)? + &self.expand(rest)?),
            _ => self.expand(text),
        }
    }

    fn nested(&mut self, text: &str, depth: usize) -> Result<String, String> {
        if depth > MAX_DEPTH {
            return Err(format!("${{...}} is nested more than {MAX_DEPTH} deep"));
        }
        let syntax = self.client().map_or(Syntax::File, |client| client.syntax);
        expand(text, syntax, |reference| match reference {
            Reference::Braced(name, default) => self.resolve(name, default, depth),
            Reference::Bare(name) => self.bare(name, syntax, text),
            Reference::File(path) => self.file(path).map(Some),
            Reference::Command(line) => self.command(line),
        })
    }

    /// Nothing is put into a command: its shell reads the variables that it names.
    fn command(&mut self, line: &str) -> Result<Option<String>, String> {
        if !self.takes_commands {
            if self.deferred.is_none() {
                return Err(format!("{COMMAND} is only for env, url, headers and a client secret"));
            }
            let why = "since anyone can read a command line; a secret goes in \"env\"";
            self.notes.push(format!("{COMMAND} is left as it is written, {why}"));
            return Ok(None);
        }
        if line.contains(CALLER) {
            return Err(format!("{CALLER} cannot be in a {COMMAND}, which is run once for all"));
        }
        let Environment { commands, variables, .. } = self.environment;
        let Some(value) = commands.value(line, self.project, variables)? else {
            self.notes.push(format!("{COMMAND} was not run; serve runs it"));
            return Ok(Some(COMMAND.to_owned()));
        };
        if value.contains(CALLER) {
            return Err(format!("{COMMAND} printed {CALLER}, which cannot be in a value"));
        }
        self.substituted.push(("input:cmd".to_owned(), value.clone()));
        Ok(Some(value))
    }

    /// `None` leaves the reference for a shell to expand, as with `${1}` or `${file%.c}`.
    fn resolve(
        &mut self,
        name: &str,
        default: Option<&str>,
        depth: usize,
    ) -> Result<Option<String>, String> {
        let lossy = |path: &OsStr| Ok(Some(path.to_string_lossy().into_owned()));
        let variable = match name.split_once(':').unwrap_or(("", name)) {
            ("", "workspaceFolder" | "workspaceRoot") => return lossy(self.project.as_os_str()),
            ("", "workspaceFolderBasename") => {
                return lossy(self.project.file_name().unwrap_or_default());
            }
            ("", "userHome") => return self.environment.expand_tilde("~").map(Some),
            ("", "pathSeparator" | "/") => return Ok(Some("/".to_owned())),
            ("", "caller") if self.has_caller => return Ok(Some(CALLER.to_owned())),
            ("input", id) => return self.input(id, depth).map(Some),
            ("", _) if name.starts_with(USER_CONFIG) => {
                return self.input(&name[USER_CONFIG.len()..], depth).map(Some);
            }
            ("command" | "config" | "workspaceFolder", _) => {
                return Err(format!("only the editor knows ${{{name}}}"));
            }
            ("" | "env", variable) if units::is_variable_name(variable) => variable,
            _ => return Ok(None),
        };
        let is_deferred = name == variable && self.is_deferred(variable);
        if is_deferred && self.per_caller.contains(variable) {
            return Ok(None);
        }
        let mut defined = clients::all(|client| client.variables);
        let defined = defined.find(|(name, _)| *name == variable).map(|(_, it)| match it {
            Directory::Project => self.project,
            Directory::Plugin => &self.origin.location.root,
        });
        match (self.value(variable)?, default, defined) {
            (Some(value), ..) if !value.is_empty() || default.is_none() => Ok(Some(value)),
            (None, None, _) if is_deferred => Ok(None),
            (None, _, Some(directory)) => lossy(directory.as_os_str()),
            (_, Some(default), _) => self.nested(default, depth + 1).map(Some),
            _ if name == "caller" => Err(format!("{CALLER} needs \"mode\": \"caller\"")),
            _ => Err(format!(
                "variable {variable} is not set; if the child is to expand it, write $${{{variable}}}"
            )),
        }
    }

    /// The clients that have these forms take a variable that is not set for an empty one, except
    /// that `$NAME` stays in a command line, where it may be a shell's.
    fn bare(&mut self, name: &str, syntax: Syntax, text: &str) -> Result<Option<String>, String> {
        let may_stay = syntax == Syntax::BareDollar && self.deferred.is_some();
        if may_stay && self.per_caller.contains(name) {
            return Ok(None);
        }
        let value = self.value(name)?;
        if value.is_some() || may_stay {
            return Ok(value);
        }
        // What follows a `$` within a word may be part of a password.
        let is_word = syntax == Syntax::BareBraces
            || text.split(' ').any(|word| word.strip_prefix('$') == Some(name));
        let subject = if is_word { format!("variable {name}") } else { "a $VARIABLE".to_owned() };
        self.notes.push(format!("{subject} is not set, and is left empty"));
        Ok(Some(String::new()))
    }

    fn is_deferred(&self, variable: &str) -> bool {
        self.deferred.as_ref().is_some_and(|names| names.contains(variable))
    }

    fn value(&mut self, variable: &str) -> Result<Option<String>, String> {
        if self.per_caller.contains(variable) {
            return Err(format!(
                "only the child has {variable} (env-from-header): refer to ${{{variable}}} in \
                 \"args\", as of standpipe connect"
            ));
        }
        let value = self.environment.get(variable)?.map(str::to_owned);
        let value = value.or_else(|| self.fallback.get(variable).cloned());
        self.substituted.extend(value.clone().map(|value| (variable.to_owned(), value)));
        Ok(value)
    }

    fn input(&mut self, id: &str, depth: usize) -> Result<String, String> {
        let value = match (self.origin.inputs.get(id), self.origin.defaults.get(id)) {
            (Some(given), _) => {
                match given.strip_prefix("${").and_then(|it| it.strip_suffix('}')) {
                    Some(name) if units::is_variable_name(name) => {
                        self.environment.require(name)?
                    }
                    _ => given,
                }
                .to_owned()
            }
            (None, Some(default)) => self.nested(default, depth + 1)?,
            (None, None) => {
                return Err(format!("${{input:{id}}} has no value: give --input {id}=VALUE"));
            }
        };
        self.substituted.push((format!("input:{id}"), value.clone()));
        Ok(value)
    }

    /// A file's text is masked as an input is, since it is most often a key.
    fn file(&mut self, path: &str) -> Result<String, String> {
        let path = self.origin.location.directory.join(self.environment.expand_tilde(path)?);
        let value = read_text(&path)?.trim().to_owned();
        self.substituted.push((format!("input:{}", path.display()), value.clone()));
        Ok(value)
    }
}
