//! One annotation names a set's plan: which plan that is, and what is refused because of it.

use http::Method;
use serde_json::{Value, json};

use super::scene::{
    DEFERRED, PLAN, db_with, define, deploy, finish_at, lines, planned, wait_for_call,
    wait_for_record, wait_for_repeats, yaml,
};
use crate::arrangements::{draining, shrink, stop_stepdown};
use crate::harness::{
    DRAIN_PLAN_VERSION, POD_PORT, Registration, Reply, Workload, wait_for, wait_until,
};
use crate::support::{annotation, replicas, setup, setup_with_drain_plans, wait_for_event};

const ONE_CALL: &str = "drain: [{name: leave, http: {method: POST, path: /leave}}]";
const PORT_PARAM: &str = "stepdown.dev/drain-plan.port";

fn example_of_the_docs() -> Value {
    let page = include_str!("../../../docs/guides/writing-a-plan.md");
    let mut blocks = page
        .split("```")
        .filter_map(|part| part.strip_prefix("yaml"));
    yaml(
        blocks
            .find(|block| block.contains("kind: DrainPlan"))
            .unwrap(),
    )
}

#[test]
fn the_example_of_the_docs_drains_a_pod_through_scale_and_through_a_direct_update() {
    let fixture = setup_with_drain_plans().start();
    fixture.create(&example_of_the_docs());
    let set = Workload::stateful_set("db", 3)
        .annotation(PLAN, "my-store")
        .annotation(PORT_PARAM, "http");
    deploy(&fixture, &[set]);
    let shards = |left: u32| Reply::json(&json!({"left": left}));
    fixture.pods_of("db").on("GET /shards", shards(0));
    for (pod, id) in [("db-1", "one"), ("db-2", "two")] {
        let identity = Reply::json(&json!({"id": id}));
        fixture.pod(pod).on("GET /whoami", identity);
    }
    fixture.pod("db-2").on("GET /shards", shards(7));

    fixture.wait_for_verdict("db", 2, None);
    fixture.scale("db", 2).succeeds().warns(DEFERRED);
    wait_for_record(&fixture, "db", "7 shards left");
    assert_eq!(fixture.replicas_of("db"), 3);
    fixture.pod("db-2").on("GET /shards", shards(0));
    finish_at(&fixture, "db", 2);
    fixture.patch("db", &replicas(1)).succeeds().warns(DEFERRED);
    finish_at(&fixture, "db", 1);

    let steps = |id| format!("GET /whoami, PUT /excluded/{id}, GET /shards");
    let expected = format!("{}, {}", steps("two"), steps("one"));
    assert_eq!(lines(&fixture, "db").join(", "), expected);
    for call in fixture.pods_of("db").calls() {
        let domain = format!("{}.svc.cluster.local", fixture.namespace());
        let host = format!("{}.db-headless.{domain}:{POD_PORT}", call.pod);
        assert_eq!(call.host, host);
    }
    let exclusion = wait_for_call(&fixture, "db", "PUT /excluded/one");
    assert_eq!(exclusion.pod, "db-0");
    assert_eq!(exclusion.headers["content-type"], "application/json");
    let body: Value = serde_json::from_str(&exclusion.body).unwrap();
    assert_eq!(body, json!({"why": "leaving", "ordinal": 1}));

    let done = "The step exclude is done for db-2";
    wait_for_event(&fixture, "db", "PlanStepDone", done);
    wait_for_event(&fixture, "db", "DownscaleCommitted", "db-1");
    let labels = [("event", "step-done")];
    let counted = fixture.metric_by_replica("stepdown_downscale_events_total", &labels);
    assert_eq!(counted, [6.0]);
    let metrics = fixture.replica(0).metrics();
    assert!(metrics.contains("/excluded/"), "{metrics}");
    assert!(!metrics.contains("/excluded/two"), "{metrics}");
}

