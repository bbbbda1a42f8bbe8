//! Tests of how manifests are read, in every form that tools write, and of how the report is
//! printed.

use serde_json::{Value, json};

use super::{SET, shipped};
use crate::{
    commands::{
        doctor::{
            allowance::Allowance,
            checks,
            documents::{Documents, MOST_BYTES},
            render,
            report::MOST_FINDINGS,
            report::Report,
        },
        output::{Format, Palette, encode},
    },
    model::following::LEADER,
};

const FAULTY: &str = include_str!("../../../../tests/fixtures/doctor/faulty.yaml");

fn check(bytes: impl AsRef<[u8]>) -> Result<Report, String> {
    let mut documents = Documents::default();
    documents.add("faulty.yaml", bytes.as_ref())?;
    Ok(checks::run(documents.into_inventory(None)?))
}

fn problems(bytes: impl AsRef<[u8]>) -> Vec<String> {
    check(bytes)
        .unwrap()
        .findings
        .into_iter()
        .map(|finding| finding.problem)
        .collect()
}

#[test]
fn the_report_reads_as_its_snapshots_do() {
    let report = check(FAULTY).unwrap();
    let text = render::text(&report, Palette::default());
    assert_eq!(
        text,
        include_str!("../../../../tests/fixtures/doctor/report.txt")
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80));
    assert_eq!(
        encode(&report, Format::Json).unwrap(),
        include_str!("../../../../tests/fixtures/doctor/report.json")
    );
}

#[test]
fn a_negation_that_yaml_would_drop_from_a_drain_plan_is_refused() {
    let plan = |until: &str| {
        let step = format!("{{name: a, http: {{path: /}}, until: {until}}}");
        format!(
            "apiVersion: stepdown.dev/v1alpha1\nkind: DrainPlan\nmetadata: {{name: a}}\nspec: {{drain: [{step}]}}"
        )
    };
    let error = check(plan("! has(response.json.busy)")).err().unwrap();
    assert!(
        error.contains("the value of until starts with !"),
        "{error}"
    );
    assert!(check(plan("'! has(response.json.busy)'")).is_ok());

    let followed_by = |text: &str| check(format!("{}\n{text}", plan("'true'")));
    assert!(followed_by("# never write until: !x").is_ok());
    assert!(followed_by("x: >-\n  a ? b : !c").is_ok());
    for field in ["prepared", "isOurs"] {
        let error = followed_by(&format!("x:\n- {field}: ! a")).err().unwrap();
        assert!(error.contains(&format!("value of {field}")), "{error}");
    }
}

#[test]
fn every_way_of_writing_the_same_objects_gives_the_same_findings() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(FAULTY).unwrap();
    let windows = format!("\u{feff}{}", FAULTY.replace('\n', "\r\n"));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let variants: [Vec<u8>; 11] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
        [b"# caf\xe9, in Latin-1\n", FAULTY.as_bytes()].concat(),
        format!("a: joined file\n\u{feff}---\n{FAULTY}").into(),
        format!("80: a number as a key\n... # the end\n{FAULTY}").into(),
        format!(
            "%YAML 1.2\n---\n# Source: empty.yaml\n---\n\n--- # first\n{FAULTY}...\n---\nnull\n"
        )
        .into(),
        format!("apiVersion: example.com/v1\nkind: StatefulSet\nspec: 3\n---\n{FAULTY}").into(),
        format!("{list:#}").into(),
        serde_saphyr::to_string(&list).unwrap().into(),
        objects
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join("\n")
            .into(),
    ];
    assert_eq!(problems(FAULTY).len(), 6);
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(problems(variant), problems(FAULTY), "variant {index}");
    }
}

#[test]
fn an_unquoted_yes_is_a_boolean_as_it_is_to_kubectl() {
    let labelled =
        |value| format!("{{apiVersion: v1, kind: Pod, metadata: {{labels: {{a: {value}}}}}}}");
    assert_eq!(
        ["yes", "'yes'", "1.5", "1h", "null"].map(|value| problems(labelled(value)).len()),
        [1, 0, 1, 0, 0]
    );
}

