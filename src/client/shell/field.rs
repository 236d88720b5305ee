//! One field of a server's form: how it is described, and which typed lines it takes. No I/O.

use serde_json::{Number, Value};

pub struct Field<'a> {
    pub key: &'a str,
    pub required: bool,
    property: &'a Value,
    /// `property`, or its one branch that is not `null`, which is how Python spells "optional".
    schema: &'a Value,
}

/// A value of an enum, with its title if it has one.
type Choice<'a> = (&'a Value, Option<&'a str>);

impl<'a> Field<'a> {
    /// The fields of a `requestedSchema`, in its order.
    pub fn all(form: &'a Value) -> Vec<Field<'a>> {
        let field = |(key, property): (&'a String, &'a Value)| {
            let mut branches = elements(&property["anyOf"]).filter(|it| it["type"] != "null");
            let only = branches.next().filter(|_| branches.next().is_none());
            let schema = only.filter(|it| it.get("const").is_none()).unwrap_or(property);
            let required = elements(&form["required"]).any(|name| name == key.as_str());
            Field { key, required, property, schema }
        };
        form["properties"].as_object().into_iter().flatten().map(field).collect()
    }

    pub fn default(&self) -> Option<Value> {
        self.property.get("default").filter(|value| !value.is_null()).cloned()
    }

    /// The server's own words: the title, the description and the numbered choices.
    pub fn description(&self) -> String {
        let about = ["title", "description"].map(|key| self.property[key].as_str());
        let about: Vec<_> = about.into_iter().flatten().collect();
        let choices = self.choices().into_iter().enumerate().map(|(at, (value, title))| {
            let title = title.map_or(String::new(), |title| format!(" ({title})"));
            format!("\n{}. {}{title}", at + 1, bare(value))
        });
        (about.join(": ") + &choices.collect::<String>()).trim_start().to_owned()
    }

    /// `age (integer, at least 18, required) [30]:`
    pub fn prompt(&self, current: Option<&Value>) -> String {
        let kind = match (self.kind(), self.choices().is_empty()) {
            ("array", _) => "several, with commas",
            (_, false) => "one of these",
            ("boolean", _) => "yes or no",
            (kind, _) => self.schema["format"].as_str().unwrap_or(kind),
        };
        let facts = [Some(kind.into()), self.range(), self.required.then(|| "required".into())];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        let current = current.map_or(String::new(), |value| format!(" [{}]", bare(value)));
        format!("{} ({}){current}:", self.key, facts.join(", "))
    }

    /// The value of a line that is not empty. The error completes a sentence about the field.
    pub fn parse(&self, line: &str) -> Result<Value, String> {
        let word = line.trim();
        let (value, size) = match self.kind() {
            "array" => {
                let mut values = Vec::new();
                for word in word.split(',').map(str::trim).filter(|word| !word.is_empty()) {
                    let value = self.pick(word)?;
                    values.extend((!values.contains(&value)).then_some(value));
                }
                let count = values.len() as f64;
                (Value::Array(values), count)
            }
            _ if !self.choices().is_empty() => return self.pick(word),
            "boolean" => {
                return match word.to_lowercase().as_str() {
                    "y" | "yes" | "true" => Ok(true.into()),
                    "n" | "no" | "false" => Ok(false.into()),
                    _ => Err("must be yes or no".into()),
                };
            }
            kind @ ("integer" | "number") => {
                let whole = word.parse().ok().and_then(Number::from_i128);
                let number = match kind {
                    "integer" => whole.ok_or("must be an integer")?,
                    _ => whole
                        .or_else(|| Number::from_f64(word.parse().ok()?))
                        .ok_or("must be a number")?,
                };
                let size = number.as_f64().unwrap_or_default();
                (number.into(), size)
            }
            "string" => {
                check_format(self.schema["format"].as_str().unwrap_or_default(), line)?;
                (line.into(), line.chars().count() as f64)
            }
            _ => return serde_json::from_str(word).map_err(|_| "must be JSON".into()),
        };
        let [least, most] = self.bounds().0.map(|bound| bound.and_then(Number::as_f64));
        match least.is_some_and(|least| size < least) || most.is_some_and(|most| size > most) {
            true => Err(format!("must be {}", self.range().unwrap_or_default())),
            false => Ok(value),
        }
    }

    fn kind(&self) -> &'a str {
        let named = &self.schema["type"];
        let listed = || elements(named).filter_map(Value::as_str).find(|name| *name != "null");
        named.as_str().or_else(listed).unwrap_or("string")
    }

