//! A scale-down whose request waits for the pods.

use Method::{Delete, Post};
use Phase::{Cleared, Draining, Stopping, Undoing};

use super::*;
use crate::model::settings::{DRAIN_TIMEOUT, PORT, UNREACHABLE};

#[test]
fn a_scale_down_is_stamped_when_it_is_stored_and_ends_when_the_pod_is_gone() {
    let mut scene = Scene::new();
    scene.admit(4);
    assert_eq!(
        (scene.step(), scene.record().last_downscale),
        (Action::Wait(Some(GRACE)), None)
    );
    scene.scale(4);
    assert_eq!(scene.step(), Action::Stamp(scene.now.stamp()));
    assert_eq!(
        (scene.phases(), scene.record().last_downscale),
        (vec![(4, Stopping)], Some(scene.now.stamp()))
    );
    scene.end_pod(4, Some(0));
    scene.set.status.observed_generation = Some(1);
    scene.step();
    assert_eq!(
        scene.phases(),
        [(4, Stopping)],
        "a controller that is behind may still replace the pod"
    );
    scene.set.status.observed_generation = Some(2);
    scene.step();
    assert_eq!(scene.phases(), []);
    assert_eq!(
        scene.events,
        [
            DisruptionEvent::Prepared(vec![4]),
            DisruptionEvent::Committed(vec![4])
        ]
    );
}

#[test]
fn only_a_later_version_of_the_same_set_that_lacks_a_cleared_pod_shows_a_commit() {
    let mut scene = Scene::new();
    scene.admit(4);
    let shows = |set: &Workload| driver::shows_commit(scene.record(), set);
    let smaller = scene.set.clone().scaled(4);

    assert!(shows(&smaller));
    assert!(!shows(&scene.set.clone().scaled(6)));
    assert!(!shows(&Workload {
        uid: "another".into(),
        ..smaller.clone()
    }));
    assert!(!shows(&Workload {
        generation: scene.set.generation,
        ..smaller
    }));
}

#[test]
fn a_written_stamp_waits_for_the_records_next_write_but_is_never_left_owed() {
    let mut scene = Scene::new();
    scene.admit(4);
    scene.scale(4);
    let at = scene.now.stamp();
    assert_eq!(scene.step(), Action::Stamp(at));

    scene.pacing.stamped = Some(at);
    assert!(matches!(scene.step(), Action::Wait(_)));

    // As when another replica's driver has ended the disruption.
    scene.end_pod(4, Some(0));
    scene.set.status.observed_generation = Some(2);
    assert_eq!(scene.step(), Action::Stamp(at));
}

#[test]
fn only_a_2xx_other_than_202_acknowledges() {
    for (code, phase, answered) in [
        (200, Draining, true),
        (204, Draining, true),
        (202, Draining, false),
        (302, Undoing, false),
        (409, Undoing, false),
    ] {
        let mut scene = Scene::new();
        scene.is_admitted(4);
        scene.answer(|_| status(code));
        let disruption = scene.record().disruptions.get(Cause::ScaleDown, 4).unwrap();
        assert_eq!(
            (disruption.phase, !disruption.done.is_empty()),
            (phase, answered),
            "{code}"
        );
    }
}

#[test]
fn one_refusal_undoes_every_pod_that_was_reached_and_quotes_the_reply_as_text() {
    let mut scene = Scene::new();
    scene.is_admitted(2);
    scene.answer(|ordinal| match ordinal {
        2 => status(204),
        3 => Reply::Answered {
            status: 500,
            retry_after: None,
            body: format!("disk\x1b[31m\nfull{}", "!".repeat(4000)),
        },
        _ => Reply::Unreachable("connection refused".into()),
    });
    let reason = scene.failure();
    assert!(
        reason.contains("db-3: POST http://db-3.headless.ns.svc.cluster.local:80/prepare answered 500 \"disk full!"),
        "{reason}"
    );
    assert!(
        reason.contains("db-4: POST")
            && reason.len() < 600
            && !reason.chars().any(char::is_control),
        "{reason}"
    );
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 2), (Delete, 3)]);
}

