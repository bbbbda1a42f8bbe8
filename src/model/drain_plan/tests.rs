use serde_json::{Value, json};

use super::*;
use crate::model::endpoint::Port;

fn read(yaml: &str) -> Result<Spec, String> {
    DrainPlan::read("test", serde_saphyr::from_str(yaml).unwrap()).spec
}

/// Takes lines of the form `FIELDS => ERROR`. Each replaces `FIELDS` in the plan, whose error must
/// then start as given.
fn assert_refused(plan: &str, cases: &str) {
    for case in cases.trim().lines() {
        let (fields, expected) = case.trim().split_once(" => ").unwrap();
        let error = read(&plan.replace("FIELDS", fields)).expect_err(fields);
        assert!(error.starts_with(expected), "{fields} => {error}");
    }
}

#[test]
fn the_examples_are_valid() {
    let manual = include_str!("../../../docs/guides/writing-a-plan.md");
    let example_in = |page: &str| {
        let example = page
            .split("```")
            .find(|block| block.contains("kind: DrainPlan"));
        spec_of(&example.unwrap()["yaml".len()..])
    };
    assert_eq!(example_in(manual).drain.len(), 3);
    assert!(
        example_in(include_str!("../../../docs/restarts.md"))
            .is_leader
            .is_some()
    );
    let gate = include_str!("../../../manifests/integrations/prometheus-gate.yaml");
    assert_eq!(spec_of(gate).check.len(), 1);
}

fn spec_of(yaml: &str) -> Spec {
    let document: Value = serde_saphyr::from_str(yaml).unwrap();
    DrainPlan::read("example", document["spec"].clone())
        .spec
        .unwrap()
}

#[test]
fn a_plan_may_use_each_variable_where_it_exists() {
    let spec = read(
        r#"
        params: {delay: 35m, my-poll: 1s}
        drain:
          - name: a
            target: {service: prometheus, namespace: monitoring}
            read: {path: "/{{ pod.name }}", port: "80"}
            if: read.status == 200 && !has(saved.id)
            http: {path: "/{{ read.json.id }}", headers: {X-Id: "{{ params.port }}"}, body: read.json}
            until: response.json == read.json
            interval: "{{ params.my-poll }}"
            save: {id: response.text}
            undo: {http: {path: "/{{ saved.id }}", port: "81"}}
          - {name: b, wait: "{{params.delay}}", if: set.target > 0, progress: string(now)}
        cleanUp:
          - {name: c, wait: 1s}
          - {name: d, target: peers, http: {path: "/{{ saved.id }}/{{ peer.ip }}"}}
        resume:
          - {name: e, http: {path: /}, save: {back: size(group) + size(peers)}}
          - {name: f, http: {path: "/{{ saved.back }}"}}
        "#,
    )
    .unwrap();
    let step = &spec.drain[0];
    assert_eq!(step.read.as_ref().unwrap().port, Some(Port::Number(80)));
    let undo = step.undo.as_ref().unwrap();
    assert_eq!(undo.http.as_ref().unwrap().port, Some(Port::Number(81)));
}

#[test]
fn a_fault_outside_the_steps_names_its_field() {
    assert_refused(
        "{drain: [{name: a, wait: 1s}], FIELDS}",
        r#"
        cleanup: [] => cleanup: unknown field, expected one of description, port,
        check: {} => check: invalid type: map, expected a list
        port: 0 => port: a port is from 1 to 65535
        port: "70000" => port: a port is from 1 to 65535
        port: 70000 => port: expected a number from 1 to 65535
        port: 80@host => port: expected a port number or the name
        scheme: ftp => scheme: unknown value ftp, expected http or https
        auth: name => auth: invalid type: string "name", expected a map
        auth: {secret: ../a} => auth.secret: "../a" is not the name of a Secret
        auth: {secret: a, header: HOST} => auth.header: a plan cannot set the header HOST
        params: {count: 1} => params.count: invalid type: integer 1, expected a string, so put it in quotes
        params: {a/b: c} => params.a/b: a name has at most 52
        params: {port: "80"} => params.port: every plan has this parameter
        maxConcurrent: 0 => maxConcurrent: it must be at least 1
        minReplicas: -1 => minReplicas: invalid value: integer -1, expected a whole number
        "#,
    );
}

