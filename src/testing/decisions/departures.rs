//! A departure has an outcome, and its effects outlive the pod.

use Method::Delete;

use super::*;
use crate::{
    model::{
        following::{DELAY, DELAY_URL, MIRROR_KIND, MIRROR_NAME},
        settings::{ACCEPT_EXITS, CHECK_EXIT, PATH, UNDO},
    },
    policy::{delay, driver::calls::OwedStep, housekeeping},
};

/// Scales the set from 5 to 4, and has pod 4 end with this code.
fn departed(set: Workload, exit_code: Option<i32>) -> Scene {
    let mut scene = Scene::of(set);
    scene.admit(4);
    scene.scale(4);
    scene.stamp();
    scene.end_pod(4, exit_code);
    scene.step();
    scene
}

fn bring_back(scene: &mut Scene, ready: bool) {
    scene.scale(5);
    scene.pods.insert(
        4,
        Arc::new(Pod {
            uid: "new".into(),
            ready,
            ..fixtures::pod(&scene.set, 4)
        }),
    );
}

#[test]
fn only_an_exit_that_was_seen_to_be_unclean_holds_further_scale_downs() {
    let db = || fixtures::set("db", 5);
    for (set, exit_code, is_held, is_unknown) in [
        (db(), Some(0), false, false),
        (db(), Some(143), false, false),
        (db(), Some(137), true, false),
        (db(), Some(1), true, false),
        (db(), None, false, true),
        (db().annotated(CHECK_EXIT, "false"), Some(137), false, false),
    ] {
        let mut scene = departed(set, exit_code);
        let has_event = scene
            .events
            .contains(&DisruptionEvent::ExitUnknown(vec![4]));
        let refusal = scene.ask(3, Purpose::Block).err();
        assert_eq!(
            (matches!(refusal, Some(Refusal::UncleanExit(_))), has_event),
            (is_held, is_unknown),
            "{exit_code:?}"
        );
    }
}

#[test]
fn an_unclean_exit_counts_although_the_pod_went_before_the_commit_was_recorded() {
    let mut scene = Scene::of(fixtures::set("db", 5));
    scene.admit(4);
    scene.scale(4);
    scene.end_pod(4, Some(137));
    scene.step();
    assert_eq!(scene.phases(), [(4, Phase::Failed)]);
}

#[test]
fn a_returned_ordinal_that_cannot_be_undone_is_reported() {
    let mut scene = departed(fixtures::set("db", 5), Some(0));
    bring_back(&mut scene, true);
    scene.answer(|_| status(405));
    let is_reported = |event| matches!(event, &DisruptionEvent::CannotUndo(4, _));
    assert!(scene.events.iter().any(is_reported));
}

#[test]
fn an_unclean_exit_is_accepted_only_by_a_time_that_is_not_before_it() {
    let mut scene = departed(fixtures::set("db", 5), Some(137));
    let at = scene.now.wall;
    scene.annotate(ACCEPT_EXITS, &(at - SECOND).to_string());
    let message = scene.ask(3, Purpose::Block).unwrap_err().to_string();
    assert!(
        message.contains(&format!(
            "`kubectl annotate -n ns sts/db --overwrite {ACCEPT_EXITS}={at}`"
        )),
        "{message}"
    );
    scene.annotate(ACCEPT_EXITS, &at.to_string());
    scene.step();
    assert!(scene.phases().is_empty() && scene.record().departed.contains(4));
}

#[test]
fn an_ordinal_that_returns_is_undone_once_it_is_ready_however_it_left() {
    for exit_code in [Some(0), Some(137), None] {
        let mut scene = departed(fixtures::set("db", 5), exit_code);
        bring_back(&mut scene, false);
        assert!(matches!(scene.step(), Action::Wait(_)));
        scene.change_pod(4, |pod| pod.ready = true);
        assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
        scene.step();
        assert!(scene.record().is_idle() && scene.record().departed.is_empty());
    }
}

#[test]
fn an_endpoint_without_an_undo_gets_no_delete_and_only_a_cancel_is_an_alarm() {
    let set = fixtures::set("db", 5).annotated(UNDO, "false");
    let is_alarmed = |scene: &Scene| {
        scene
            .events
            .iter()
            .any(|event| matches!(event, DisruptionEvent::CannotUndo(..)))
    };
    let mut returned = departed(set.clone(), Some(0));
    bring_back(&mut returned, true);
    assert_eq!(
        (returned.step(), is_alarmed(&returned)),
        (Action::Wait(None), false)
    );

    let mut cancelled = Scene::of(set);
    cancelled.is_admitted(4);
    cancelled.answer(|_| status(500));
    assert!(matches!(cancelled.step(), Action::Wait(_)) && is_alarmed(&cancelled));
}