#[test]
fn a_changed_target_keeps_the_answers_it_needs_and_undoes_only_what_it_drops() {
    let mut scene = Scene::new();
    scene.admit(4);
    assert!(!scene.is_admitted(3));
    assert_eq!(scene.answer(|_| status(204)), [(Post, 3)]);
    assert!(scene.is_admitted(4));
    assert_eq!(scene.phases(), [(3, Undoing), (4, Cleared)]);
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 3)]);
}

#[test]
fn an_admission_that_is_never_stored_is_fenced_before_its_delete_however_often_it_is_repeated() {
    let mut scene = Scene::new();
    scene.admit(4);
    scene.wait(GRACE / 2);
    assert!(scene.is_admitted(4));
    scene.wait(GRACE / 2);
    assert_eq!(scene.step(), Action::Fence);
    assert!(
        scene.holds_zone() && !driver::fenced_by_time(scene.record(), &scene.timing, &scene.now)
    );
    scene.fence();
    assert!(!scene.holds_zone());
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
    assert!(scene.ledger.record(&scene.set.key).last_downscale.is_none());
}

#[test]
fn a_scale_up_that_keeps_a_prepared_pod_undoes_it_once_the_controller_has_seen_it() {
    let mut scene = Scene::new();
    scene.admit(4);
    scene.scale(4);
    scene.step();
    scene.scale(5);
    scene.set.status.observed_generation = Some(2);
    assert!(matches!(scene.step(), Action::Stamp(_)));
    scene.set.status.observed_generation = Some(3);
    scene.fence();
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
}

#[test]
fn a_pod_that_restarts_moves_or_is_replaced_is_asked_again() {
    let changes: [fn(&mut Pod); 3] = [
        |pod| pod.restarts += 1,
        |pod| pod.ip = "::1".parse().ok(),
        |pod| pod.uid.push('2'),
    ];
    for change in changes {
        let mut scene = Scene::new();
        scene.admit(4);
        scene.change_pod(4, change);
        assert!(!scene.is_admitted(4));
        let owed_steps = scene.open_window();
        scene.change_pod(4, |pod| pod.restarts += 1);
        scene.record_replies(&owed_steps, |_| status(204));
        assert!(
            !scene.is_admitted(4),
            "an answer from a pod that changed during the call counted"
        );
    }
}

#[test]
fn a_takeover_waits_the_window_out_and_discards_the_old_callers_replies() {
    let mut scene = Scene::new();
    scene.is_admitted(4);
    let owed_steps = scene.open_window();
    let old_driver = std::mem::take(&mut scene.pacing);
    let window = scene.timing.shortest_window + scene.timing.window_tail;
    assert_eq!(scene.step(), Action::Wait(Some(window)));
    scene.wait(window);
    scene.open_window();
    scene.pacing = old_driver;
    scene.record_replies(&owed_steps, |_| status(204));
    assert!(!scene.is_admitted(4));
}

#[test]
fn a_delete_waits_until_an_unanswered_post_can_no_longer_land() {
    let mut scene = Scene::new();
    scene.is_admitted(4);
    scene.answer(|_| Reply::Unanswered("timed out".into()));
    assert_eq!(scene.step(), Action::Wait(Some(scene.timing.linger)));
    scene.wait(scene.timing.linger);
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
}

#[test]
fn a_failed_delete_is_retried_with_backoff_unless_the_endpoint_has_no_undo() {
    for code in [404, 405, 501] {
        let mut scene = Scene::new();
        scene.is_admitted(4);
        scene.answer(|_| status(500));
        for seconds in [1, 2, 4] {
            scene.answer(|_| status(503));
            assert_eq!(scene.step(), Action::Wait(Some(seconds * SECOND)));
            scene.wait(seconds * SECOND);
        }
        scene.answer(|_| status(code));
        scene.step();
        assert!(
            matches!(scene.events.last(), Some(DisruptionEvent::CannotUndo(4, _)))
                && scene.phases().is_empty()
        );
    }
}

