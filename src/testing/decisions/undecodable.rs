//! Nothing is decided by a set of which only the metadata is known, or by a pod that is not cached.

use serde_json::json;

use super::*;
use crate::{
    model::pod::NAME_LABEL,
    policy::{
        leaders,
        reservations::{self, Grant},
        rollout,
    },
};

/// Like a real stand-in, it has the default count.
fn spoil(zones: &mut Zones, name: &str) {
    zones.put_set(Workload {
        why_undecodable: Some("bad JSON".into()),
        ..fixtures::set(name, 1)
    });
}

#[track_caller]
fn assert_names_b(refusal: &impl ToString) {
    let text = refusal.to_string();
    assert!(text.contains("statefulset b cannot be read"), "{text}");
}

#[test]
fn it_holds_the_evictions_and_the_rollout_of_its_group() {
    let mut zones = Zones::new(Some(&json!({"maxUnavailable": 1})));
    spoil(&mut zones, "b");

    assert_names_b(&zones.evict("a-0").unwrap_err());
    assert_names_b(&zones.evict("b-0").unwrap_err());
    let Scene { ledger, now, .. } = &mut zones.scene;
    let pass = rollout::pass(&zones.index, ledger, "db", GRACE, now);
    assert_names_b(&pass.hold.unwrap().1);
}

#[test]
fn without_a_budget_it_holds_only_a_pod_that_is_owed_an_undo() {
    let mut zones = Zones::new(None);
    let key = fixtures::set("b", 3).key;
    let returned = [2].into_iter().collect();
    zones
        .scene
        .ledger
        .update(&key, |record| record.departed = returned);
    spoil(&mut zones, "b");

    assert_names_b(&zones.evict("b-2").unwrap_err());
    assert_eq!(zones.evict("b-1"), Ok(Grant::NoBudget));
}

#[test]
fn it_is_not_followed() {
    let mut zones = Zones::new(None);
    let follower = fixtures::set("c", 3);
    assert!(leaders::followed(&zones.index, &follower, "b").is_ok());

    spoil(&mut zones, "b");

    let invalid = leaders::followed(&zones.index, &follower, "b").unwrap_err();
    assert!(
        invalid.to_string().contains("cannot be decoded"),
        "{invalid}"
    );
}

#[test]
fn a_sets_pod_that_is_not_cached_is_refused_and_told_if_it_has_lost_its_label() {
    let zones = Zones::new(None);
    let check = |stateful, labels: &[(&str, &str)]| {
        let pod = Pod {
            name: "a-0".into(),
            running: true,
            stateful,
            labels: labels.iter().copied().collect(),
            ..Pod::default()
        };
        reservations::check_uncached_eviction(zones.view(), &pod)
    };

    assert_eq!(check(true, &[(NAME_LABEL, "a-0")]), Err(Refusal::Behind));
    let refusal = check(true, &[]).unwrap_err().to_string();
    assert!(refusal.contains("has lost its label"), "{refusal}");
    assert_eq!(check(false, &[]), Ok(Grant::NoBudget));
}
