//! A drain plan's steps around an eviction.

use serde_json::json;

use super::{
    CHECK, HAND_OVER, RESUME, UNDO, calls_of, evict_in_the_end, evict_until_refused, red, rolled,
    start, start_with, stopped,
};
use crate::arrangements::{draining, follow_advice};
use crate::harness::{Reply, Workload, budget, drain_plan, eventually, text, wait_until};
use crate::observations::{events, uid_of};
use crate::plans::scene::{
    PLAN, assert_not_called, db_with, define, finish_at, planned, wait_for_call, wait_for_repeats,
};
use crate::support::{NOBODY, annotation, setup_with_drain_plans, wait_for_event};

const SHORT_GRACE: &str = "-downscale.grace=6s";

#[test]
fn an_eviction_names_its_step_until_the_hand_over_is_done_and_resume_comes_before_the_next_pod() {
    let fixture = start(3);
    let pod = fixture.pod("db-1");
    pod.on(HAND_OVER, draining()).on(RESUME, draining());

    evict_until_refused(&fixture, "db-1", "db-1 is at the step yield");
    wait_for_repeats(&fixture, "db", HAND_OVER);
    fixture.evict("db-1").refused(429, "at the step yield");
    fixture
        .evict("db-0")
        .refused(429, "its rollout-max-unavailable is 1");
    let old = uid_of(&fixture, "db-1");
    pod.on(HAND_OVER, Reply::status(200).body("7"));
    evict_in_the_end(&fixture, "db-1");

    wait_for_repeats(&fixture, "db", RESUME);
    assert_ne!(wait_for_call(&fixture, "db", RESUME).uid, old);
    fixture
        .evict("db-0")
        .refused(429, "reserved for an eviction or a rollout (db-1)");
    assert_eq!(calls_of(&fixture, "db-0"), NOBODY);
    pod.on(RESUME, Reply::ok());
    evict_in_the_end(&fixture, "db-0");

    let expected = [CHECK, HAND_OVER, CHECK, "POST /rejoin?token=t7"];
    assert_eq!(calls_of(&fixture, "db-1"), expected);
    finish_at(&fixture, "db", 3);
    assert_eq!(stopped(&fixture, &["db"]), ["db-1", "db-0"]);
}

#[test]
fn admission_does_not_wait_for_a_check_and_a_dry_run_takes_no_step() {
    let fixture = start_with(&[crate::support::PATIENT], "", &[planned("db", 2)]);
    fixture.pods_of("db").on(CHECK, Reply::hang());
    fixture
        .drain("default")
        .arg("--dry-run=server")
        .run()
        .succeeds();
    assert_eq!(fixture.disruptions(), [json!(null); 0]);

    evict_until_refused(&fixture, "db-0", "at the step healthy");
    wait_for_call(&fixture, "db", CHECK);
    fixture.evict("db-0").refused(429, "at the step healthy");
    assert_eq!(fixture.pods_of("db").calls()[0].answer, None);
    fixture.pods_of("db").on(CHECK, Reply::ok());
    evict_in_the_end(&fixture, "db-0");
}

#[test]
fn a_failing_check_holds_only_its_pod_and_never_one_that_is_broken() {
    let fixture = start(3);
    fixture.pods_of("db").on(CHECK, red());
    fixture.pod("db-2").on(CHECK, Reply::ok());

    evict_until_refused(&fixture, "db-0", "step healthy: it is red")
        .refused(429, "kubectl delete pod");
    wait_for_event(&fixture, "db", "RestartWaiting", "it is red");
    wait_for_event(&fixture, "db-0", "EvictionRefused", "it is red");
    let status = fixture
        .group_status(&fixture.launch().binary, "sts/db")
        .unwrap();
    let step = &status["steps"][0];
    assert_eq!(
        json!([step["pod"], step["cause"], step["state"], step["progress"]]),
        json!(["db-0", "eviction", "failing", "it is red"])
    );
    assert_not_called(&fixture, "db", HAND_OVER);
    evict_in_the_end(&fixture, "db-2");
    wait_for_call(&fixture, "db", RESUME);

    fixture.fail_readiness("db-0");
    evict_in_the_end(&fixture, "db-0");
    // The broken pod saved no token, so its replacement cannot get that step.
    wait_for_event(&fixture, "db", "PlanStepSkipped", "rejoin");
    assert_eq!(calls_of(&fixture, "db-0"), [CHECK]);
}