#[test]
fn a_fault_in_a_step_names_the_list_the_step_and_the_field() {
    assert_refused(
        "{params: {word: soon}, drain: [{name: a, http: {path: /}, FIELDS}]}",
        r#"
        untill: x => drain step "a", untill: unknown field, expected one of name,
        until: true => drain step "a", until: invalid type: boolean true, expected a string
        until: response.json == => drain step "a", until: not valid CEL
        until: response.body => drain step "a", until: there is no response.body, only status, text, json
        until: read.json => drain step "a", until: there is no variable "read" here
        if: response.json => drain step "a", if: there is no variable "response" here
        failIf: saved.id => drain step "a", failIf: no step saves saved.id
        progress: params.other => drain step "a", progress: params.other is not declared
        save: {id: pod.id} => drain step "a", save.id: there is no pod.id
        save: {"": now} => drain step "a", save.: expected a name
        read: {path: "/{{ read.text }}"} => drain step "a", read.path: there is no variable "read" here
        target: leader => drain step "a", target: expected self, peer, peers or {service: NAME}
        target: {service: a, port: 80} => drain step "a", target: expected self
        target: {service: a.b} => drain step "a", target.service: "a.b" is not
        target: {service: a, namespace: A} => drain step "a", target.namespace: "A" is not
        until: "response.text != '{{ pod.name }}'" => drain step "a", until: {{ }} is only for paths and headers
        interval: 5 => drain step "a", interval: expected a duration with its unit
        interval: 500ms => drain step "a", interval: it must be at least 1s
        timeout: 0s => drain step "a", timeout: it must be more than 0
        timeout: 1d => drain step "a", timeout: not a duration
        timeout: "{{ params.word }}" => drain step "a", timeout: the parameter word is "soon": not a duration
        wait: 1s => drain step "a", wait: a step is of exactly one kind
        undo: {} => drain step "a", undo.http: a step is of exactly one kind
        undo: {name: b, http: {path: /}} => drain step "a", undo.name: an undo has no name
        undo: {http: {path: /}, undo: {}} => drain step "a", undo.undo: an undo has no undo
        undo: {http: {path: /, verb: GET}} => drain step "a", undo.http.verb: unknown field
        "#,
    );
}

#[test]
fn a_fault_in_a_call_names_its_field() {
    assert_refused(
        "{remove: [{name: a, http: {FIELDS}}]}",
        r#"
        method: GET => remove step "a", http: missing field path
        path: /, method: get => remove step "a", http.method: unknown value get, expected one of GET
        path: "http://other/" => remove step "a", http.path: expected a path, with no scheme or host
        path: "/{{ pod.name" => remove step "a", http.path: a {{ has no }}
        path: "/{{ saved.id }}" => remove step "a", http.path: no step saves saved.id
        path: "/${pod.name}" => remove step "a", http.path: a value of pod needs two braces
        path: /, headers: {a: "{ set.name }"} => remove step "a", http.headers.a: a value of set needs two braces
        path: /, body: "{'a': '{{ pod.name }}'}" => remove step "a", http.body: {{ }} is only for paths and headers
        path: /, port: 0 => remove step "a", http.port: a port is from
        path: /, body: {a: 1} => remove step "a", http.body: invalid type: map, expected a string, so put it in quotes
        path: /, body: response.json => remove step "a", http.body: there is no variable "response"
        path: /, headers: {X-Cluster: a} => remove step "a", http.headers.X-Cluster: a plan cannot set
        path: /, headers: {a b: c} => remove step "a", http.headers.a b: "a b" is not a header's name
        path: /, headers: {A: b, a: b} => remove step "a", http.headers.a: this header is given twice
        path: /, headers: {a: "b\nc"} => remove step "a", http.headers.a: a header holds only printable
        path: /, headers: {a: "{{ b }}"} => remove step "a", http.headers.a: there is no variable "b"
        "#,
    );
}

#[test]
fn each_list_takes_only_the_steps_that_make_sense_in_it() {
    assert_refused(
        "{drain: [{name: a, http: {path: /}, save: {id: now}}], FIELDS}",
        r#"
        check: [b] => check step 1: expected a map
        check: [{http: {path: /}}] => check step 1, name: a step needs a name
        check: [{name: B, http: {path: /}}] => check step "B", name: expected a DNS label
        check: [{name: b, wait: 1s}] => check step "b", wait: a check cannot be a wait
        remove: [{name: a, wait: 1s}] => remove step "a", name: another step has this name
        remove: [{name: b, wait: 1s, until: "true"}] => remove step "b", until: it means nothing beside wait
        remove: [{name: b, wait: 1s, progress: response.text}] => remove step "b", progress: there is no variable
        remove: [{name: b, http: {path: /}, undo: {http: {path: /}}}] => remove step "b", undo: only the steps of
        cleanUp: [{name: b, http: {path: /}}] => cleanUp step "b", target: the pod has gone
        cleanUp: [{name: b, target: self, http: {path: /}}] => cleanUp step "b", target: the pod has gone
        resume: [{name: b, http: {path: "/{{ saved.id }}"}}] => resume step "b", http.path: no resume step saves saved.id
        "#,
    );
}

