mod drain_plans;

use std::time::Duration;

use serde_json::json;

use super::{
    Choice, nothing_found,
    render::render,
    report::{Report, State},
    survey::{self, Survey},
};
use crate::{
    commands::output::Palette,
    model::{
        Timestamp,
        following::LEADER,
        index::Index,
        ledger::{Basis, Deferral, Ledger, LedgerCopy, LedgerName, Now, Phase},
        plan::PREPARE_STEP,
        pod::Pod,
        scope::Scope,
        settings::{GROUP, LAST_DOWNSCALE, MIN_TIME, PAUSED},
        update::Update,
        workload::{Kind, Workload},
    },
    policy::{
        gate::{Tracked, View},
        opt_in::Rules,
    },
    testing::fixtures::{budget, pod, set},
};

fn index(sets: &[&Workload]) -> Index {
    let mut index = Index::default();
    for set in sets {
        index.update_sets(Kind::StatefulSet, Update::Apply((*set).clone()));
        for ordinal in set.wanted().iter().take(100) {
            index.update_pods(Update::Apply(pod(set, ordinal)));
        }
    }
    index
}

/// 75 seconds after the epoch.
fn report(index: &Index, ledger: &Ledger) -> Report {
    let now = &Now {
        wall: Timestamp::from_second(75).unwrap(),
        ..Now::default()
    };
    let view = View {
        index,
        ledger,
        now,
        grace: Duration::from_secs(40),
    };
    let survey = Survey {
        view,
        tracked: &Tracked::new(),
        rollouts: true,
        rules: Rules::default(),
        evictions: true,
        sees_drain_plans: true,
    };
    let groups = survey::groups(index)
        .iter()
        .map(|(name, sets)| survey.group("ns", name, sets))
        .collect();
    Report {
        groups,
        notes: Vec::new(),
    }
}

fn text(index: &Index, ledger: &Ledger) -> String {
    render(&report(index, ledger), Palette::default())
}

fn shrunk(set: Workload) -> Workload {
    set.labelled(MIN_TIME, "1h")
        .annotated(LAST_DOWNSCALE, "1970-01-01T00:00:00Z")
}

fn draining() -> (Index, Ledger) {
    let (a, now) = (shrunk(set("db-a", 4)).labelled("zone", "a"), Now::default());
    let mut index = index(&[&a, &set("db-b", 2).labelled("zone", "b")]);
    index.update_budgets(Update::Apply(budget("db", &json!({"maxUnavailable": 1}))));
    let mut ledger = Ledger::default();
    ledger.update(&a.key, |record| {
        record.plan = crate::testing::fixtures::plan(&a);
        record.deferred = Some(Deferral {
            basis: Basis::Target,
            from: 4,
            to: 2,
            unconfirmed: None,
            earlier: None,
        });
        record
            .scale_down_of(&a.key, 1, Phase::Undoing, &now)
            .owed
            .insert(PREPARE_STEP.into());
        let prepared = record.scale_down_of(&a.key, 2, Phase::Draining, &now);
        prepared.done.insert(PREPARE_STEP.into());
        prepared.incarnation = Some(pod(&a, 2).incarnation());
        record.scale_down_of(&a.key, 3, Phase::Draining, &now);
    });
    let copy = LedgerCopy::empty(&LedgerName::of(&a)).followed_by(ledger, now.uptime);
    let ledger = Ledger::clone(&copy.ledger);
    index.update_ledger(&ledger.name, Some(copy));
    (index, ledger)
}

#[test]
fn a_scale_down_shows_its_pods_its_age_and_its_debts() {
    let (index, ledger) = draining();
    let wanted = "\
db in ns: busy
  db-a (zone a)  ##pd  2 ready, 1 draining, 1 prepared
  db-b (zone b)  ##    2 ready
  scale-down  db-a to 2, deferred, open for 1m15s
              [==========----------] 1 of 2 prepared
  undo        still owed to db-a-1
  wait        db-a has shrunk, so no other zone may (58m45s left)
  budget      db allows 1 eviction
";
    assert_eq!(text(&index, &ledger), wanted);
}

