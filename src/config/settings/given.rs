//! A setting's value as the user wrote it, in a flag or in a file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{Environment, units};

pub struct Given<'a> {
    pub items: &'a [String],
    /// What a relative path starts from.
    pub base: &'a Path,
    pub environment: &'a Environment,
}

impl Given<'_> {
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

    pub fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        Ok(self.base.join(self.environment.untilde(path)?).components().collect())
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
