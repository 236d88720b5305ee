//! Writes Prometheus's text format. A label's value must be a slug or one of our own fixed names,
//! or else pass [`escape`]. No value may be one that a client chose.

use std::fmt::{self, Display, Write};

#[derive(Default)]
pub struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    /// Begins a metric family, which the samples that follow belong to.
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP standpipe_{name} {help}");
        let _ = writeln!(self.text, "# TYPE standpipe_{name} {kind}");
    }

    /// `series` is what follows the family's name: a suffix, and labels.
    pub fn sample(&mut self, series: fmt::Arguments, value: impl Display) {
        let _ = writeln!(self.text, "standpipe_{}{series} {value}", self.family);
    }

    pub fn finish(self) -> String {
        self.text
    }
}

pub fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