#[test]
fn a_check_and_a_hand_over_of_a_while_ago_are_made_again() {
    let fixture = start_with(
        &[crate::support::PATIENT, "-downscale.grace=10m"],
        "",
        &[planned("db", 2)],
    );
    evict_until_refused(&fixture, "db-0", "at the step");
    eventually("the steps to be done", || {
        match fixture.disruptions()[0]["done"].clone() {
            done if done == json!(["healthy", "yield"]) => Ok(()),
            done => Err(done.to_string()),
        }
    });
    let checks = || fixture.pod("db-0").calls_to(CHECK).len();
    fixture.pod("db-0").on(CHECK, Reply::hang());
    let before = checks();
    wait_until("the check to be made again", || checks() > before);

    fixture.evict("db-0").refused(429, "at the step healthy");
    fixture.pod("db-0").on(CHECK, Reply::status(500));
    evict_until_refused(&fixture, "db-0", "answered 500");
    fixture.pod("db-0").on(CHECK, Reply::ok());
    evict_in_the_end(&fixture, "db-0");
    let calls = calls_of(&fixture, "db-0");
    assert_eq!(calls[..5], [CHECK, HAND_OVER, CHECK, HAND_OVER, CHECK]);
}

#[test]
fn the_hand_over_is_undone_when_the_drainer_gives_up_even_if_stepdown_is_killed_meanwhile() {
    let fixture = start_with(&[SHORT_GRACE], "", &[planned("db", 2)]);
    fixture.pod("db-0").on(HAND_OVER, draining());
    let drain = fixture
        .drain("default")
        .arg("--pod-selector=apps.kubernetes.io/pod-index=0")
        .spawn();
    wait_for_call(&fixture, "db", HAND_OVER);
    drop(drain);
    fixture.replica(0).process.kill();
    fixture.restart_replica(0);

    wait_for_event(&fixture, "db", "HandOverUndone", "db-0");
    finish_at(&fixture, "db", 2);
    assert_eq!(calls_of(&fixture, "db-0"), [CHECK, HAND_OVER, UNDO]);
    assert_eq!(stopped(&fixture, &["db"]), NOBODY);
}

#[test]
fn a_hand_over_that_is_refused_is_undone_and_an_undo_that_fails_can_be_skipped() {
    let fixture = start(2);
    let pod = fixture.pod("db-0");
    pod.on(HAND_OVER, Reply::status(409).body("no successor"))
        .on(UNDO, Reply::status(500));

    evict_until_refused(&fixture, "db-0", "was given up at step yield")
        .refused(429, "no successor");
    wait_for_event(&fixture, "db", "PlanStepStuck", "skip-step");
    fixture
        .evict("db-1")
        .refused(429, "reserved for an eviction or a rollout (db-0)");

    follow_advice(
        &fixture,
        text(&events(&fixture, "db", "PlanStepStuck")[0], "/message"),
    );
    evict_in_the_end(&fixture, "db-1");
    assert_eq!(calls_of(&fixture, "db-0"), [CHECK, HAND_OVER, UNDO]);
}

#[test]
fn a_pod_that_its_hand_over_makes_unready_still_finishes_it() {
    let fixture = start_with(&[], "", &[rolled(planned("db", 2))]);
    fixture.pod("db-0").on(HAND_OVER, draining());
    evict_until_refused(&fixture, "db-0", "at the step yield");
    wait_for_call(&fixture, "db", HAND_OVER);
    fixture.fail_readiness("db-0");
    evict_until_refused(&fixture, "db-1", "1 pod not ready");

    // A rollout must not take it for broken either.
    fixture.release(&["db"], crate::arrangements::NEW);
    wait_for_repeats(&fixture, "db", HAND_OVER);
    fixture.evict("db-0").refused(429, "at the step yield");
    fixture.pod("db-0").on(HAND_OVER, Reply::ok());
    evict_in_the_end(&fixture, "db-0");
}

