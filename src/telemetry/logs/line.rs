//! One line of the log: its fields, and how they are written as logfmt or as JSON. Values are
//! escaped, so text from outside cannot forge a field or a line.

use std::{fmt, io};

use serde::{Serialize, Serializer as _};
use serde_json::{Serializer, Value, ser::Formatter};
use tracing::field::{Field, Visit};

use crate::model::text::is_unprintable;

/// Fields in the order of their first appearance. A repeated key takes the later value.
#[derive(Default)]
pub(super) struct Fields(pub Vec<(&'static str, Value)>);

impl Fields {
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, earlier)) => *earlier = value.into(),
            None => self.0.push((key, value.into())),
        }
    }

    fn record(&mut self, field: &Field, value: impl Into<Value>) {
        // A field must not overwrite one of the three that every line starts with.
        let key = match field.name() {
            "message" => "msg",
            "ts" => "field_ts",
            "level" => "field_level",
            "msg" => "field_msg",
            name => name,
        };
        self.set(key, value);
    }

    pub fn write_json(&self, line: &mut Vec<u8>) -> serde_json::Result<()> {
        let entries = self.0.iter().map(|(key, value)| (key, value));
        Serializer::with_formatter(line, Printable).collect_map(entries)
    }

    /// Writes `key=value` pairs. A value that is more than a plain word is written as in JSON.
    pub fn write_logfmt(&self, line: &mut Vec<u8>) -> serde_json::Result<()> {
        for (key, value) in &self.0 {
            if !line.is_empty() {
                line.push(b' ');
            }
            line.extend_from_slice(key.as_bytes());
            line.push(b'=');
            match value {
                Value::String(text) if is_word(text) => line.extend_from_slice(text.as_bytes()),
                value => value.serialize(&mut Serializer::with_formatter(&mut *line, Printable))?,
            }
        }
        Ok(())
    }
}

fn is_word(text: &str) -> bool {
    let is_special = |character: char| match character {
        '"' | '=' | '\\' => true,
        '!'..='~' => false,
        _ => character.is_whitespace() || is_unprintable(character),
    };
    !text.is_empty() && !text.contains(is_special)
}

/// Compact JSON that also escapes the unprintable characters which JSON allows, such as those that
/// reverse the direction of text in a terminal.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        // Nearly all text is ASCII, where only DEL is left to escape, and can be copied whole.
        if fragment.is_ascii() && !fragment.contains('\u{7f}') {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|character| {
            if is_unprintable(character) {
                write!(writer, "\\u{:04x}", u32::from(character))
            } else {
                write!(writer, "{character}")
            }
        })
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.record(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.record(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        // JSON has no literal for NaN or infinity.
        if value.is_finite() {
            self.record(field, value);
        } else {
            self.record(field, value.to_string());
        }
    }
}
