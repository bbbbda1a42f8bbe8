//! Real OpenSearch shrinks under the built-in plan, and keeps every document and every setting of the user's.
//!
//! No shard has a replica, so each one that is on a node when it stops is lost. Starting three JVMs is slow, so each
//! test goes through several cases on one cluster.

mod deployment;

use std::time::Instant;

use http::Method;
use serde_json::{Value, json};

use crate::harness::{text, within};
use crate::site::SEVERAL_RESTARTS;
use deployment::{DOCUMENTS, EXCLUDED_NAMES, OpenSearch, SET};

const ALLOCATION: &str = "cluster.routing.allocation.enable";

#[test]
fn a_scale_down_keeps_every_document_and_leaves_only_the_users_exclusions() {
    let search = OpenSearch::deploy_with_plan();
    search.set("persistent", EXCLUDED_NAMES, Some("retired"));
    search.elect("search-2");

    shrink(&search, 2);
    search.site.wait_until_no_drain_is_open(SET);
    search.wait_for_exclusions(Some("retired"), None);
    search.wait_for_voting_exclusions(&[]);

    // Of two nodes only one votes. Unless it gives its vote up before it goes, the other never elects a manager.
    search.elect("search-1");
    // Our voting exclusion could not be cleared without the user's, so the drain waits for theirs to go.
    search.exclude_from_voting("retired");
    search.scale(1);
    search
        .site
        .wait_for_report(SET, "voting exclusions to be cleared: retired");
    search.wait_for_voting_exclusions(&["retired"]);
    search.clear_voting_exclusions();

    shrink(&search, 1);
    search.site.wait_until_no_drain_is_open(SET);
    search.wait_for_exclusions(Some("retired"), None);
    search.wait_for_voting_exclusions(&[]);
}

fn shrink(search: &OpenSearch, count: u8) {
    let start = Instant::now();
    search.scale(count.into());
    search.site.wait_for_slow_replicas(SET, count.into());
    search.wait_for_health(count.into(), "green");
    let found = search.documents();
    println!(
        "with stepdown, at a count of {count} after {:.0?}: {found} of {DOCUMENTS} documents, green",
        start.elapsed()
    );
    assert_eq!(found, DOCUMENTS);
}

#[test]
fn a_cancel_clears_our_exclusion_and_leaves_the_users() {
    let search = OpenSearch::deploy_with_plan();
    // No shard may move, so each drain waits until it is cancelled.
    search.set("persistent", ALLOCATION, Some("none"));
    let begin = || {
        search.scale(2);
        search.site.wait_for_report(SET, "shards left: 2");
    };
    let cancel = || {
        search.scale(3);
        search.site.wait_until_no_drain_is_open(SET);
    };

    // A list that held only our name goes.
    begin();
    search.wait_for_exclusions(Some("search-2"), None);
    cancel();
    search.wait_for_exclusions(None, None);

    // A pod that restarts repeats its steps, and must not take the exclusion that it finds for the user's.
    begin();
    search.restart_draining_pod();
    search.site.wait_for_report(SET, "shards left: 2");
    cancel();
    search.wait_for_exclusions(None, None);

    // The user's names stay, whether they came before ours or after it.
    search.set("persistent", EXCLUDED_NAMES, Some("search-20"));
    begin();
    search.wait_for_exclusions(Some("search-20,search-2"), None);
    search.set(
        "persistent",
        EXCLUDED_NAMES,
        Some("search-20,search-2,later"),
    );
    cancel();
    search.wait_for_exclusions(Some("search-20,later"), None);

    // The user had excluded this very node.
    search.site.fixture.probes_say(&[]);
    search.set("persistent", EXCLUDED_NAMES, Some("retired, search-2"));
    search
        .site
        .fixture
        .probes_say(&["shows search-2 as prepared"]);
    begin();
    cancel();
    search.wait_for_exclusions(Some("retired, search-2"), None);

    // A transient list hides that one, so ours goes there.
    search.set("transient", EXCLUDED_NAMES, Some("other"));
    begin();
    search.wait_for_exclusions(Some("retired, search-2"), Some("other,search-2"));
    cancel();
    search.wait_for_exclusions(Some("retired, search-2"), Some("other"));

    // Someone overwrites the list. The drain must not wait for shards that have no reason to move.
    begin();
    search.set("transient", EXCLUDED_NAMES, Some("overwritten"));
    search.site.wait_for_report(SET, "its failIf holds");
    cancel();
    search.wait_for_exclusions(Some("retired, search-2"), Some("overwritten"));

    assert!(search.site.fixture.scaled_away().is_empty());
    assert_eq!(search.documents(), DOCUMENTS);
}

#[test]
fn without_stepdown_the_same_scale_down_loses_documents() {
    let search = OpenSearch::deploy_without_stepdown();
    search.elect("search-2");

    search.scale(2);
    search.site.wait_for_slow_replicas(SET, 2);
    search.wait_for_health(2, "red");
    let found = search.documents();
    println!("without stepdown, at 2 nodes: {found} of {DOCUMENTS} documents, red");
    assert!(found < DOCUMENTS);
}

#[test]
fn a_rollout_goes_on_only_while_green_and_takes_the_cluster_manager_last() {
    let search = OpenSearch::deploy_with_plan();
    let site = &search.site;
    let stopped = || -> Vec<_> {
        site.fixture
            .outages(&[SET])
            .into_iter()
            .map(|outage| outage.pod)
            .collect()
    };
    search.elect("search-0");
    // With this, replicas get no node, so the cluster is yellow from the start and again after each restart.
    let hold_replicas =
        |hold: bool| search.set("persistent", ALLOCATION, hold.then_some("primaries"));
    hold_replicas(true);
    search.send(
        &Method::PUT,
        "/books/_settings",
        r#"{"number_of_replicas": 2}"#,
    );
    search.wait_for_health(3, "yellow");

    site.roll(SET);
    site.wait_for_report(SET, "the cluster is yellow");
    assert_eq!(stopped(), [""; 0]);

    let pause = |value: &str| {
        let patch = json!({"metadata": {"annotations": {"grafana.com/rollout-paused": value}}});
        site.fixture.patch(SET, &patch).succeeds();
    };
    pause("true");
    hold_replicas(false);
    search.wait_for_health(3, "green");
    hold_replicas(true);
    pause("false");
    within(SEVERAL_RESTARTS, "the next pod to wait", || {
        let disruptions = site.fixture.disruptions();
        let waits =
            |pod: &Value| pod["ordinal"] == 2 && text(pod, "/restart/problem").contains("yellow");
        disruptions
            .iter()
            .any(waits)
            .then_some(())
            .ok_or(format!("{disruptions:?}"))
    });
    assert_eq!(stopped(), ["search-1"]);

    hold_replicas(false);
    site.wait_until_rolled(SET);
    search.wait_for_health(3, "green");
    assert_eq!(stopped(), ["search-1", "search-2", "search-0"]);
    assert_eq!(search.documents(), DOCUMENTS);
}