#[test]
fn the_json_of_a_status_stays_as_it_is() {
    let (index, ledger) = draining();
    let pods = |ready, draining, prepared| {
        json!({
            "ready": ready, "outdated": 0, "unready": 0, "draining": draining, "prepared": prepared, "leaving": 0,
            "missing": 0,
        })
    };
    let wanted = json!({"notes": [], "groups": [{
        "namespace": "ns",
        "name": "db",
        "state": "busy",
        "sets": [
            {"name": "db-a", "zone": "a", "replicas": 4, "pods": pods(2, 1, 1)},
            {"name": "db-b", "zone": "b", "replicas": 2, "pods": pods(2, 0, 0)},
        ],
        "scaleDowns": [{"set": "db-a", "deferredTo": 2, "ageSeconds": 75, "pods": 2, "prepared": 1, "onlyRemoved": false}],
        "steps": [],
        "queue": [],
        "undoDebts": ["db-a-1"],
        "rollout": null,
        "waits": [{"set": "db-a", "kind": "spacing", "reason": "has shrunk, so no other zone may", "secondsLeft": 3525}],
        "budgets": [{"name": "db", "disruptionsAllowed": 1, "problem": null}],
    }]});
    assert_eq!(json!(report(&index, &ledger)), wanted);
}

#[test]
fn a_rollout_shows_its_progress_and_what_holds_it() {
    let (a, mut b) = (set("db-a", 3), set("db-b", 2).annotated(PAUSED, "true"));
    let mut index = index(&[&a, &b]);
    b.status.update_revision = "r2".into();
    index.update_sets(Kind::StatefulSet, Update::Apply(b));
    index.update_pods(Update::Delete(pod(&a, 1)));
    index.update_pods(Update::Apply(Pod {
        ready: false,
        ..pod(&a, 2)
    }));
    let wanted = "\
db in ns: busy
  db-a  #.!  1 ready, 1 unready, 1 missing
  db-b  oo   2 outdated
  rollout     [====----------------] 1 of 5 updated
  wait        db-a holds the rollout: it is waiting for 1 pod to be created, and
              for 1 pod to become available
";
    assert_eq!(text(&index, &Ledger::default()), wanted);
}

#[test]
fn a_healthy_step_of_a_rollout_raises_no_alarm() {
    let mut rolling = set("db-a", 1);
    rolling.status.update_revision = rolling.status.current_revision.clone();
    rolling.status.current_revision = "r0".into();
    let mut index = index(&[&rolling]);
    index.update_pods(Update::Apply(Pod {
        ready: false,
        ..pod(&rolling, 0)
    }));
    assert_eq!(
        report(&index, &Ledger::default()).groups[0].waits[0].reason,
        "is being rolled: it is waiting for 1 pod to become available"
    );
}

#[test]
fn with_nothing_to_show_it_says_what_was_looked_for_and_where() {
    let namespace = Scope::Namespace("ns".into());
    assert_eq!(
        nothing_found(None, &namespace),
        "stepdown looks after no StatefulSet in the namespace ns. Choose another namespace with \
         -n, or all of them with -A"
    );
    assert_eq!(
        nothing_found(None, &Scope::Cluster),
        "stepdown looks after no StatefulSet in any namespace. A set opts in with the label \
         rollout-group or grafana.com/prepare-downscale"
    );
    assert_eq!(
        nothing_found(Some(&Choice::Group("db".into())), &namespace),
        "there is no rollout group named db in the namespace ns"
    );
}

#[test]
fn a_huge_set_is_drawn_in_proportion_and_escapes_are_dropped() {
    let huge = set("db", 2_000_000_000)
        .labelled(GROUP, "d\u{1b}[2Jb")
        .labelled("zone", "\u{1b}]0;title\u{7}a");
    let wanted =
        "db in ns: busy\n  db (zone a)  #...................  100 ready, 1999999900 missing\n";
    assert_eq!(text(&index(&[&huge]), &Ledger::default()), wanted);
}

#[test]
fn spacing_leaves_a_group_settled_unless_a_follower_waits_for_it() {
    let state = |other: Workload| {
        let report = report(
            &index(&[&shrunk(set("db-a", 1)), &other]),
            &Ledger::default(),
        );
        (report.groups[0].state, report.groups[0].waits.len())
    };
    assert_eq!(state(set("db-b", 2)), (State::Settled, 1));
    assert_eq!(
        state(
            set("db-b", 2)
                .labelled(MIN_TIME, "1h")
                .annotated(LEADER, "db-a")
        ),
        (State::Busy, 2)
    );
    assert_eq!(
        state(Workload {
            generation: 2,
            ..set("db-b", 2)
        }),
        (State::Busy, 1)
    );
}
