//! Reads OpenTelemetry's variables by its rules: an empty one is unset, and a value that cannot be
//! understood gets a warning and is ignored. No message quotes a value, which may be a secret.

use std::ffi::OsStr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::config::environment::Environment;

/// A variable's name and value, if it is set.
pub type Found<'a> = Option<(String, &'a str)>;

pub struct Variables<'a> {
    environment: &'a Environment,
    warnings: &'a mut Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(environment: &'a Environment, warnings: &'a mut Vec<String>) -> Variables<'a> {
        Variables { environment, warnings }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Quotes around the value are taken off, since `docker run --env-file` leaves them on.
    pub fn get(&self, name: &str) -> Found<'a> {
        let value = self.environment.variables.get(OsStr::new(name))?.to_str()?.trim();
        let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        let value = inside('"').or(inside('\'')).unwrap_or(value);
        (!value.is_empty()).then(|| (name.to_owned(), value))
    }

    /// An option of the exporter: the one for traces, or else the one for all signals.
    pub fn exporter(&self, option: &str) -> Found<'a> {
        let get = |signal| self.get(&format!("OTEL_EXPORTER_OTLP_{signal}{option}"));
        get("TRACES_").or_else(|| get(""))
    }

    pub fn path(&self, text: &str) -> Result<PathBuf, String> {
        Ok(self.environment.directory.join(self.environment.expand_tilde(text)?))
    }

    pub fn parse<T>(
        &mut self,
        found: Found,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let (name, text) = found?;
        let value = parse(text);
        if value.is_none() {
            self.warn(format!("{name} is ignored: it is not {expected}"));
        }
        value
    }

    pub fn number(&mut self, found: Found, least: u32) -> Option<u32> {
        let expected = format!("a whole number of {least} or more");
        self.parse(found, &expected, |text| text.parse().ok().filter(|&number| number >= least))
    }

    pub fn choice<T: Copy>(&mut self, found: Found, choices: &[(&str, T)]) -> Option<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.parse(found, &words.join(" or "), |text| {
            Some(choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text))?.1)
        })
    }
}

/// A list of the form `NAME=VALUE,NAME=VALUE`, with its percent escapes undone.
pub fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        Some((decode(name).filter(|name| !name.is_empty())?, decode(value)?))
    };
    list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}
