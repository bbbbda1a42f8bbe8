//! Tests that the shipped documentation, alerts and dashboard agree with the metrics that are
//! served, so that none of them can drift.

use std::{collections::BTreeSet, fs, path::Path, sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use http::{Method, Request};
use regex::Regex;
use serde_json::Value;
use tower::ServiceExt;

use crate::{
    model::Timestamp,
    process::Process,
    server::status_router,
    telemetry::{
        metrics::Metrics,
        state::{LedgerState, Snapshot},
    },
};

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap()
}

/// Returns the name, the type and the labels in each row of `docs/metrics.md`.
fn documented() -> Vec<[String; 3]> {
    let row = Regex::new(r"(?m)^\| `(\w+)` \| (counter|gauge|histogram) \|([^|]*)\|").unwrap();
    row.captures_iter(&read("docs/metrics.md"))
        .map(|row| row.extract().1.map(str::to_owned))
        .collect()
}

/// Returns the strings under this key, at any depth.
fn strings_at<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| strings_at(item, key))
            .collect(),
        Value::Object(fields) => value[key]
            .as_str()
            .into_iter()
            .chain(fields.values().flat_map(|field| strings_at(field, key)))
            .collect(),
        _ => Vec::new(),
    }
}

fn alerts() -> Value {
    serde_saphyr::from_str(&read("manifests/chart/files/alerts.yaml")).unwrap()
}

/// Returns the words of a query that are not part of its language, not a series of ours, and not a
/// label of a series that it names.
fn unknown_words(query: &str) -> Vec<String> {
    const PROMQL: &str = "absent and by count histogram_quantile increase max min offset on or \
        rate sum time unless without instance job le namespace pod";
    // Quoted values and ranges such as `[5m]` hold no names.
    let bare = Regex::new(r#""[^"]*"|\[[^\]]*\]"#)
        .unwrap()
        .replace_all(query, " ");
    let words: Vec<_> = Regex::new(r"\b[a-zA-Z_]\w*")
        .unwrap()
        .find_iter(&bare)
        .map(|word| word.as_str())
        .collect();
    let mut known: BTreeSet<_> = PROMQL.split_whitespace().map(str::to_owned).collect();
    for [name, kind, labels] in documented() {
        let endings: &[&str] = if kind == "histogram" {
            &["_bucket", "_count", "_sum"]
        } else {
            &[""]
        };
        for series in endings
            .iter()
            .map(|end| format!("{name}{end}"))
            .filter(|series| words.contains(&series.as_str()))
        {
            known.insert(series);
            known.extend(labels.split(',').map(|label| label.trim().to_owned()));
        }
    }
    words
        .into_iter()
        .filter(|word| !known.contains(*word))
        .map(str::to_owned)
        .collect()
}

/// Returns what `/metrics` serves once every family has a series. A family with none is left out of a
/// scrape, so a new metric with labels needs a line here.
async fn full_scrape() -> String {
    let metrics = Arc::new(Metrics::new());
    let took = Duration::ZERO;
    metrics.serving(&Method::GET, "/ready", 0).answered(200, 0);
    metrics.api_request(&Method::GET, "/api/v1/pods", Some(200), took);
    metrics.api_rate_limited("/api/v1/pods");
    metrics.pod_request(&Method::POST, "/prepare", Some(200), took);
    metrics.decision("no-downscale", "denied", "label");
    metrics.downscale_event("undone");
    metrics.mismatches.answered("prod", b"{}").unwrap();
    metrics.mismatches.received("ready", "prod", "dev");
    let certificates = &metrics.certificates;
    certificates.set_expiry("files", Timestamp::UNIX_EPOCH);
    certificates.set_failure_policies([("validating", "guard", "Fail")].into_iter());
    let mut group = metrics.groups.group("prod", "db");
    group.passed(took, Some(0));
    group.stalled(Some("not-ready"));
    metrics.state.read_from(move || Snapshot {
        leader: true,
        ledgers: vec![LedgerState {
            namespace: "prod".into(),
            open_entries: 0,
            undo_debts: 0,
            unclean_exits: 0,
            oldest_entry: took,
            unreadable: false,
        }],
        cache_ages: vec![("pods".into(), took)],
    });

    let router = status_router(
        Process::new(Timestamp::now),
        metrics.clone(),
        Arc::default(),
    );
    let request = Request::get("/metrics").body(Body::empty()).unwrap();
    let response = router.oneshot(request).await.unwrap();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    String::from_utf8(body.into()).unwrap()
}

#[tokio::test]
async fn the_reference_lists_exactly_the_metrics_that_are_served() {
    let scrape = full_scrape().await;
    let served: BTreeSet<_> = scrape
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "))
        .map(str::to_owned)
        .collect();
    let documented: BTreeSet<_> = documented()
        .iter()
        .map(|[name, kind, _]| format!("{name} {kind}"))
        .collect();
    assert!(!served.is_empty());
    let undocumented: Vec<_> = served.difference(&documented).collect();
    assert_eq!(undocumented, [""; 0], "docs/metrics.md lacks these");
    let not_served: Vec<_> = documented.difference(&served).collect();
    assert_eq!(not_served, [""; 0], "these are only in docs/metrics.md");
}

#[test]
fn the_alerts_and_the_dashboard_ask_only_for_series_and_labels_that_exist() {
    assert_eq!(
        unknown_words(r#"sum by (route) (stepdown_leader{a="b"}) + stepdown_x"#),
        ["route", "a", "stepdown_x"]
    );
    let dashboard = serde_json::from_str(&read("manifests/chart/files/dashboard.json")).unwrap();
    for file in [alerts(), dashboard] {
        let queries = strings_at(&file, "expr");
        assert!(!queries.is_empty());
        for query in queries {
            assert_eq!(unknown_words(query), [""; 0], "{query}");
        }
    }
}

#[test]
fn the_runbook_has_a_section_for_each_alert_and_no_other() {
    let runbook = read("docs/runbook.md");
    let alerts = alerts();
    let sections = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(sections.collect::<Vec<_>>(), strings_at(&alerts, "alert"));
}