#[test]
fn max_concurrent_paces_a_drain_without_a_budget_and_caps_a_budget() {
    let zone = |name: &str| rolled(Workload::stateful_set(name, 3).annotation(PLAN, "db"));
    let fixture = start_with(
        &[],
        "maxConcurrent: 2",
        &[planned("db", 4), zone("a"), zone("b")],
    );
    fixture.enforce(&budget("db", "db", &json!({"maxUnavailable": 3})));
    for set in ["db", "a"] {
        fixture.pods_of(set).pending(true);
        evict_in_the_end(&fixture, &format!("{set}-0"));
        evict_in_the_end(&fixture, &format!("{set}-1"));
        fixture
            .evict(&format!("{set}-2"))
            .refused(429, "its drain plan db has maxConcurrent: 2");
        fixture.pods_of(set).pending(false);
        evict_in_the_end(&fixture, &format!("{set}-2"));
    }
}

#[test]
fn without_a_budget_the_other_zones_of_the_group_must_be_whole() {
    let zone = |name: &str| rolled(Workload::stateful_set(name, 2).annotation(PLAN, "db"));
    let fixture = start_with(&[], "", &[zone("a"), zone("b")]);
    fixture.pod("b-0").ready(false);
    eventually("stepdown to see it", || {
        let response = fixture.evict_with("a-0", "?dryRun=All", &json!({}));
        (response.code == 429)
            .then_some(())
            .ok_or(response.body.to_string())
    });
    fixture.evict("a-0").refused(
        429,
        "b has 1 pod not ready, and only one zone may have pods down",
    );
    fixture.pod("b-0").ready(true);
    evict_in_the_end(&fixture, "a-0");
}

#[test]
fn a_scale_down_and_a_restart_of_one_set_take_turns() {
    let fixture = start_with(&[], "maxConcurrent: 1", &[planned("db", 3)]);
    fixture.pod("db-0").on(RESUME, draining());
    evict_in_the_end(&fixture, "db-0");
    wait_for_call(&fixture, "db", RESUME);

    fixture.scale("db", 2).succeeds();
    wait_for_event(&fixture, "db", "DownscaleQueued", "db-0 is reserved");
    assert_eq!(calls_of(&fixture, "db-2"), NOBODY);
    fixture.pod("db-0").on(RESUME, Reply::ok());
    finish_at(&fixture, "db", 2);
    assert_eq!(
        calls_of(&fixture, "db-2"),
        [CHECK, HAND_OVER, "POST /flush"]
    );
}

#[test]
fn a_plan_with_steps_for_restarts_alone_lets_a_scale_down_through() {
    let fixture = setup_with_drain_plans().start();
    let check = json!({"name": "healthy", "only": "restart", "http": {"port": 1, "path": "/"}});
    fixture.create(&drain_plan("db", &json!({"check": [check]})));
    fixture.deploy(&planned("db", 3));
    evict_until_refused(&fixture, "db-0", "step healthy");

    fixture.scale("db", 1).succeeds();
    fixture.wait_for_size("db", 1);
}

#[test]
fn a_plan_that_is_missing_refuses_ready_pods_and_one_that_is_corrected_takes_effect() {
    let fixture = start(2);
    fixture.pods_of("db").on(CHECK, red());
    evict_until_refused(&fixture, "db-0", "it is red");
    fixture.patch("db", &annotation(PLAN, "other")).succeeds();
    evict_until_refused(&fixture, "db-0", "it has no usable drain plan");

    define(
        &fixture,
        "other",
        "check: [{name: alive, http: {path: /alive}}]",
    );
    evict_in_the_end(&fixture, "db-0");
    assert_eq!(calls_of(&fixture, "db-0"), [CHECK, "GET /alive"]);
}

