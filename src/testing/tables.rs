//! Tests that `docs/labels.md` and `docs/events.md` list exactly the keys and the Events that the
//! code has.
//!
//! Both are found by reading the source, so a new one cannot be missed for want of a line here.

use std::{collections::BTreeSet, path::PathBuf};

use regex::Regex;

use super::layers::layers;

/// Returns each file of the product with its code, without tests and comments.
fn product_code() -> impl Iterator<Item = (PathBuf, String)> {
    layers()
        .into_iter()
        .filter(|(module, _)| module != "testing")
        .flat_map(|(_, files)| files)
}

/// Returns the first group of each match.
fn captured(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

/// Returns the keys in the code, those that only a message names included. Of Kubernetes' own keys,
/// only the zone's is something that a user sets.
fn keys_in_code() -> BTreeSet<String> {
    let prefixed =
        r"((?:[a-z.-]*grafana\.com|stepdown\.dev|topology\.kubernetes\.io)/[\w.-]*[[:alnum:]])";
    let api_version = Regex::new(r"/v\d\w*$").unwrap();
    let plan_parameter = Regex::new(r"/drain-plan\..*").unwrap();
    let mut keys = Vec::new();
    for (file, code) in product_code() {
        keys.extend(captured(prefixed, &code));
        // A key with no prefix looks like any other string, except where settings are read.
        if file.ends_with("model/settings.rs") || file.ends_with("model/following.rs") {
            keys.extend(captured(r#"const \w+: &str =\s+"([^"]+)""#, &code));
            keys.extend(captured(r#"\.(?:label|raw|parsed)\("([^"]+)""#, &code));
        }
    }
    keys.iter()
        .filter(|key| !api_version.is_match(key))
        .map(|key| plan_parameter.replace(key, "/drain-plan.NAME").into_owned())
        .collect()
}

/// Returns `Reason Type` for each Event. In a file that makes Events, every string that is spelt
/// like a reason is one.
fn events_in_code() -> BTreeSet<String> {
    let makes_events = Regex::new(r"\bEvent(::(normal|warning|on_pod)\(| \{\s+namespace)").unwrap();
    // A reason is Normal if it goes to `Event::normal`, or stands beside a `warning` of false.
    let reason =
        Regex::new(r#"(Event::normal\([^"]*)?"((?:[A-Z][a-z]+)+)"(,\s+false\b)?"#).unwrap();
    let mut events = BTreeSet::new();
    for (file, code) in product_code() {
        if file.ends_with("cluster/events/mod.rs") || !makes_events.is_match(&code) {
            continue;
        }
        for found in reason.captures_iter(&code) {
            let is_normal = found.get(1).is_some() || found.get(3).is_some();
            let kind = if is_normal { "Normal" } else { "Warning" };
            events.insert(format!("{} {kind}", &found[2]));
        }
    }
    events
}

/// Returns the cells of each row of the page's one table, without the backticks around the first.
fn rows(page: &str) -> Vec<Vec<&str>> {
    let lines = page.lines().filter(|line| line.starts_with('|'));
    let cells = lines.map(|line| {
        let cells = line.trim_matches('|').split('|');
        cells.map(|cell| cell.trim().trim_matches('`')).collect()
    });
    // The first two are the heading and its rule.
    cells.skip(2).collect()
}

#[track_caller]
fn assert_agree(documented: &[String], in_code: &BTreeSet<String>) {
    let distinct: BTreeSet<_> = documented.iter().cloned().collect();
    assert_eq!(distinct.len(), documented.len(), "a row is there twice");
    let undocumented: Vec<_> = in_code.difference(&distinct).collect();
    let not_in_code: Vec<_> = distinct.difference(in_code).collect();
    assert!(
        undocumented.is_empty() && not_in_code.is_empty(),
        "the table lacks {undocumented:?}, and the code lacks {not_in_code:?}"
    );
    assert!(!in_code.is_empty());
}

#[test]
fn the_table_of_labels_and_annotations_has_exactly_the_keys_of_the_code() {
    let rows = rows(include_str!("../../docs/labels.md"));
    let documented: Vec<_> = rows.iter().map(|row| row[0].to_owned()).collect();
    assert_agree(&documented, &keys_in_code());
}

#[test]
fn the_table_of_events_has_exactly_the_reasons_and_types_of_the_code() {
    let rows = rows(include_str!("../../docs/events.md"));
    let documented: Vec<_> = rows.iter().map(|row| row[..2].join(" ")).collect();
    assert_agree(&documented, &events_in_code());
}