#[test]
fn the_override_skips_a_pod_that_cannot_be_reached_but_not_one_that_refuses_or_hangs() {
    for (reply, skipped) in [
        (Reply::Unreachable("refused".into()), true),
        (Reply::Unanswered("timed out".into()), false),
        (Reply::NotSent("bad certificate".into()), false),
        (status(500), false),
    ] {
        let mut scene = Scene::of(fixtures::set("db", 5).annotated(UNREACHABLE, "skip"));
        scene.is_admitted(4);
        scene.answer(|_| reply.clone());
        assert_eq!(
            scene.ask(4, Purpose::Block) == Ok(Progress::Admitted { skipped: vec![4] }),
            skipped,
            "{reply:?}"
        );
    }
}

#[test]
fn two_billion_replicas_cost_the_pods_that_exist() {
    let mut scene = Scene::new();
    scene.scale(2_147_483_647);
    assert!(scene.is_admitted(5));
    assert_eq!(scene.phases(), [(2_147_483_646, Cleared)]);
}

#[test]
fn more_pods_than_the_ledger_has_room_for_are_refused() {
    let mut scene = Scene::of(fixtures::set("db", 6000));
    assert_eq!(scene.ask(0, Purpose::Block), Err(Refusal::LedgerFull));
    assert!(scene.ledger.sets.is_empty() && scene.ask(1000, Purpose::Block).is_ok());
}

#[test]
fn a_committed_pod_that_does_not_go_is_reported_and_still_holds_its_zone() {
    let mut scene = Scene::new();
    scene.admit(4);
    scene.scale(4);
    scene.step();
    assert!(scene.holds_zone());
    scene.wait(GRACE);
    scene.step();
    assert_eq!(
        (scene.events.last(), scene.holds_zone()),
        (Some(&DisruptionEvent::Stalled(vec![4])), true)
    );
}

#[test]
fn the_debt_outlives_the_set_and_the_pod() {
    let mut scene = Scene::new();
    scene.admit(3);
    scene.deleted = true;
    scene.change_pod(3, |pod| pod.owner = None);
    assert_eq!(
        scene.answer(|_| status(204)),
        [(Delete, 3)],
        "only the orphan stays"
    );
    (scene.deleted, scene.set.uid) = (false, "another".into());
    scene.pods = fixtures::pods(&scene.set);
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
}

#[test]
fn a_debt_at_a_wrong_endpoint_does_not_block_the_repaired_one() {
    let mut scene = Scene::new();
    scene.is_admitted(4);
    scene.answer(|_| status(500));
    scene.annotate(PORT, "81");
    assert_eq!(scene.ask(4, Purpose::Block), Err(Refusal::EndpointChanged));
    scene.answer(|_| status(500));
    scene.admit(4);
    assert!(
        scene
            .events
            .iter()
            .any(|event| matches!(event, DisruptionEvent::CannotUndo(4, _)))
    );
}

#[test]
fn a_drain_follows_retry_after_and_ends_at_the_timeout_however_often_it_is_asked_for() {
    let mut scene = Scene::of(fixtures::set("db", 5).annotated(DRAIN_TIMEOUT, "1m"));
    for _ in 0..4 {
        assert!(!scene.is_admitted(4));
        scene.answer(|_| Reply::Answered {
            status: 202,
            retry_after: Some(15 * SECOND),
            body: String::new(),
        });
        scene.wait(14 * SECOND);
        assert_eq!(scene.step(), Action::Wait(Some(SECOND)));
        scene.wait(SECOND);
    }
    assert_eq!(scene.answer(|_| status(204)), [(Delete, 4)]);
    assert!(scene.failure().contains(DRAIN_TIMEOUT));
}

#[test]
fn a_debt_whose_pod_cannot_be_called_does_not_block_a_new_endpoint_for_long() {
    let mut scene = Scene::new();
    scene.is_admitted(4);
    scene.answer(|_| status(500));
    scene.pods.remove(&4);
    scene.annotate(PORT, "81");
    assert_eq!(scene.ask(4, Purpose::Block), Err(Refusal::EndpointChanged));
    scene.wait(GRACE);
    assert!(scene.is_admitted(4));
}

#[test]
fn a_set_that_is_deleted_just_after_its_admission_counts_as_having_shrunk() {
    for is_admitted in [true, false] {
        let mut scene = Scene::new();
        if is_admitted {
            scene.admit(4);
        } else {
            scene.is_admitted(4);
        }
        scene.deleted = true;
        scene.step();
        assert_eq!(scene.record().last_downscale.is_some(), is_admitted);
    }
}
