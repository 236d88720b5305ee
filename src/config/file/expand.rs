//! `${...}` and `~` in a file's values. What is put in is never expanded again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::config::{Environment, units};

const DEEPEST: usize = 8;

pub struct Expander<'a> {
    pub environment: &'a Environment,
    inputs: &'a BTreeMap<String, String>,
    /// The value of `${workspaceFolder}`.
    pub project: &'a Path,
    /// Variables that only the child has. A reference to one is left for the child to expand.
    pub deferred: BTreeSet<String>,
    /// Variables that each caller brings. The environment's value must never stand in for one.
    pub per_caller: BTreeSet<String>,
    /// Values to use where the environment has none.
    pub own: BTreeMap<String, String>,
    /// The name and value of each variable and input that has been put in.
    pub used: Vec<(String, String)>,
}

impl<'a> Expander<'a> {
    pub fn new(
        environment: &'a Environment,
        inputs: &'a BTreeMap<String, String>,
        project: &'a Path,
    ) -> Expander<'a> {
        let (deferred, per_caller, own, used) = Default::default();
        Expander { environment, inputs, project, deferred, per_caller, own, used }
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        self.nested(text, 0)
    }

    /// For a value that may be a path.
    pub fn expand_path(&mut self, text: &str) -> Result<String, String> {
        let (home, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        match home {
            "~" => Ok(self.environment.untilde(home)? + &self.expand(rest)?),
            _ => self.expand(text),
        }
    }

    fn nested(&mut self, mut text: &str, depth: usize) -> Result<String, String> {
        if depth > DEEPEST {
            return Err(format!("${{...}} is nested more than {DEEPEST} deep"));
        }
        let mut out = String::new();
        while let Some((before, after)) = text.split_once("${") {
            out.push_str(before);
            if before.ends_with('$') {
                out.push('{');
                text = after;
                continue;
            }
            let end = closing(after).ok_or("a ${ has no closing }; write $${ for a plain ${")?;
            match self.reference(&after[..end], depth)? {
                Some(value) => out.push_str(&value),
                None => out.extend(["${", &after[..=end]]),
            }
            text = &after[end + 1..];
        }
        Ok(out + text)
    }

    /// `None` leaves the reference as it is: it is a shell's, such as `${1}` or `${file%.c}`.
    fn reference(&mut self, inner: &str, depth: usize) -> Result<Option<String>, String> {
        let lossy = |path: &std::ffi::OsStr| Some(path.to_string_lossy().into_owned());
        let (name, default) = match inner.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inner, None),
        };
        let variable = match name.split_once(':').unwrap_or(("", name)) {
            ("", "workspaceFolder" | "workspaceRoot") => {
                return Ok(lossy(self.project.as_os_str()));
            }
            ("", "workspaceFolderBasename") => {
                return Ok(lossy(self.project.file_name().unwrap_or_default()));
            }
            ("", "userHome") => return self.environment.untilde("~").map(Some),
            ("", "pathSeparator" | "/") => return Ok(Some("/".to_owned())),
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
        let value = self.environment.get(variable)?.or(self.own.get(variable).map(String::as_str));
        match (value, default) {
            (None | Some(""), Some(default)) => self.nested(default, depth + 1).map(Some),
            (Some(value), _) => {
                self.used.push((variable.to_owned(), value.to_owned()));
                Ok(Some(value.to_owned()))
            }
            (None, None) if name == variable && self.deferred.contains(variable) => Ok(None),
            (None, None) if variable == "CLAUDE_PROJECT_DIR" => Ok(lossy(self.project.as_os_str())),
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
        self.used.push((format!("input:{id}"), value.to_owned()));
        Ok(value.to_owned())
    }
}

/// The offset of the `}` that closes a reference whose `${` has been read.
fn closing(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i64::from(byte == b'{') - i64::from(byte == b'}');
        open == 0
    })
}