#[test]
fn an_error_names_the_file_the_document_and_the_line_and_quotes_nothing() {
    let error =
        check("a: b\n---\n---\nkind: Secret\nstringData:\n  password: hunter2: x\n").unwrap_err();
    assert!(
        error.starts_with("faulty.yaml, document 2: ") && error.contains("line 6"),
        "{error}"
    );
    assert!(!error.contains("hunter2"), "{error}");
    for (input, phrase) in [
        ("", "no Kubernetes object"),
        ("words", "not a Kubernetes object"),
        ("metadata: {}", "lacks"),
    ] {
        assert!(check(input).unwrap_err().contains(phrase), "{input}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(
        check(vec![b'#'; MOST_BYTES + 1])
            .unwrap_err()
            .contains("larger than 16 MiB")
    );
    let level = |n: u32| format!("a{n}: &a{n} [{}]", format!("*a{},", n - 1).repeat(10));
    let bomb = format!(
        "a0: &a0 x\n{}",
        (1..12).map(level).collect::<Vec<_>>().join("\n")
    );
    let error = check(bomb).unwrap_err();
    assert!(
        error.contains("document 1") && error.contains("alias"),
        "{error}"
    );
    assert!(check("[".repeat(100_000)).is_err());
}

#[test]
fn the_limit_is_on_the_memory_that_input_takes_whatever_its_shape() {
    let add = |input: &str| {
        Documents::with_allowance(Allowance::with_only(1 << 20)).add("big.json", input.as_bytes())
    };
    // Each of these repeats its middle. Even 20,000 times, that is far less than 1 MiB of text.
    let long = "v".repeat(1000);
    let typed_list = format!(r#"{{"apiVersion": "{long}", "kind": "PodList", "items": ["#);
    let alias = format!("a: &a {long}\nb: [");
    for (start, middle, end) in [
        ("[", r#"{"a":1},"#, "{}]"),
        ("", r#"{"a":1}"#, ""),
        ("", "[]", ""),
        (r#"{"a": ["#, "0,", "0]}"),
        (r#"{"a": ["#, "[[]],", "0]}"),
        (typed_list.as_str(), "{},", "{}]}"),
        ("a:\n", "- b: 1\n", ""),
        ("", "---\na: 1\n", ""),
        (alias.as_str(), "*a,", "]"),
    ] {
        let input = |times| format!("{start}{}{end}", middle.repeat(times));
        assert_eq!(add(&input(100)), Ok(()), "{middle}");
        let error = add(&input(20_000)).unwrap_err();
        assert!(
            error.starts_with("big.json, document ") && error.contains("256 MiB of memory"),
            "{middle}: {error}"
        );
    }
    // The copies that a typed list's items get count too.
    assert!(add(&format!("{typed_list}{}{{}}]}}", "{},".repeat(1000))).is_err());
}

#[test]
fn the_parser_stops_at_the_limit_and_does_not_read_on() {
    // If the parser went on to the end, it would report the bracket that is missing there.
    let input = format!("a:\n{}c: [", "- b: 1\n".repeat(2000));
    let mut documents = Documents::with_allowance(Allowance::with_only(1 << 20));
    let error = documents.add("big.yaml", input.as_bytes()).unwrap_err();
    assert!(error.contains("256 MiB of memory"), "{error}");
}

#[test]
fn utf_16_without_a_byte_order_mark_is_refused_with_the_remedy() {
    let bytes: Vec<u8> = FAULTY.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        check(bytes).unwrap_err(),
        "faulty.yaml: it holds a NUL character, which YAML and JSON forbid, so save it as UTF-8 text"
    );
}

#[test]
fn in_a_long_chain_of_followers_only_those_in_a_circle_are_reported() {
    let follower = |number: usize| {
        let leader = if number == 1999 { 1997 } else { number + 1 };
        let metadata = json!({
            "name": format!("s{number}"),
            "labels": {"rollout-group": "db"},
            "annotations": {LEADER: format!("s{leader}")},
        });
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": {}})
    };
    let report = check((0..2000).map(follower).collect::<Value>().to_string()).unwrap();
    let findings = report.findings.iter();
    let in_circle: Vec<_> = findings
        .filter(|finding| finding.problem.contains("cycle"))
        .map(|finding| &finding.object)
        .collect();
    assert_eq!(
        in_circle,
        [
            "StatefulSet/s1997",
            "StatefulSet/s1998",
            "StatefulSet/s1999"
        ]
    );
}

#[test]
fn findings_past_the_limit_are_left_out_and_the_report_says_so() {
    let most = MOST_FINDINGS;
    let container = json!({"name": "app", "args": vec![1; most + 5]});
    let patch = json!({"spec": {"template": {"spec": {"containers": [container]}}}});

    let report = checks::run(shipped().merge(SET, &patch));

    assert_eq!((report.findings.len(), report.exit_code()), (most, 1));
    assert!(report.unchecked.iter().any(|it| it.check == "findings"));
}
