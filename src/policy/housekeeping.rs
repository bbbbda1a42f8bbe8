//! What time alone changes in a ledger: old history is pruned, and wrong times are corrected.

use std::time::Duration;

use crate::model::{
    Timestamp,
    index::Index,
    ledger::{Ledger, Now, SetRecord},
    ordinals::Ordinals,
};

/// By then the annotation or the zone tracker has long had the time of a scale-down, and a set that
/// was deleted is not coming back.
const HISTORY_KEPT: Duration = Duration::from_hours(7 * 24);
/// An empty ledger is closed, and then deleted, after this long without a write.
const EMPTY_KEPT: Duration = Duration::from_hours(1);

/// The index must be current, since a set that it lacks is taken for deleted.
pub fn prune(index: &Index, ledger: &mut Ledger, now: &Now) {
    let was_long_empty = ledger.is_empty() && now.is_past(ledger.sequence, EMPTY_KEPT);
    // Left in the ledger, the quiet period would run anew in every process that starts.
    ledger.recovered.take_if(|timer| timer.left(now).is_zero());
    let keys: Vec<_> = ledger.sets.keys().cloned().collect();
    for key in keys {
        ledger.update(&key, |record| {
            correct_future_times(record, now);
            let is_old = |at: Timestamp| now.left_on_wall(at, HISTORY_KEPT).is_zero();
            record
                .last_downscale
                .take_if(|at| is_old(*at) && !record.stamp_owed);
            if !index.sets.contains_key(&key) {
                record.noticed = None;
                record.zones.clear();
                record.gained = Ordinals::default();
                record
                    .disruptions
                    .retain(|disruption| !disruption.exit.is_some_and(|exit| is_old(exit.at)));
                if record.last_downscale.is_none() {
                    record.departed = Ordinals::default();
                    record.removed.retain(|_, member| !is_old(member.at));
                }
            }
        });
    }
    // The root stays for good, to keep older releases out.
    ledger.closed |= ledger.is_empty() && !ledger.name.is_root() && was_long_empty;
}

/// A clock that was wrong must not make anything wait until the time that it wrote.
fn correct_future_times(record: &mut SetRecord, now: &Now) {
    let of_pods = record.disruptions.all_mut().flat_map(|disruption| {
        let exit = disruption.exit.as_mut().map(|exit| &mut exit.at);
        let step = disruption.step.as_mut().map(|step| &mut step.since);
        exit.into_iter().chain(step)
    });
    let times = of_pods
        .chain(record.removed.values_mut().map(|member| &mut member.at))
        .chain(&mut record.last_downscale)
        .chain(record.noticed.as_mut().map(|noticed| &mut noticed.at))
        .chain([&mut record.started_at]);
    for time in times.filter(|time| now.is_far_ahead(**time)) {
        *time = now.stamp();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::ledger::{Cause, Disruption, Phase, RemovedMember, StepState},
        testing::fixtures::set,
    };

    #[test]
    fn a_time_far_ahead_prolongs_no_step_and_vouches_for_no_check() {
        let now = Now::default();
        let next_year = now.wall + Duration::from_hours(365 * 24);
        let mut disruption = Disruption::new(
            &set("db", 3).key,
            2,
            Cause::ScaleDown,
            Phase::Draining,
            now.write,
        );
        disruption.checked_at = Some(next_year);
        disruption.step = Some(StepState {
            name: "wait".into(),
            since: next_year,
            progress: None,
            overdue: false,
        });
        let mut record = SetRecord::default();
        record.disruptions.insert(disruption);
        record.removed.insert(
            3,
            RemovedMember {
                at: next_year,
                returned_as: None,
            },
        );

        correct_future_times(&mut record, &now);

        let disruption = record.disruptions.get(Cause::ScaleDown, 2).unwrap();
        assert_eq!(disruption.step.as_ref().unwrap().since, now.stamp());
        assert_eq!(record.removed[&3].at, now.stamp());
        assert_eq!(
            disruption.checks_hold_for(Duration::from_mins(1), &now),
            Some(Duration::ZERO)
        );
    }
}
