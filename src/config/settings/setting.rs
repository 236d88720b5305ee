//! The shape of a setting's definition, and the readers for the value that a user gives it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::config::environment::Environment;
use crate::config::units;

/// A setting of a `T`: the whole gateway, or one server.
pub struct Setting<T> {
    pub name: &'static str,
    pub form: Form,
    /// The first sentence must stand alone, as the short help.
    pub help: &'static str,
    pub set: fn(&mut T, &RawSetting) -> Result<(), String>,
    /// The value, as a file would hold it.
    pub get: fn(&T) -> Value,
}

/// How a value is written. The string is the value's placeholder in the help.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Switch,
    One(&'static str),
    /// A flag that is repeated, or an array.
    Many(&'static str),
    /// Like `Many`, and a single value may have commas between its items.
    List(&'static str),
    /// Like `Many`, with items of the form `NAME=VALUE`; in a file, an object too.
    Pairs(&'static str),
}

impl Form {
    /// The items in one flag's value, or in one string of a file.
    pub fn items(self, text: &str) -> Vec<String> {
        match self {
            Form::List(_) => {
                text.split(',').map(str::trim).filter(|s| !s.is_empty()).map(Into::into).collect()
            }
            _ => vec![text.to_owned()],
        }
    }
}

/// A setting's value as the user wrote it, in a flag or in a file.
pub struct RawSetting<'a> {
    pub items: &'a [String],
    /// The directory that a relative path is resolved against.
    pub base: &'a Path,
    pub environment: &'a Environment,
}

impl RawSetting<'_> {
    /// The last value, so that a later flag overrides an earlier one.
    pub fn text(&self) -> Result<&str, String> {
        let text = self.items.last().map(|text| text.trim());
        text.filter(|text| !text.is_empty()).ok_or_else(|| "needs a value".to_owned())
    }

    pub fn switch(&self) -> Result<bool, String> {
        units::switch(self.text()?)
    }

    pub fn count(&self, least: usize) -> Result<usize, String> {
        units::count(self.text()?, least..=1_000_000_000)
    }

    pub fn duration(&self) -> Result<Duration, String> {
        units::duration(self.text()?)
    }

    /// `None` for a value that turns the setting off.
    pub fn unless_off<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "off" | "never" | "none" | "false" | "0" => Ok(None),
            text => parse(text).map(Some),
        }
    }

    pub fn path(&self) -> Result<PathBuf, String> {
        self.resolve(self.text()?)
    }

    pub fn paths(&self) -> Result<Vec<PathBuf>, String> {
        // An empty one, as from a variable that is not set, would stand for all of `base`.
        let path = |item: &String| match item.trim() {
            "" => Err("a path cannot be empty".to_owned()),
            path => self.resolve(path),
        };
        self.items.iter().map(path).collect()
    }

    pub fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        Ok(self.base.join(self.environment.expand_tilde(path)?).components().collect())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        choose(self.text()?, choices)
    }

    pub fn choices<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Vec<T>, String> {
        self.text()?;
        self.items.iter().map(|item| choose(item, choices)).collect()
    }
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        format!("{text:?} is not one of {}", words.join(", "))
    })
}

pub fn show_path(path: Option<&PathBuf>) -> Value {
    json!(path.map(|path| path.to_string_lossy()))
}
