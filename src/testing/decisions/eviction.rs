//! Evictions under a budget, and their reservations.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    model::{
        index::Index,
        ledger::{LedgerCopy, LedgerName},
        update::Update,
        workload::Kind,
    },
    policy::{
        budget_status,
        gate::{self, Member, Proposal},
        reservations::{self, Fate, Grant},
    },
};

fn by_partition(mut spec: Value) -> Value {
    spec["podNamePartitionRegex"] = json!("[a-c]-([0-9]+)");
    spec
}

impl Zones {
    fn refusal(&mut self, name: &str) -> String {
        let refusal = self.evict(name).unwrap_err();
        format!("{} {refusal}", refusal.code())
    }

    fn status(&mut self) -> (u32, u32) {
        let copy = LedgerCopy::empty(&LedgerName::of_group("db"))
            .followed_by(self.scene.ledger.clone(), self.scene.now.uptime);
        let name = copy.ledger.name.clone();
        self.index.update_ledger(&name, Some(copy));
        let status = budget_status::status(
            &self.index,
            &self.index.budgets["zones"],
            GRACE,
            &self.scene.now,
        );
        self.index.update_ledger(&name, None);
        (status.unavailable_pods, status.disruptions_allowed)
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn one_zone_may_lose_up_to_its_budget_while_the_others_are_whole() {
    let mut zones = Zones::new(Some(&json!({"maxUnavailable": 2})));
    assert_eq!(
        (zones.status(), zones.evict("a-0")),
        ((0, 2), Ok(Grant::Reserved))
    );
    assert_has(
        &zones.refusal("b-1"),
        &[
            "429",
            "1 pod reserved for an eviction or a rollout (a-0) in a",
        ],
    );
    assert_eq!(
        (zones.status(), zones.evict("a-1"), zones.evict("a-1")),
        ((1, 1), Ok(Grant::Reserved), Ok(Grant::Reserved))
    );
    zones.remove("a-0");
    assert_has(
        &zones.refusal("a-2"),
        &["1 pod reserved for an eviction or a rollout (a-1), 1 pod unknown in a"],
    );
    assert_eq!(zones.status(), (2, 0));
}

#[test]
fn a_budget_is_called_spent_only_in_the_zone_that_has_spent_it() {
    let mut zones = Zones::new(Some(&json!({"maxUnavailable": 2})));
    zones.change("a-0", |pod| pod.ready = false);
    assert_eq!(
        zones.refusal("b-0"),
        "429 the budget zones lets only one zone have pods down: 1 pod not ready in a. Retry when \
         that pod has recovered."
    );
    assert_eq!(zones.evict("b-0").unwrap_err().eviction_label(), "denied");
    zones.change("a-1", |pod| pod.ready = false);
    assert_eq!(
        zones.refusal("a-2"),
        "429 the budget zones is spent: 2 pods not ready in a. Retry when those pods have recovered."
    );
}

#[test]
fn a_pod_that_is_down_already_goes_whatever_else_is_down() {
    let mut zones = Zones::new(Some(&json!({})));
    for name in ["a-0", "a-1", "b-0"] {
        zones.change(name, |pod| pod.ready = false);
    }
    zones.change("a-1", |pod| pod.running = false);
    assert_eq!(
        (zones.evict("a-0"), zones.evict("a-1")),
        (Ok(Grant::Reserved), Ok(Grant::NotRunning))
    );
    assert_has(&zones.refusal("c-0"), &["2 pods not ready in a"]);
}

#[test]
fn a_missing_pod_blocks_only_its_own_partition_and_an_empty_zone_blocks_nothing() {
    let mut zones = Zones::new(Some(&by_partition(json!({}))));
    zones.put_set(fixtures::set("c", 0));
    for name in ["c-0", "c-1", "c-2"] {
        zones.remove(name);
    }
    zones.remove("b-1");
    assert_has(&zones.refusal("a-1"), &["1 pod unknown in partition 1"]);
    assert_eq!(
        (zones.status().1, zones.evict("a-0"), zones.evict("b-2")),
        (2, Ok(Grant::Reserved), Ok(Grant::Reserved))
    );
    assert_has(
        &zones.refusal("b-0"),
        &["1 pod reserved for an eviction or a rollout (a-0) in partition 0"],
    );
    zones.put_set(fixtures::set("c", 1));
    assert_has(
        &zones.refusal("a-2"),
        &["1 pod reserved for an eviction or a rollout (b-2), 1 pod unknown in partition 2"],
    );
}

#[test]
fn a_pod_counts_as_ready_only_after_the_cross_zone_delay() {
    let mut zones = Zones::new(Some(&by_partition(json!({"crossZoneEvictionDelay": "1m"}))));
    let since = Some(zones.scene.now.wall);
    zones.change("b-0", |pod| pod.ready_since = since);
    zones.change("c-0", |pod| pod.ready_since = since);
    zones.scene.wait(60 * SECOND);
    assert_has(
        &zones.refusal("a-0"),
        &["2 pods not ready for long enough in partition 0"],
    );
    zones.scene.wait(SECOND);
    assert_eq!(zones.evict("a-0"), Ok(Grant::Reserved));
}

#[test]
fn what_a_person_must_fix_is_refused_by_name_and_is_no_429() {
    let refusal = |spec: Value, change: fn(&mut Zones)| {
        let mut zones = Zones::new(Some(&spec));
        change(&mut zones);
        zones.refusal("a-0")
    };
    assert_has(
        &refusal(json!({"maxUnavailable": 0}), |_| ()),
        &["403", "max unavailable = 0"],
    );
    assert_has(
        &refusal(json!({"maxUnavailable": -1}), |_| ()),
        &["400", "zones", "invalid value"],
    );
    assert_has(
        &refusal(json!({"podNamePartitionRegex": "x(.*)"}), |_| ()),
        &["400", "no partition"],
    );
    let second: fn(&mut Zones) = |zones| {
        zones
            .index
            .update_budgets(Update::Apply(fixtures::budget("other", &json!({}))));
    };
    assert_has(&refusal(json!({}), second), &["400", "other, zones"]);
    let alone: fn(&mut Zones) = |zones| {
        zones.index.update_sets(
            Kind::StatefulSet,
            Update::Replace(vec![fixtures::set("a", 3)]),
        );
    };
    assert_has(
        &refusal(json!({}), alone),
        &["400", "minimum number of StatefulSets not found"],
    );
    assert_has(
        &refusal(json!({}), |zones| {
            zones.change("a-0", |pod| (pod.owner, pod.stateful) = (None, false));
        }),
        &["500"],
    );
    assert_eq!(
        Zones::new(Some(&json!({"selector": {"matchLabels": {"x": "y"}}}))).evict("a-0"),
        Ok(Grant::NoBudget)
    );
}

fn shrinking(zone: &str) -> Refusal {
    Refusal::ZoneBusy {
        zone: zone.into(),
        reserved: None,
    }
}

#[test]
fn an_eviction_and_a_scale_down_in_different_zones_exclude_each_other() {
    for spec in [json!({}), by_partition(json!({}))] {
        let mut zones = Zones::new(Some(&spec));
        zones.scene.is_admitted(2);
        assert_eq!(
            (zones.evict("b-0"), zones.evict("a-2")),
            (Err(shrinking("a")), Err(Refusal::Departing))
        );
        let mut zones = Zones::new(Some(&spec));
        zones.evict("b-0").unwrap();
        assert_eq!(
            zones.scene.ask(2, Purpose::Block),
            Err(Refusal::GroupReserved {
                set: "b".into(),
                pod: "b-0".into()
            })
        );
    }
}

#[test]
fn a_reservation_ends_only_when_the_replacement_is_ready_or_no_longer_wanted() {
    let mut zones = Zones::new(Some(&json!({})));
    zones.evict("a-2").unwrap();
    zones.scene.wait(10 * GRACE);
    let set = fixtures::set("a", 3);
    let now = &zones.scene.now;
    let fate = |set: &Workload, pod: Option<Pod>| {
        reservations::fate(
            zones
                .scene
                .record()
                .disruptions
                .get(Cause::Eviction, 2)
                .unwrap(),
            Some(set),
            pod.as_ref(),
            GRACE,
            now,
        )
    };
    let replacement = Pod {
        uid: "new".into(),
        ..fixtures::pod(&set, 2)
    };
    assert_eq!(fate(&set, None), Fate::Keep(None));
    assert_eq!(
        fate(
            &set,
            Some(Pod {
                ready: false,
                ..replacement.clone()
            })
        ),
        Fate::Keep(None)
    );
    assert_eq!(
        (
            fate(&set, Some(replacement)),
            fate(&set.clone().scaled(2), None)
        ),
        (Fate::End, Fate::End)
    );
}

#[test]
fn drains_that_keep_being_refused_elsewhere_cannot_starve_another_zone_however_they_are_staggered()
{
    let mut zones = Zones::new(Some(&json!({"maxUnavailable": 3})));
    let turn = (0..100).find(|second| {
        // Nothing ever happens to these pods, as when an ordinary PodDisruptionBudget refuses.
        for (name, from) in [("a-0", 0), ("a-1", 17), ("a-2", 33)] {
            if *second >= from && (second - from) % 5 == 0 {
                let _ = zones.evict(name);
            }
        }
        zones.advance();
        zones.scene.wait(SECOND);
        second % 5 == 4 && zones.evict("b-0").is_ok()
    });
    assert!(
        turn.is_some_and(|second| (40..=65).contains(&second)),
        "{turn:?}"
    );
}

proptest! {
    /// The cache never shows an eviction here, so only the reservations stand between it and the next.
    #[test]
    fn no_order_of_evictions_takes_a_ready_pod_beyond_the_budget(
        partitioned: bool,
        limit in 1..3u32,
        unready in prop::collection::btree_set(0..9usize, 0..3),
        order in prop::collection::vec(0..9usize, 1..12),
    ) {
        let name = |pod: usize| format!("{}-{}", ["a", "b", "c"][pod / 3], pod % 3);
        let spec = json!({"maxUnavailable": limit});
        let mut zones = Zones::new(Some(&if partitioned { by_partition(spec) } else { spec }));
        for pod in &unready {
            zones.change(&name(*pod), |pod| pod.ready = false);
        }
        let mut down = unready.clone();
        for pod in order {
            let others = |same: fn(usize, usize) -> bool| down.iter().filter(|other| **other != pod && same(**other, pod)).count();
            let fits = if partitioned {
                others(|a, b| a % 3 == b % 3) < limit as usize
            } else {
                others(|a, b| a / 3 != b / 3) == 0 && others(|a, b| a / 3 == b / 3) < limit as usize
            };
            let allowed = zones.evict(&name(pod)).is_ok();
            prop_assert_eq!(allowed, fits || unready.contains(&pod));
            down.extend(allowed.then_some(pod));
        }
    }
}

#[test]
fn a_pod_that_is_no_longer_wanted_does_not_make_up_for_a_missing_one() {
    let mut zones = Zones::new(Some(&json!({})));
    zones.remove("a-1");
    zones.put_set(fixtures::set("a", 2));
    assert_eq!(zones.evict("b-0"), Err(shrinking("a")));
    assert_eq!(
        zones
            .index
            .counts(&fixtures::set("a", 2))
            .unavailable(&fixtures::set("a", 2)),
        1
    );
    zones.remove("a-2");
    zones
        .index
        .update_pods(Update::Apply(fixtures::pod(&fixtures::set("a", 2), 1)));
    assert_eq!(zones.evict("b-0"), Ok(Grant::Reserved));
}

#[test]
fn a_kruise_zone_whose_pods_show_that_its_start_is_ignored_is_whole() {
    for spec in [json!({}), by_partition(json!({}))] {
        let (mut zones, mut c) = (Zones::new(Some(&spec)), fixtures::set("c", 3));
        zones
            .index
            .update_sets(Kind::StatefulSet, Update::Delete(c.clone()));
        zones.index.update_pods(Update::Replace(Vec::<Pod>::new()));
        (c.key.kind, c.shape.start) = (Kind::AdvancedStatefulSet, 5);
        zones
            .index
            .update_sets(Kind::AdvancedStatefulSet, Update::Apply(c));
        for pod in ["a", "b", "c"]
            .into_iter()
            .flat_map(|name| fixtures::pods(&fixtures::set(name, 3)).into_values())
        {
            zones.index.update_pods(Update::Apply(Pod::clone(&pod)));
        }
        assert_eq!(zones.evict("a-0"), Ok(Grant::Reserved));
    }
}

fn few_labels() -> impl Strategy<Value = std::collections::BTreeMap<String, String>> {
    prop::collection::btree_map("[abc]", "[xy]?", 0..3)
}

proptest! {
    #[test]
    fn a_pods_budgets_are_those_that_a_search_of_all_would_find(
        changes in prop::collection::vec(("[pqrs]", few_labels(), any::<bool>()), 0..12),
        labels in few_labels(),
    ) {
        let (mut index, pod) = (Index::default(), Pod { labels: labels.into_iter().collect(), ..Pod::default() });
        for (generation, (name, selector, stays)) in (1..).zip(changes) {
            let mut budget = fixtures::budget(&name, &json!({}));
            (budget.selector, budget.generation) = (selector.into_iter().collect(), generation);
            index.update_budgets(if stays { Update::Apply(budget) } else { Update::Delete(budget) });
            let searched = index.budgets.iter().filter(|(_, coverage)| pod.labels.contains_all(&coverage.budget.selector));
            let found: Vec<_> = index.budgets_of(&pod.labels).into_iter().map(|coverage| &coverage.budget.name).collect();
            prop_assert_eq!(found, searched.map(|(name, _)| name).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_relist_shares_the_pods_that_have_not_changed_and_no_others() {
    let Zones { index, .. } = Zones::new(None);
    let held = &index.pods["a-0"];
    assert!(std::sync::Arc::ptr_eq(held, &index.share(Pod::clone(held))));
    assert!(
        !index
            .share(Pod {
                ready: false,
                ..Pod::clone(held)
            })
            .ready
    );
}

#[test]
fn refused_drains_in_several_partitions_of_a_zone_lapse_together() {
    let mut zones = Zones::new(Some(&by_partition(json!({}))));
    let turn = (0..200).find(|second| {
        for (name, from) in [("a-0", 0), ("a-1", 30)] {
            if *second >= from && second % 5 == 0 {
                let _ = zones.evict(name);
            }
        }
        zones.advance();
        zones.scene.wait(SECOND);
        zones
            .view()
            .busy_zones(&fixtures::set("b", 3), None)
            .is_empty()
    });
    assert!(
        turn.is_some_and(|second| (40..=65).contains(&second)),
        "{turn:?}"
    );
}

#[test]
fn a_zone_that_is_too_large_to_partition_counts_as_unknown_for_rollouts_too() {
    let mut zones = Zones::new(Some(&by_partition(json!({}))));
    zones.put_set(fixtures::set("c", 20_001));
    let member = Member {
        set: &zones.scene.set,
        ordinal: 0,
        pod: &zones.index.pods["a-0"],
    };
    for proposal in [Proposal::Eviction(member), Proposal::Rollout(member)] {
        let refusal = gate::check(zones.view(), proposal).unwrap_err();
        assert_has(&refusal.to_string(), &["1 pod unknown in partition 0"]);
    }
}

#[test]
fn a_ready_pod_that_is_owed_its_undo_is_not_evicted_even_without_a_budget() {
    for budget in [Some(json!({})), None] {
        let mut zones = Zones::new(budget.as_ref());
        zones.scene.is_admitted(2);
        zones.scene.answer(|_| status(500));
        assert_has(
            &zones.refusal("a-2"),
            &["429", "still prepared", "stepdown.dev/undo=false"],
        );
        zones.change("a-2", |pod| pod.ready = false);
        assert!(zones.evict("a-2").is_ok());
    }
}
