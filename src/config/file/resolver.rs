//! What `${...}` and `~` mean in a file's values: variables, inputs and the editors' own names.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use crate::config::environment::Environment;
use crate::config::expand::{Syntax, expand};
use crate::config::model::CALLER;
use crate::config::units;

const MAX_DEPTH: usize = 8;

pub struct Resolver<'a> {
    pub environment: &'a Environment,
    inputs: &'a BTreeMap<String, String>,
    /// The value of `${workspaceFolder}`.
    pub project: &'a Path,
    /// Variables that only the child has. A reference to one is left for the child to expand.
    pub deferred: BTreeSet<String>,
    /// Variables set by `env-from-header`. standpipe's own value must never replace one.
    pub per_caller: BTreeSet<String>,
    /// The entry is in caller mode, so `${caller}` stays until a caller's child is started.
    pub has_caller: bool,
    /// The entry's own variables, used where the environment has no value.
    pub fallback: BTreeMap<String, String>,
    /// The name and value of each variable and input that has been substituted.
    pub substituted: Vec<(String, String)>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        environment: &'a Environment,
        inputs: &'a BTreeMap<String, String>,
        project: &'a Path,
    ) -> Resolver<'a> {
        let (deferred, per_caller, has_caller, fallback, substituted) = Default::default();
        Resolver {
            environment,
            inputs,
            project,
            deferred,
            per_caller,
            has_caller,
            fallback,
            substituted,
        }
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        self.nested(text, 0)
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
        expand(text, Syntax::File, |name, default| self.resolve(name, default, depth))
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
            ("input", id) => return self.input(id).map(Some),
            ("command" | "config" | "workspaceFolder", _) => {
                return Err(format!("only the editor knows ${{{name}}}"));
            }
            ("" | "env", variable) if units::is_variable_name(variable) => variable,
            _ => return Ok(None),
        };
        if self.per_caller.contains(variable) {
            let is_deferred = !name.starts_with("env:") && self.deferred.contains(variable);
            return is_deferred.then_some(None).ok_or(format!(
                "only the child has {variable} (env-from-header): refer to ${{{variable}}} in \
                 \"args\", as of standpipe connect"
            ));
        }
        let value =
            self.environment.get(variable)?.or(self.fallback.get(variable).map(String::as_str));
        match (value, default) {
            (None | Some(""), Some(default)) => self.nested(default, depth + 1).map(Some),
            (Some(value), _) => {
                self.substituted.push((variable.to_owned(), value.to_owned()));
                Ok(Some(value.to_owned()))
            }
            (None, None) if name == variable && self.deferred.contains(variable) => Ok(None),
            (None, None) if variable == "CLAUDE_PROJECT_DIR" => lossy(self.project.as_os_str()),
            (None, None) if name == "caller" => Err(format!("{CALLER} needs \"mode\": \"caller\"")),
            (None, None) => Err(format!(
                "variable {variable} is not set; if the child is to expand it, write $${{{variable}}}"
            )),
        }
    }

    fn input(&mut self, id: &str) -> Result<String, String> {
        let missing = || format!("${{input:{id}}} has no value: give --input {id}=VALUE");
        let given = self.inputs.get(id).ok_or_else(missing)?;
        let value = match given.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if units::is_variable_name(name) => self.environment.require(name)?,
            _ => given,
        };
        self.substituted.push((format!("input:{id}"), value.to_owned()));
        Ok(value.to_owned())
    }
}