#[test]
fn a_post_that_no_handler_saw_is_owed_no_undo() {
    for code in [401, 404, 405, 501] {
        let mut scene = Scene::new();
        scene.is_admitted(4);
        scene.answer(|_| status(code));
        assert_eq!(
            scene.failure().contains(PATH),
            code != 401,
            "{}",
            scene.failure()
        );
        assert!(matches!(scene.step(), Action::Wait(_)) && scene.phases().is_empty());
    }
}

#[test]
fn the_highest_of_two_unready_pods_is_deleted_only_where_the_controller_never_would() {
    for (ordered, unready, deleted) in [
        (true, &[3, 4][..], Some("db-4")),
        (false, &[3, 4], None),
        (true, &[4], None),
        (true, &[2, 3], None),
        (true, &[0, 3, 4], None),
    ] {
        let mut scene = Scene::of(Workload {
            ordered,
            ..fixtures::set("db", 5)
        });
        scene.admit(2);
        scene.scale(2);
        scene.stamp();
        for ordinal in unready {
            scene.change_pod(*ordinal, |pod| pod.ready = false);
        }
        let action = scene.step();
        let pod = if let Action::Delete(pod) = &action {
            Some(pod.name.as_str())
        } else {
            None
        };
        assert_eq!(pod, deleted, "{ordered} {unready:?}");
    }
}

/// A mirror with a delay of an hour, whose ordinals from `target` up are queued.
pub fn queued(target: u32) -> Scene {
    let set = fixtures::set("db", 5)
        .annotated(MIRROR_NAME, "all")
        .annotated(MIRROR_KIND, "ReplicaTemplate");
    let mut scene = Scene::of(
        set.annotated(DELAY, "1h")
            .annotated(DELAY_URL, "http://pod/delay"),
    );
    scene.wait(Duration::from_hours(2));
    let config = prepare_config(&scene.set, &Catalog::default())
        .unwrap()
        .unwrap();
    let departure = scene.departure(target);
    delay::enqueue(
        &mut scene.ledger,
        &scene.set,
        &config,
        &departure,
        &scene.now,
    )
    .unwrap();
    scene.written();
    scene
}

pub fn told_at(second: i64) -> Reply {
    Reply::Answered {
        status: 200,
        retry_after: None,
        body: format!(r#"{{"timestamp": {second}}}"#),
    }
}

#[test]
fn a_failed_drain_keeps_the_notice_and_a_withdrawal_undoes_the_steps_in_reverse() {
    let mut scene = queued(4);
    let mut calls = Vec::new();
    let mut answer = |scene: &mut Scene, reply: Reply| {
        let owed_steps = scene.open_window();
        scene.record_replies(&owed_steps, |_| reply.clone());
        calls.extend(owed_steps.iter().map(|owed_step: &OwedStep| {
            let method = owed_step.action().call.as_ref().unwrap().method;
            format!("{method:?} {}", owed_step.step.name)
        }));
    };
    answer(&mut scene, told_at(1));
    assert!(!scene.holds_zone());
    scene.is_admitted(4);
    answer(&mut scene, status(409));
    answer(&mut scene, status(204));
    answer(&mut scene, told_at(1));
    scene.is_admitted(4);
    answer(&mut scene, status(409));
    scene.ledger.update(&scene.set.key, |record| {
        delay::withdraw_all(record, &scene.now);
    });
    answer(&mut scene, status(204));
    answer(&mut scene, status(204));
    assert_eq!(
        calls,
        [
            "Post delay",
            "Post prepare",
            "Delete prepare",
            "Post delay",
            "Post prepare",
            "Delete prepare",
            "Delete delay"
        ]
    );
}

#[test]
fn history_is_pruned_by_time_alone_and_an_empty_ledger_is_then_closed() {
    let mut scene = departed(fixtures::set("db", 5), Some(0));
    scene.ledger.name = crate::model::ledger::LedgerName::of(&scene.set);
    let prune_after = |scene: &mut Scene, hours| {
        scene.ledger.sequence = scene.now.write;
        scene.written();
        scene.wait(Duration::from_hours(hours));
        housekeeping::prune(&scene.index(), &mut scene.ledger, &scene.now);
        (scene.ledger.record(&scene.set.key), scene.ledger.closed)
    };
    assert!(prune_after(&mut scene, 6 * 24).0.last_downscale.is_some());
    let (record, _) = prune_after(&mut scene, 24);
    assert!(
        record.last_downscale.is_none() && record.departed.contains(4),
        "the ordinal may still return"
    );
    scene.deleted = true;
    assert!(!prune_after(&mut scene, 1).1 && scene.ledger.sets.is_empty());
    assert!(prune_after(&mut scene, 1).1);
}
