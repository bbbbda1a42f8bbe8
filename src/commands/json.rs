//! Helpers for reading Kubernetes objects that the commands hold as plain JSON. A field that is
//! missing or of the wrong type reads as empty, so callers need no error handling.

use serde_json::Value;

use crate::model::labels::Labels;

/// Returns the string at a JSON pointer, or an empty one.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Returns the array at a JSON pointer, or an empty one.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// Returns the entries of the map at a JSON pointer, or none.
pub fn entries<'a>(
    value: &'a Value,
    pointer: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    value
        .pointer(pointer)
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
}

/// Returns the labels in the map at a JSON pointer, or none.
pub fn labels(value: &Value, pointer: &str) -> Labels {
    entries(value, pointer)
        .filter_map(|(key, value)| Some((key, value.as_str()?)))
        .collect()
}

/// Whether a list in an RBAC or webhook rule holds this word, or the wildcard `*`. The API server
/// reads a null item as an empty string, which in `apiGroups` is the core group.
pub fn lists(rule: &Value, pointer: &str, word: &str) -> bool {
    items(rule, pointer)
        .iter()
        .any(|item| item == word || item == "*" || (item.is_null() && word.is_empty()))
}

/// Returns a container's command line without the program, and with its variables expanded.
pub fn arguments(container: &Value, namespace: &str) -> Vec<String> {
    let words = items(container, "/command")
        .iter()
        .skip(1)
        .chain(items(container, "/args"));
    words
        .filter_map(Value::as_str)
        .map(|word| expand(word, container, namespace))
        .collect()
}

/// Fills in each `$(VARIABLE)` whose value the Deployment shows.
fn expand(arg: &str, container: &Value, namespace: &str) -> String {
    // Variables can refer to each other, so without a limit an argument could grow exponentially.
    const LONGEST: usize = 4096;
    let mut expanded = arg.to_owned();
    for variable in items(container, "/env") {
        let value = match text(variable, "/valueFrom/fieldRef/fieldPath") {
            "metadata.namespace" => Some(namespace),
            // Each pod has a name of its own, and no command depends on which.
            "metadata.name" => Some("pod"),
            _ => variable["value"].as_str(),
        };
        if let Some(value) = value
            && value.len() <= LONGEST
            && expanded.len() <= LONGEST
        {
            let reference = format!("$({})", text(variable, "/name"));
            expanded = expanded.replace(&reference, value);
        }
    }
    expanded
}
