//! Followers, and delayed downscales.

use proptest::prelude::*;

use super::{
    departures::{queued, told_at},
    *,
};
use crate::{
    model::{
        Timestamp,
        following::{FORCE, LEADER, ONLY_WHEN_READY},
        names::InZone,
        settings::{Invalid, LAST_DOWNSCALE, MIN_TIME, PREPARE},
    },
    policy::{
        delay,
        driver::meaning::told_since,
        leaders::followed,
        scaling::{Move, Turn, follow, turn},
    },
};

const HOUR: Duration = Duration::from_hours(1);

fn decide(zones: &mut Zones, a: &Workload, b: &Workload) -> Result<Move, Invalid> {
    zones.put_set(a.clone());
    let (next, noticed) = follow(zones.view(), b, a, &Tracked::new())?;
    zones
        .scene
        .ledger
        .update(&b.key, |record| record.noticed = noticed);
    Ok(next)
}

#[test]
fn a_follower_grows_at_once_or_when_its_leader_is_ready_and_force_overrides_everything() {
    let grown = fixtures::set("a", 3).scaled(5);
    let b = fixtures::set("b", 3);
    let shrunk = fixtures::set("a", 1).annotated(LAST_DOWNSCALE, "1970-01-01T00:00:00Z");
    for (a, b, expected) in [
        (&grown, b.clone(), Ok(Move::Set(5))),
        (
            &grown,
            b.clone().annotated(ONLY_WHEN_READY, "true"),
            Ok(Move::Stay),
        ),
        (
            &fixtures::set("a", 5),
            b.clone().annotated(ONLY_WHEN_READY, "true"),
            Ok(Move::Set(5)),
        ),
        (&fixtures::set("a", 1), b.clone(), Ok(Move::Shrink(1))),
        (&shrunk, b.clone(), Err(Invalid::MissingLabel(MIN_TIME))),
        (
            &shrunk,
            b.clone().labelled(MIN_TIME, "1h"),
            Ok(Move::Wait(HOUR)),
        ),
        (
            &shrunk,
            b.clone().labelled(MIN_TIME, "1h").annotated(FORCE, "2"),
            Ok(Move::Set(2)),
        ),
    ] {
        assert_eq!(decide(&mut Zones::new(None), a, &b), expected);
    }
}

#[test]
fn the_wait_holds_after_each_shrink_of_a_leader_that_leaves_no_stamp() {
    let mut zones = Zones::new(None);
    let b = fixtures::set("b", 3).labelled(MIN_TIME, "1h");
    let a = |replicas| fixtures::set("a", replicas).labelled(PREPARE, "false");
    assert_eq!(decide(&mut zones, &a(2), &b), Ok(Move::Wait(HOUR)));
    zones.scene.wait(HOUR);
    assert_eq!(decide(&mut zones, &a(2), &b), Ok(Move::Shrink(2)));
    assert_eq!(decide(&mut zones, &a(1), &b), Ok(Move::Wait(HOUR)));
    zones.scene.wait(HOUR);
    assert_eq!(
        (decide(&mut zones, &a(3), &b), zones.scene.ledger.sets.len()),
        (Ok(Move::Stay), 0)
    );
    assert_eq!(decide(&mut zones, &a(1), &b), Ok(Move::Wait(HOUR)));
}

#[test]
fn a_leader_that_is_absent_or_in_a_cycle_names_the_key() {
    let mut zones = Zones::new(None);
    zones.put_set(fixtures::set("a", 3).annotated(LEADER, "c"));
    zones.put_set(fixtures::set("c", 3).annotated(LEADER, "b"));
    for name in ["a", "b", "elsewhere"] {
        assert!(
            followed(&zones.index, &fixtures::set("b", 3), name)
                .unwrap_err()
                .to_string()
                .contains(LEADER),
            "{name}"
        );
    }
    assert!(followed(&zones.index, &fixtures::set("a", 3), "c").is_ok());
}

#[test]
fn only_a_2xx_with_a_positive_whole_timestamp_starts_a_delay() {
    let since = |status, body: &str| {
        told_since(
            &Reply::Answered {
                status,
                retry_after: None,
                body: body.into(),
            },
            &Now::default(),
        )
    };
    assert_eq!(
        since(200, r#"{"timestamp": 5, "state": "x"}"#)
            .unwrap()
            .as_second(),
        5
    );
    for body in [
        r#"{"timestamp":0}"#,
        r#"{"timestamp":-5}"#,
        r#"{"timestamp":99999}"#,
        r#"{"timestamp":"5"}"#,
        r#"{"timestamp":1e30}"#,
        "{}",
        "",
    ] {
        assert!(since(200, body).is_err(), "{body}");
    }
    assert!(since(409, r#"{"timestamp":5}"#).is_err());
}

proptest! {
    #[test]
    fn a_delayed_downscale_removes_exactly_the_unbroken_run_of_highest_ordinals_that_are_due(
        due in prop::collection::vec(any::<bool>(), 5),
        target in 0..5u32,
    ) {
        let mut scene = queued(target);
        let now = scene.now.wall.as_second();
        scene.answer(|ordinal| told_at(if due[usize::try_from(ordinal).unwrap()] { now - 3600 } else { now - 3599 }));
        let run = u32::try_from(due.iter().rev().take_while(|due| **due).count()).unwrap();
        let count = delay::due_count(scene.record(), &scene.set, &scene.departure(target));
        prop_assert_eq!(count, Ok((5 - run).max(target)));
    }
}

#[test]
fn only_a_refusal_that_is_another_zones_turn_is_waited_out() {
    let set = || "b".to_owned();
    let hour = HOUR;
    let at = Timestamp::UNIX_EPOCH;
    for (refusal, at_most) in [
        (
            Refusal::GroupBusy {
                set: set(),
                zone: InZone(None),
            },
            None,
        ),
        (
            Refusal::GroupReserved {
                set: set(),
                pod: "b-0".into(),
            },
            None,
        ),
        (
            Refusal::PeerUnhealthy {
                set: set(),
                zone: InZone(None),
                outdated: 0,
                unready: 1,
            },
            None,
        ),
        (
            Refusal::PeerChanging { set: set() },
            Some(Duration::from_secs(1)),
        ),
        (
            Refusal::TooSoon {
                set: set(),
                zone: InZone(None),
                at,
                wait: 2 * hour,
                left: hour,
            },
            Some(hour),
        ),
        (Refusal::LedgerRecovering { left: hour }, Some(hour)),
    ] {
        assert_eq!(turn(&refusal), Some(Turn { at_most }), "{refusal}");
    }
    for refusal in [
        Refusal::NoDownscale,
        Refusal::Failed("500".into()),
        Refusal::LedgerFull,
    ] {
        assert_eq!(turn(&refusal), None, "{refusal}");
    }
}