#[test]
fn a_built_in_plan_works_without_the_crd_and_resumes_an_ordinal_that_returns() {
    let fixture = setup().start();
    let plans = fixture.path(DRAIN_PLAN_VERSION, "drainplans");
    let listing = fixture.api().request(Method::GET, &plans, &Value::Null);
    assert_eq!(listing.code, 404);
    let set = Workload::stateful_set("db", 2)
        .annotation(PLAN, "mimir-store-gateway")
        .annotation(PORT_PARAM, &POD_PORT.to_string())
        .annotation("stepdown.dev/drain-plan.delay", "1s");
    deploy(&fixture, &[set]);

    shrink(&fixture, "db", 1);
    finish_at(&fixture, "db", 1);
    let prepared = wait_for_call(&fixture, "db", "POST /store-gateway/prepare-shutdown");
    assert_eq!(prepared.pod, "db-1");

    let pod = fixture.pod("db-1");
    pod.ready(false);
    fixture.scale("db", 2).succeeds();
    fixture.settle_with_unready("db", 1);
    let to_the_new_pod = || {
        let mut calls = pod.calls().into_iter();
        calls.find(|call| call.uid != prepared.uid)
    };
    assert!(to_the_new_pod().is_none());
    pod.ready(true);
    let resumed = wait_for("the resume step", to_the_new_pod);
    assert_eq!(resumed.line(), "DELETE /store-gateway/prepare-shutdown");
}

#[test]
fn a_drain_plan_overrides_a_built_in_one_and_a_set_overrides_its_parameters() {
    let fixture = setup_with_drain_plans().start();
    let spec = r#"
        params: {speed: slow, reason: unknown}
        drain:
          - name: leave
            http: {method: POST, path: "/{{ params.speed }}/{{ params.reason }}/{{ set.replicas }}/{{ set.target }}"}
    "#;
    define(&fixture, "etcd", spec);
    let set = planned("etcd", 2).annotation("stepdown.dev/drain-plan.speed", "fast");
    deploy(&fixture, &[set]);

    shrink(&fixture, "etcd", 1);

    finish_at(&fixture, "etcd", 1);
    assert_eq!(lines(&fixture, "etcd"), ["POST /fast/unknown/2/1"]);
}