#[test]
fn a_pod_with_neither_plan_nor_budget_passes_with_no_request_and_repeated_refusals_leave_one_event()
{
    let fixture = start_with(
        &[],
        "",
        &[planned("db", 2), Workload::stateful_set("plain", 1)],
    );
    fixture.pod("db-1").ready(false);
    eventually("stepdown to see it", || {
        let response = fixture.evict_with("db-0", "?dryRun=All", &json!({}));
        response
            .message()
            .contains("not ready")
            .then_some(())
            .ok_or(response.body.to_string())
    });
    assert!(fixture.evict("plain-0").is_success());
    for _ in 0..20 {
        fixture.evict("db-0").refused(429, "1 pod not ready");
    }
    wait_for_event(&fixture, "db-0", "EvictionRefused", "1 pod not ready");
    let about_pods = |request: &crate::harness::ApiRequest| {
        request.uri.contains("/pods/") || request.uri.contains("/poddisruptionbudgets")
    };
    assert_eq!(
        fixture
            .api_requests()
            .iter()
            .filter(|request| about_pods(request))
            .count(),
        0
    );
    assert!(fixture.record_of("plain").is_null());

    // Events are written in order, so this one comes after any further ones.
    fixture.scale("db", 1).succeeds();
    wait_for_event(&fixture, "db", "DownscaleDeferred", "1 replica");
    let refusals = events(&fixture, "db-0", "EvictionRefused");
    assert_eq!(refusals.len(), 1, "{refusals:?}");
    assert_eq!(refusals[0]["involvedObject"]["kind"], "Pod");
    assert_eq!(
        refusals[0]["involvedObject"]["uid"],
        uid_of(&fixture, "db-0")
    );
}

#[test]
fn a_plan_for_restarts_alone_leaves_the_prepare_downscale_endpoint_in_force() {
    let fixture = setup_with_drain_plans().start();
    define(
        &fixture,
        "gate",
        "check: [{name: healthy, only: restart, http: {path: /health}}]",
    );
    fixture.deploy(&Workload::prepared("db", 2).annotation(PLAN, "gate"));
    fixture.scale("db", 1).succeeds();
    fixture.wait_for_size("db", 1);
    assert_eq!(calls_of(&fixture, "db-1"), ["POST /prepare-shutdown"]);
}

#[test]
fn without_resume_steps_a_hand_over_is_undone_at_the_peers_once_the_replacement_is_ready() {
    let fixture = db_with(
        "handOver: [{name: out, target: peer, http: {method: POST, path: /out}, undo: {http: {method: DELETE, path: /out}}}]",
        2,
    );
    evict_in_the_end(&fixture, "db-1");
    wait_for_call(&fixture, "db", "DELETE /out");
    finish_at(&fixture, "db", 2);
    assert_eq!(calls_of(&fixture, "db-0"), ["POST /out", "DELETE /out"]);
    assert_eq!(stopped(&fixture, &["db"]), ["db-1"]);
}

#[test]
fn a_groups_only_pod_does_without_the_lists_that_need_a_peer() {
    let fixture = db_with(
        "check: [{name: quorum, target: peers, http: {path: /quorum}}]\nhandOver: [{name: flush, http: {method: POST, path: /flush}}]",
        1,
    );
    evict_in_the_end(&fixture, "db-0");
    assert_eq!(calls_of(&fixture, "db-0"), ["POST /flush"]);
}

#[test]
fn a_replacement_that_fits_on_no_node_does_not_hold_up_the_scale_down_that_makes_room() {
    let fixture = start(3);
    fixture.pod("db-0").pending(true);
    let old = uid_of(&fixture, "db-0");
    evict_in_the_end(&fixture, "db-0");
    wait_until("the replacement", || {
        let path = fixture.path("v1", "pods/db-0");
        let pod = fixture
            .api()
            .request(http::Method::GET, &path, &json!(null));
        pod.is_success() && pod.body["metadata"]["uid"] != old
    });
    fixture.fail_scheduling("db-0");
    fixture.scale("db", 2).succeeds();
    fixture.wait_for_count("db", 2);
}