    fn choices(&self) -> Vec<Choice<'a>> {
        let schema = if self.kind() == "array" { &self.schema["items"] } else { self.schema };
        let plain = elements(&schema["enum"]).enumerate();
        let titled = elements(&schema["oneOf"]).chain(elements(&schema["anyOf"]));
        (plain.map(|(at, value)| (value, schema["enumNames"][at].as_str())))
            .chain(titled.filter_map(|it| Some((it.get("const")?, it["title"].as_str()))))
            .collect()
    }

    /// A choice by its value, or else its title, or else its number.
    fn pick(&self, word: &str) -> Result<Value, String> {
        let choices = self.choices();
        if choices.is_empty() {
            return Ok(word.into());
        }
        let is_named = |(value, title): &&Choice| {
            [Some(&*bare(value)), *title].iter().flatten().any(|it| it.eq_ignore_ascii_case(word))
        };
        let found = (choices.iter().find(|(value, _)| bare(value) == word))
            .or_else(|| choices.iter().find(is_named))
            .or_else(|| choices.get(word.parse::<usize>().ok()?.checked_sub(1)?));
        found.map(|(value, _)| (*value).clone()).ok_or(format!("has no choice {word}"))
    }

    /// The least and the most, and their unit.
    fn bounds(&self) -> ([Option<&'a Number>; 2], &'static str) {
        let (keys, unit) = match self.kind() {
            "string" => (["minLength", "maxLength"], " characters"),
            "array" => (["minItems", "maxItems"], " items"),
            _ => (["minimum", "maximum"], ""),
        };
        (keys.map(|key| self.schema[key].as_number()), unit)
    }

    fn range(&self) -> Option<String> {
        match self.bounds() {
            ([Some(least), Some(most)], unit) => Some(format!("{least} to {most}{unit}")),
            ([Some(least), None], unit) => Some(format!("at least {least}{unit}")),
            ([None, Some(most)], unit) => Some(format!("at most {most}{unit}")),
            ([None, None], _) => None,
        }
    }
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A value as it would be typed.
fn bare(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::Array(values) => values.iter().map(bare).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

fn check_format(format: &str, text: &str) -> Result<(), String> {
    let (fits, example) = match format {
        "email" => {
            let parts = text.rsplit_once('@').filter(|_| !text.contains(char::is_whitespace));
            (
                parts.is_some_and(|(user, host)| !user.is_empty() && !host.is_empty()),
                "a@example.com",
            )
        }
        "uri" => (url::Url::parse(text).is_ok(), "https://example.com/"),
        "date" => (is_date_time(&format!("{text}T00:00:00Z")), "2026-01-31"),
        "date-time" => (is_date_time(text), "2026-01-31T09:30:00Z"),
        _ => return Ok(()),
    };
    fits.then_some(()).ok_or(format!("must be like {example}"))
}

/// RFC 3339. `humantime` knows only UTC and no year before 1970, so it is given the same time in
/// UTC, in a year that has the same calendar.
fn is_date_time(text: &str) -> bool {
    let is_valid = |text: String| humantime::parse_rfc3339(&text).is_ok();
    let check = || {
        let (year, rest) = text.split_at_checked(4)?;
        let year = year.parse::<u32>().ok().filter(|_| !year.starts_with('+'))?;
        let local = rest.strip_suffix('Z').or_else(|| {
            let (local, offset) = rest.split_at_checked(rest.len().checked_sub(6)?)?;
            let offset = offset.strip_prefix(['+', '-'])?;
            is_valid(format!("2000-01-01T{offset}:00Z")).then_some(local)
        })?;
        Some(is_valid(format!("{}{local}Z", 2000 + year % 400)))
    };
    check() == Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(schema: &Value, line: &str) -> Result<Value, String> {
        Field::all(&json!({"properties": {"key": schema}}))[0].parse(line)
    }

    #[test]
    fn a_line_is_read_by_its_fields_schema() {
        let titled =
            json!([{"const": "#f00", "title": "Red"}, {"const": "#0f0", "title": "Green"}]);
        let several = json!({"type": "array", "maxItems": 1, "items": {"anyOf": titled}});
        let age = json!({"type": "integer", "minimum": 18});
        let format = |name| json!({"type": "string", "format": name});
        for (schema, line, expected) in [
            (&json!({"type": "string"}), " 42", Ok(json!(" 42"))),
            (&json!({"type": "string", "maxLength": 1}), "é", Ok(json!("é"))),
            (&json!({"minLength": 2, "maxLength": 3}), "a", Err("must be 2 to 3 characters")),
            (&age, " 18 ", Ok(json!(18))),
            (&age, "17", Err("must be at least 18")),
            (&age, "18.5", Err("must be an integer")),
            (&json!({"anyOf": [age, {"type": "null"}]}), "20", Ok(json!(20))),
            (&json!({"type": ["null", "number"]}), ".5", Ok(json!(0.5))),
            (&json!({"type": "number"}), "NaN", Err("must be a number")),
            (&json!({"type": "boolean"}), "No", Ok(json!(false))),
            (&json!({"type": "boolean"}), "maybe", Err("must be yes or no")),
            (&json!({"enum": ["2", "1"]}), "1", Ok(json!("1"))),
            (&json!({"enum": ["a", "b"]}), "2", Ok(json!("b"))),
            (&json!({"enum": ["a", "b"]}), "0", Err("has no choice 0")),
            (&json!({"enum": ["a", "b"], "enumNames": ["Ant", "Bee"]}), "bee", Ok(json!("b"))),
            (&json!({"type": "string", "oneOf": titled}), "Green", Ok(json!("#0f0"))),
            (&several, "red, 1", Ok(json!(["#f00"]))),
            (&several, "1,2", Err("must be at most 1 items")),
            (&format("email"), "me@", Err("must be like a@example.com")),
            (&format("uri"), "example.com", Err("must be like https://example.com/")),
            (&format("date"), "1960-02-29", Ok(json!("1960-02-29"))),
            (&format("date"), "1900-02-29", Err("must be like 2026-01-31")),
            (&format("date"), "31 é", Err("must be like 2026-01-31")),
            (&json!({"type": "object"}), r#"{"a":1}"#, Ok(json!({"a": 1}))),
        ] {
            assert_eq!(parsed(schema, line), expected.map_err(String::from), "{schema} {line}");
        }
    }

    #[test]
    fn a_time_needs_its_zone() {
        assert!(
            is_date_time("2026-01-31T09:30:00.5Z") && is_date_time("2026-01-31T09:30:00-05:30")
        );
        assert!(!is_date_time("2026-01-31T09:30:00") && !is_date_time("2026-01-31T09:30:00+25:00"));
    }
}
