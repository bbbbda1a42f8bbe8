//! Turns the text of one file into JSON values, for [`super::documents`]. It splits the text into
//! documents, and parses each as JSON or as YAML.

use serde::de::DeserializeSeed;
use serde_json::{Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, budget::BudgetBreach};

use super::allowance::Allowance;

/// The limit on the values that the YAML aliases of one document may repeat.
const MOST_REPEATS: usize = 100_000;
/// The limit on the keys and values of one YAML document. The parser holds them all in a form of
/// its own, which the [`Allowance`] does not see.
const MOST_YAML_NODES: usize = 1_000_000;

/// One document of a file.
pub struct Document {
    lines_before: usize,
    text: String,
}

/// Splits a file into its non-empty documents.
///
/// YAML lets nothing but a marker start a line with `---` or `...` and a space. Splitting before
/// parsing lets each document be bounded and numbered by itself.
pub fn split(text: &str) -> impl Iterator<Item = Document> {
    // Files that were joined keep their byte order marks, which YAML allows between documents.
    let mut lines = text
        .split_inclusive('\n')
        .map(|line| line.trim_start_matches('\u{feff}'))
        .enumerate()
        .peekable();
    std::iter::from_fn(move || {
        let (lines_before, first) = lines.find(|(_, line)| has_content(line))?;
        let mut text = first.to_owned();
        while let Some((_, line)) = lines.next_if(|(_, line)| after_marker(line).is_none()) {
            text.push_str(line);
        }
        Some(Document { lines_before, text })
    })
}

/// Returns the rest of a line that starts or ends a document, or `None` for any other line.
fn after_marker(line: &str) -> Option<&str> {
    let rest = line.strip_prefix("---").or(line.strip_prefix("..."))?;
    let is_whole_word = rest.chars().next().is_none_or(char::is_whitespace);
    is_whole_word.then_some(rest)
}

/// Whether a line holds more than a marker, a comment or a directive.
fn has_content(line: &str) -> bool {
    let content = after_marker(line).unwrap_or(line).trim();
    !content.is_empty() && !content.starts_with(['#', '%'])
}

impl Document {
    /// Parses the document, and pays for it from the allowance.
    pub fn parse(&self, allowance: &mut Allowance) -> Result<Value, String> {
        let before = *allowance;
        // YAML in flow style starts in the same way, so what is not JSON may still be YAML.
        if self.text.trim_start().starts_with(['{', '[']) {
            if let Ok(value) = parse_json(&self.text, allowance) {
                return Ok(value);
            }
            allowance.check().map_err(|error| error.to_string())?;
            *allowance = before;
        }
        refuse_dropped_negation(&self.text)?;
        parse_yaml(&self.text, allowance).or_else(|_| {
            allowance.check().map_err(|error| error.to_string())?;
            // The document is parsed again behind blank lines, so that the line number in the
            // error is the one in the file.
            *allowance = before;
            parse_yaml(&("\n".repeat(self.lines_before) + &self.text), allowance)
        })
    }
}

/// Parses any number of JSON values in a row, as jq prints them, into one list.
fn parse_json(text: &str, allowance: &mut Allowance) -> serde_json::Result<Value> {
    let mut values = Vec::new();
    for raw in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        values.push(allowance.deserialize(raw?)?);
        allowance
            .spend_on_item()
            .map_err(serde::de::Error::custom)?;
    }
    Ok(Value::Array(values))
}

/// YAML takes a leading `!` for a tag and drops it, which turns a condition into its opposite.
fn refuse_dropped_negation(text: &str) -> Result<(), String> {
    if !text.contains("kind: DrainPlan") {
        return Ok(());
    }
    match text.lines().find_map(negated_field) {
        Some(field) => Err(format!(
            "the value of {field} starts with !, which YAML would drop, so put it in quotes"
        )),
        None => Ok(()),
    }
}

/// The field on this line whose value starts with `!`, if there is one.
fn negated_field(line: &str) -> Option<&str> {
    let code = line.split('#').next()?;
    code.match_indices(": !").find_map(|(position, _)| {
        let (before, after) = code.split_at(position);
        let field = before.rsplit([' ', '{', ',']).next()?;
        // `!!str` is a real tag, and CEL's own colons follow a space or a quote.
        let is_field = !field.is_empty()
            && field
                .chars()
                .all(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        (is_field && !after.starts_with(": !!")).then_some(field)
    })
}

fn parse_yaml(text: &str, allowance: &mut Allowance) -> Result<Value, String> {
    let mut options = serde_saphyr::Options::default();
    // An error must not quote the lines around it, because they may be part of a Secret.
    options.with_snippet = false;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.alias_limits.max_total_replayed_events = MOST_REPEATS;
    if let Some(budget) = &mut options.budget {
        budget.max_nodes = MOST_YAML_NODES;
        budget.max_events = 2 * MOST_YAML_NODES;
        budget.max_depth = 100;
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |deserializer| {
        allowance.deserialize(deserializer)
    })
    .map_err(|error| match error.without_snippet() {
        serde_saphyr::Error::Budget {
            breach: BudgetBreach::Nodes { .. },
            ..
        } => format!("it has more than {MOST_YAML_NODES} keys and values, so split it up"),
        error if text.contains("{{") => format!("{error}; if it is a template, render it first"),
        error => error.to_string(),
    })
}
