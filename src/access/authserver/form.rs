//! The parameters of a query or of a posted form.

use std::collections::HashMap;

pub struct Form(HashMap<String, String>);

impl Form {
    /// A parameter with no value counts as absent. One with two values could be read in two ways.
    pub fn parse(bytes: &[u8]) -> Result<Form, &'static str> {
        let mut values = HashMap::new();
        for (name, value) in url::form_urlencoded::parse(bytes).filter(|(_, it)| !it.is_empty()) {
            if *values.entry(name.into_owned()).or_insert_with(|| value.to_string()) != value {
                return Err("a parameter is given twice, with different values");
            }
        }
        Ok(Form(values))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}