#[test]
fn a_scale_down_that_its_plan_cannot_carry_out_is_refused_with_the_reason() {
    let fixture = setup_with_drain_plans().start();
    let broken = "drain: [{name: empty, http: {method: GET, path: /}, until: 'left =='}]";
    define(&fixture, "broken", broken);
    define(&fixture, "plain", ONE_CALL);
    define(
        &fixture,
        "least",
        &format!("{{minReplicas: 2, {ONE_CALL}}}"),
    );
    define(&fixture, "paused", &ONE_CALL.replace("drain", "remove"));
    define(
        &fixture,
        "lonely",
        &ONE_CALL.replace("http", "target: peer, http"),
    );
    let plain = |name, key, value| {
        let set = planned(name, 2).annotation(PLAN, "plain");
        set.annotation(key, value)
    };
    let cases = [
        (planned("unknown", 2), 1, "no DrainPlan of that name"),
        (planned("broken", 2), 1, r#"drain step "empty", until"#),
        (
            plain("misspelt", "stepdown.dev/drain-plan.prot", "80"),
            1,
            "drain-plan.prot, but the plan's parameters are auth, port, scheme",
        ),
        (
            plain("blocking", "stepdown.dev/downscale-mode", "blocking"),
            1,
            "always deferred",
        ),
        (planned("least", 2), 1, "needs at least 2 of its pods"),
        (planned("paused", 2), 0, "needs at least 1 of its pods"),
        (planned("lonely", 2), 0, "needs at least 1 of its pods"),
    ];
    deploy(&fixture, &cases.clone().map(|(set, ..)| set));

    for (set, count, reason) in &cases {
        let (set, count) = (set.name(), *count);
        fixture.wait_for_verdict(set, count, Some(reason));
        fixture.request_scale(set, count).refused(403, reason);
        fixture.patch(set, &replicas(count)).fails_with(reason);
    }

    // By the end of a real scale-down, whatever was asked earlier has had its chance to happen.
    deploy(&fixture, &[planned("plain", 1)]);
    shrink(&fixture, "plain", 0);
    finish_at(&fixture, "plain", 0);
    for (set, ..) in &cases {
        fixture.assert_untouched(set.name(), 2);
    }
}

#[test]
fn a_drain_keeps_its_plan_although_that_is_edited_and_then_deleted() {
    let spec = "
        drain:
          - {name: first, http: {method: POST, path: /first}, interval: 1s}
          - {name: second, http: {method: POST, path: /second}, interval: 1s}
          - {name: third, http: {method: POST, path: /third}}
    ";
    let fixture = db_with(spec, 2);
    // What stepdown says of this set shows which version of the plan it has seen.
    deploy(&fixture, &[planned("witness", 2).annotation(PLAN, "db")]);
    let pod = fixture.pod("db-1");
    pod.on("POST /first", draining());
    pod.on("POST /second", draining());
    shrink(&fixture, "db", 1);
    wait_for_call(&fixture, "db", "POST /first");

    let path = fixture.path(DRAIN_PLAN_VERSION, "drainplans/db");
    let edited = yaml(&format!("spec: {{minReplicas: 2, {ONE_CALL}}}"));
    fixture.api().patch(&path, &edited);
    fixture.wait_for_verdict("witness", 1, Some("needs at least 2"));
    pod.on("POST /first", Reply::ok());
    wait_for_call(&fixture, "db", "POST /second");

    fixture.api().delete(&path);
    fixture.wait_for_verdict("witness", 1, Some("no DrainPlan of that name"));
    wait_for_repeats(&fixture, "db", "POST /second");
    pod.on("POST /second", Reply::ok());

    finish_at(&fixture, "db", 1);
    let expected = ["POST /first", "POST /second", "POST /third"];
    assert_eq!(lines(&fixture, "db"), expected);
}

#[test]
fn a_drain_under_an_edited_plan_waits_for_the_old_plans_undos() {
    let spec = "
        drain:
          - name: exclude
            http: {method: POST, path: /exclude}
            undo: {http: {method: DELETE, path: /exclude}}
    ";
    let fixture = db_with(spec, 2);
    deploy(&fixture, &[planned("witness", 2).annotation(PLAN, "db")]);
    let pod = fixture.pod("db-1");
    pod.on("POST /exclude", draining());
    pod.on("DELETE /exclude", Reply::status(503));
    shrink(&fixture, "db", 1);
    wait_for_call(&fixture, "db", "POST /exclude");
    let path = fixture.path(DRAIN_PLAN_VERSION, "drainplans/db");
    let edited = yaml(&format!("spec: {{minReplicas: 1, {ONE_CALL}}}"));
    fixture.api().patch(&path, &edited);
    fixture.wait_for_verdict("witness", 0, Some("needs at least 1"));

    fixture.scale("db", 2).succeeds();
    wait_for_call(&fixture, "db", "DELETE /exclude");
    shrink(&fixture, "db", 1);

    wait_for_event(&fixture, "db", "DownscaleQueued", "stepdown.dev/undo=false");
    // An undo at a changed prepare-downscale endpoint would have been dropped by now.
    wait_until("a fourth try", || pod.calls_to("DELETE").len() >= 4);
    pod.on("DELETE /exclude", Reply::ok());
    finish_at(&fixture, "db", 1);
    let expected = ["POST /exclude", "DELETE /exclude", "POST /leave"];
    assert_eq!(lines(&fixture, "db"), expected);
}

#[test]
fn without_the_mutating_webhook_a_scale_down_is_refused_and_nothing_is_called() {
    let setup = setup_with_drain_plans().registration(Registration::ValidatingOnly);
    let fixture = setup.start();
    define(&fixture, "db", ONE_CALL);
    deploy(&fixture, &[planned("db", 2)]);

    let advice = "Register /admission/mutate-downscale";
    fixture.wait_for_verdict("db", 1, Some(advice));
    fixture.request_scale("db", 1).refused(429, advice);
    fixture.patch("db", &replicas(1)).fails_with(advice);

    fixture.wait_until_idle();
    fixture.assert_untouched("db", 2);
}

#[test]
fn a_set_with_a_plan_cannot_be_created_again_in_a_shape_that_drops_its_pods() {
    let fixture = setup_with_drain_plans().start();
    define(&fixture, "db", ONE_CALL);
    let set = planned("db", 3).spec("template", annotation(PLAN, "db"));
    deploy(&fixture, std::slice::from_ref(&set));
    let orphan = fixture.kubectl("delete statefulset db --cascade=orphan");
    orphan.run().succeeds();
    let smaller = set.replicas(2);
    let create = || fixture.kubectl("create").file(smaller.json()).run();

    let reason = "would adopt and then delete db-2, unprepared";
    create().fails_with(reason);

    // That webhook fails open. The one behind it knows the pods by their own annotation.
    stop_stepdown(&fixture);
    create().succeeds();
    fixture.restart_replica(0);
    wait_for("the adoption to be refused", || {
        let mut refusals = fixture.logged("adoption refused").into_iter();
        refusals.find(|line| line.field("reason").contains(reason))
    });
    assert!(fixture.outages(&["db"]).is_empty());
}