#[test]
fn a_plan_is_neither_empty_nor_huge() {
    let error = |spec| DrainPlan::read("test", spec).spec.err().unwrap_or_default();
    let waits = |count| -> Value {
        (0..count)
            .map(|index| json!({"name": format!("s{index}"), "wait": "1s"}))
            .collect()
    };
    assert_eq!(error(json!({"drain": waits(32)})), "");
    assert!(error(json!({"drain": waits(33)})).contains("at most 32 steps"));
    assert!(error(json!({"cleanUp": waits(1)})).contains("or a step in check"));
    assert!(error(Value::Null).contains("expected a map"));
    let wordy = json!({"drain": waits(1), "description": "a".repeat(16 * 1024)});
    assert!(error(wordy).contains("at most 16 KiB"));
}

#[test]
fn an_error_is_safe_to_show() {
    let step = json!({"name": "a\u{1b}[2J\nb", "target": "x", "\u{202e}".repeat(900): 1});
    let error = DrainPlan::read("test", json!({"drain": [step]}))
        .spec
        .unwrap_err();
    assert!(error.starts_with("drain step \"a b\", "), "{error}");
    assert!(
        !error.contains(crate::model::text::is_unprintable),
        "{error}"
    );
}

#[test]
fn a_duration_is_spelt_out_or_is_exactly_one_parameter() {
    let params = BTreeMap::from([("delay".to_owned(), "35m".to_owned())]);
    assert_eq!(duration("90s", &params), Ok(Duration::from_secs(90)));
    assert_eq!(
        duration("{{ params.delay }}", &params),
        Ok(Duration::from_mins(35))
    );
    for text in [
        "{{ params.delay }}1s",
        "{{ params.delay + 's' }}",
        "{{ saved.delay }}",
        "{{ params.other }}",
        "-1s",
        "",
    ] {
        assert!(duration(text, &params).is_err(), "{text}");
    }
}

#[test]
fn a_step_can_use_only_values_that_are_saved_on_each_of_its_occasions() {
    let saving = |only: Option<&str>| json!({"name": "id", "only": only, "http": {"path": "/"}, "save": {"id": "response.text"}});
    let using = |only: Option<&str>| json!({"name": "use", "only": only, "http": {"path": "/{{ saved.id }}"}});
    for (saved_on, list, used_on, complaint) in [
        (None, "handOver", None, ""),
        (None, "resume", Some("restart"), ""),
        (None, "resume", None, "are gone by then"),
        (Some("scaleDown"), "drain", None, ""),
        (
            Some("scaleDown"),
            "handOver",
            None,
            "no step saves saved.id in a restart",
        ),
        (
            Some("restart"),
            "drain",
            None,
            "no step saves saved.id in a scale-down",
        ),
        (
            None,
            "drain",
            Some("restart"),
            "only: it is for the steps of check, handOver and resume",
        ),
    ] {
        let spec = json!({"check": [saving(saved_on)], list: [using(used_on)]});
        let found = DrainPlan::read("own", spec).spec.err().unwrap_or_default();
        assert!(
            found.contains(complaint) && found.is_empty() == complaint.is_empty(),
            "{list}: {found}"
        );
    }
}

#[test]
fn is_leader_is_one_step_that_only_asks() {
    let error = |spec| DrainPlan::read("own", spec).spec.unwrap_err();
    let asking = |field: &str, value: Value| {
        error(json!({"isLeader": {"name": "leads", "http": {"path": "/"}, field: value}}))
    };
    assert!(asking("timeout", json!("1m")).contains("isLeader is asked once"));
    assert!(asking("untill", json!("true")).contains("isLeader.untill: unknown field"));
    assert!(
        error(json!({"isLeader": [{"name": "leads"}, {"name": "too"}]}))
            .contains("isLeader: expected one step")
    );
}

#[test]
fn a_probe_is_a_plain_get_that_cannot_leave_its_pod() {
    let plan = "{drain: [{name: a, wait: 1s}], probes: [FIELDS]}";
    assert_refused(
        plan,
        r#"
        {} => probe 1, path: a probe needs a path
        {path: /a}, {path: /b, method: POST} => probe 2, method: unknown field
        {path: /a, headers: {A: b}} => probe 1, headers: unknown field
        {path: "/{{ pod.name }}"} => probe 1, path: a probe's path holds no expression
        {path: //other/a} => probe 1, path: expected a path
        {path: ../a} => probe 1, path: a probe's path holds no segment of dots
        {path: /a/%2e%2E%2Fb} => probe 1, path: a probe's path holds no segment of dots
        {path: /a, port: 0} => probe 1, port:
        {path: /a, prepared: saved.id} => probe 1, prepared:
        {path: /a, prepared: "pod.zone == ''"} => probe 1, prepared: of the pod's fields
        {path: /a, prepared: response.body} => probe 1, prepared: there is no response.body
        {path: /a}, {path: /a}, {path: /a}, {path: /a}, {path: /a} => probes: a plan has at most 4
        "#,
    );
    let valid =
        r#"{path: "a?b=..", port: "81", prepared: response.text == pod.name + params.port}"#;
    let spec = read(&plan.replace("FIELDS", valid)).unwrap();
    assert_eq!(spec.probes[0].port, Some(Port::Number(81)));
}
