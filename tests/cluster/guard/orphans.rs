//! A set is deleted without its pods and created again, as people do to resize its volumes.

use serde_json::{Value, json};

use crate::arrangements::{shrink, stop_stepdown, two_zones};
use crate::harness::{
    BUDGET_VERSION, Fixture, Outcome, Workload, budget, eventually, items, wait_until,
};
use crate::support::{NOBODY, setup, setup_with_budgets, setup_with_kruise};

const WOULD_DELETE: &str = "would adopt and then delete";
const KRUISE_START: &str = "stepdown.dev/kruise-start-ordinal";
const ABSENT: &str = "statefulset db-a has been deleted without its pods";

fn orphan(fixture: &Fixture, set: &str) {
    let line = format!("delete statefulset {set} --cascade=orphan");
    fixture.kubectl(&line).run().succeeds();
}

fn create(fixture: &Fixture, set: &Value) -> Outcome {
    fixture.kubectl("create").file(set).run()
}

#[track_caller]
fn wait_for_eviction_answer(fixture: &Fixture, pod: &str, code: u16, phrase: &str) {
    eventually(&format!("{code} {phrase:?} for {pod}"), || {
        let response = fixture.evict_with(pod, "?dryRun=All", &json!({}));
        if response.code == code && response.message().contains(phrase) {
            Ok(())
        } else {
            Err(response.body.to_string())
        }
    });
}

#[test]
fn a_set_cannot_be_created_again_in_a_shape_that_drops_its_pods() {
    let fixture = setup().start();
    let sets = [
        Workload::prepared("prepared", 3),
        Workload::stateful_set("protected", 3).no_downscale(),
    ];
    fixture.deploy_all(&sets);

    for set in &sets {
        let name = set.name();
        orphan(&fixture, name);
        let countless = set.clone().spec("replicas", Value::Null);
        for (shape, pod) in [
            (set.clone().replicas(2), format!("{name}-2")),
            (countless, format!("{name}-1, {name}-2")),
            (set.clone().first_ordinal(1), format!("{name}-0")),
        ] {
            create(&fixture, shape.json())
                .fails_with(WOULD_DELETE)
                .fails_with(&pod);
        }
        fixture.deploy(set);
        assert_eq!(fixture.pods_of(name).posted(), NOBODY);
    }
    assert!(fixture.outages(&["prepared", "protected"]).is_empty());

    shrink(&fixture, "prepared", 2);
    fixture.wait_for_size("prepared", 2);
    assert_eq!(fixture.pods_of("prepared").posted(), ["prepared-2"]);
}

#[test]
fn while_stepdown_is_down_sets_can_be_created_and_a_zone_still_keeps_its_orphans() {
    let fixture = setup().start();
    let zone = Workload::zone("db", "a", 3);
    let stranger = Workload::stateful_set("stranger", 2);
    fixture.deploy_all(&[zone.clone(), stranger.clone()]);
    orphan(&fixture, "db-a");
    orphan(&fixture, "stranger");
    stop_stepdown(&fixture);

    fixture.deploy(&Workload::zone("fresh", "a", 2));
    create(&fixture, zone.replicas(2).json()).succeeds();
    create(&fixture, stranger.replicas(1).json()).succeeds();
    fixture.wait_for_size("stranger", 1);

    fixture.restart_replica(0);
    wait_until("the adoption to be refused", || {
        let refusals = fixture.logged("adoption refused");
        refusals
            .iter()
            .any(|line| line.field("reason").contains(WOULD_DELETE))
    });
    assert!(fixture.outages(&["db-a"]).is_empty());

    fixture.scale("db-a", 3).succeeds();
    wait_until("the pod to be adopted", || {
        let pod = fixture.api().get(&fixture.path("v1", "pods/db-a-2"));
        !items(&pod, "/metadata/ownerReferences").is_empty()
    });
    assert!(fixture.outages(&["db-a"]).is_empty());
}

#[test]
fn the_pods_of_an_absent_set_count_for_the_other_zones() {
    let fixture = setup_with_budgets().start();
    let zones = two_zones(2);
    fixture.deploy_all(&zones);
    fixture.enforce(&budget("db", "db", &json!({})));
    orphan(&fixture, "db-a");

    wait_for_eviction_answer(&fixture, "db-a-0", 429, "nothing would replace it");
    wait_for_eviction_answer(&fixture, "db-b-0", 201, "");
    let path = fixture.path(BUDGET_VERSION, "zoneawarepoddisruptionbudgets/db");
    eventually("the budget's status to agree with the webhook", || {
        let status = &fixture.api().get(&path)["status"];
        if status["zones"] == 1 && status["disruptionsAllowed"] == 1 {
            Ok(())
        } else {
            Err(status.to_string())
        }
    });
    fixture.request_scale("db-b", 1).refused(429, ABSENT);

    // A process that never saw the set goes by the pods' labels.
    fixture.restart_replica(0);
    fixture.pod("db-a-1").ready(false);
    wait_for_eviction_answer(&fixture, "db-b-0", 429, ABSENT);
    fixture.request_scale("db-b", 1).refused(429, ABSENT);
    fixture.assert_untouched("db-b", 2);

    fixture.pod("db-a-1").ready(true);
    fixture.deploy(&zones[0]);
    wait_for_eviction_answer(&fixture, "db-a-0", 201, "");

    orphan(&fixture, "db-a");
    fixture.delete_pod("db-a-1");
    wait_for_eviction_answer(&fixture, "db-b-0", 429, "1 pod unknown");
    fixture.delete_pod("db-a-0");
    fixture.wait_for_verdict("db-b", 1, None);
}

#[test]
fn an_absent_set_counts_also_if_an_annotation_named_its_group() {
    let fixture = setup().start();
    let zone = |name| Workload::prepared(name, 2).annotation("rollout-group", "db");
    fixture.deploy_all(&[zone("db-a"), zone("db-b")]);
    fixture.wait_for_verdict("db-b", 1, None);

    orphan(&fixture, "db-a");
    fixture.wait_for_verdict("db-b", 1, Some(ABSENT));
}

#[test]
fn a_kruise_set_with_a_start_must_say_how_that_is_read_before_it_adopts_pods() {
    let fixture = setup_with_kruise().start();
    let set = Workload::prepared("db", 3);
    fixture.deploy(&set);
    orphan(&fixture, "db");

    let shifted = set.kruise().first_ordinal(1);
    let rehearse = |set: &Workload| {
        let create = fixture.kubectl("create --dry-run=server");
        create.file(set.json()).run()
    };
    let read_as = |value| shifted.clone().annotation(KRUISE_START, value);
    rehearse(&shifted).fails_with(KRUISE_START);
    rehearse(&read_as("honored")).fails_with("adopt and then delete db-0");
    rehearse(&read_as("ignored")).succeeds();
}

#[test]
fn a_first_install_passes_while_stepdown_may_not_read_pods() {
    let fixture = setup().replicas(0).start();
    fixture.revoke("list", "pods");
    let mut replica = fixture.launch().spawn();
    fixture.route_to_address(replica.address("https"));

    eventually("a creation that is not checked", || {
        let create = fixture.kubectl("create --dry-run=server");
        let outcome = create.file(Workload::prepared("db", 3).json()).run();
        let warnings = outcome.succeeds().stderr.clone();
        warnings
            .contains("has not checked")
            .then_some(())
            .ok_or(warnings)
    });
}
