//! Words the message of each Kubernetes Event that [`super::announcer`] records.

use crate::{
    model::{
        ledger::DisruptionEvent,
        names::{counted, first_few},
        ordinals::Ordinal,
        workload::Key,
    },
    policy::driver::exits,
};

/// `name` gives a pod's name with its zone. A list may hold one pod or many, so the words around it
/// must fit both.
pub fn describe(
    namespace: &str,
    key: &Key,
    event: &DisruptionEvent,
    name: impl Fn(Ordinal) -> String,
) -> String {
    let names = |ordinals: &[Ordinal]| first_few(ordinals.iter().copied().map(&name));
    match event {
        DisruptionEvent::Prepared(pods) => format!("Prepared for shutdown: {}", names(pods)),
        DisruptionEvent::StepDone(step, pods) => {
            format!("The step {step} is done for {}", names(pods))
        }
        DisruptionEvent::StepSkipped(ordinal, step) => {
            format!(
                "The step {step} is skipped for {}, as asked",
                name(*ordinal)
            )
        }
        DisruptionEvent::StepLeftOut(ordinal, step) => format!(
            "The step {step} is skipped for {}, which left before it had saved what that step \
             needs",
            name(*ordinal)
        ),
        DisruptionEvent::LeaderGoesLast(ordinal) => {
            format!("{} leads, so it is rolled last", name(*ordinal))
        }
        DisruptionEvent::LeaderUnknown(ordinal, why) => format!(
            "It is unknown whether {} leads, so it is rolled in its turn: {why}",
            name(*ordinal)
        ),
        DisruptionEvent::RestartWaiting(ordinal, why) => {
            format!("{} is not restarted yet because of {why}", name(*ordinal))
        }
        DisruptionEvent::RestartGivenUp(ordinal, why) => {
            format!("The restart of {} is given up: {why}", name(*ordinal))
        }
        DisruptionEvent::HandOverUndone(ordinal) => format!(
            "{} stays after all, and its hand-over has been undone",
            name(*ordinal)
        ),
        DisruptionEvent::Removing(ordinal) => format!(
            "Past the point of no return: {} is being removed from its cluster, and goes even if \
             the scale-down is cancelled",
            name(*ordinal)
        ),
        DisruptionEvent::StillGoing(pods, to) => format!(
            "Past the point of no return already: {}. The set still goes to {}, and no other pod \
             leaves",
            names(pods),
            counted(*to, "replica")
        ),
        DisruptionEvent::Replacing(ordinal) => format!(
            "Past the point of no return already: {}. The set has been scaled up and keeps its \
             count, so that pod is deleted, and its replacement must join as a new member",
            name(*ordinal)
        ),
        DisruptionEvent::StepStuck(text)
        | DisruptionEvent::VolumeLeft(text)
        | DisruptionEvent::ReturnedOnOldVolume(text)
        | DisruptionEvent::Queued(text) => text.clone(),
        DisruptionEvent::Skipped(pods) => {
            format!("Going unprepared, by the override: {}", names(pods))
        }
        DisruptionEvent::Refused(why) => format!("Not allowed because {why}"),
        DisruptionEvent::Abandoned(why) => format!("Given up because {why}"),
        DisruptionEvent::Cancelled(why) => format!("The target has ended because {why}"),
        DisruptionEvent::Deferred(to) => {
            format!("Draining pods to reach {}", counted(*to, "replica"))
        }
        DisruptionEvent::Waiting(why) => format!("The count is not lowered yet because {why}"),
        DisruptionEvent::Committed(pods) => format!("No longer wanted: {}", names(pods)),
        DisruptionEvent::Stalled(pods) => format!(
            "No longer wanted, but not being deleted: {}. The other zones wait meanwhile. Look for \
             unready pods in the set, or go on with `kubectl delete pod -n {namespace} {}`",
            names(pods),
            pods.last()
                .map(|highest| key.pod(*highest))
                .unwrap_or_default(),
        ),
        DisruptionEvent::StuckTerminating(pods) => format!(
            "Still terminating after the end of the grace period: {}. The other zones wait \
             meanwhile. Look for a finalizer or a lost node. If a node is lost for good, go on \
             with `kubectl delete pod -n {namespace} {} --force`",
            names(pods),
            pods.last()
                .map(|highest| key.pod(*highest))
                .unwrap_or_default(),
        ),
        DisruptionEvent::UncleanExits(pods) => {
            exits::describe(namespace, key, pods).unwrap_or_default()
        }
        DisruptionEvent::ExitUnknown(pods) => format!(
            "Gone, and it is unknown whether the exit was clean: {}",
            names(pods)
        ),
        DisruptionEvent::Undone(pods) => format!("No longer prepared: {}", names(pods)),
        DisruptionEvent::CannotUndo(ordinal, why) => format!(
            "{} may still be prepared for shutdown, and must be reset by hand: {why}",
            name(*ordinal)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fixtures;

    #[test]
    fn an_event_about_one_pod_or_one_replica_has_no_plural() {
        let key = fixtures::set("db", 3).key;
        for (event, expected) in [
            (
                DisruptionEvent::Deferred(1),
                "Draining pods to reach 1 replica",
            ),
            (
                DisruptionEvent::StillGoing(vec![1], 1),
                "Past the point of no return already: db-1. The set still goes to 1 replica, and \
                 no other pod leaves",
            ),
            (
                DisruptionEvent::Stalled(vec![2]),
                "No longer wanted, but not being deleted: db-2. The other zones wait meanwhile. \
                 Look for unready pods in the set, or go on with `kubectl delete pod -n ns db-2`",
            ),
            (
                DisruptionEvent::StuckTerminating(vec![2]),
                "Still terminating after the end of the grace period: db-2. The other zones wait \
                 meanwhile. Look for a finalizer or a lost node. If a node is lost for good, go \
                 on with `kubectl delete pod -n ns db-2 --force`",
            ),
            (
                DisruptionEvent::ExitUnknown(vec![2]),
                "Gone, and it is unknown whether the exit was clean: db-2",
            ),
        ] {
            assert_eq!(
                describe("ns", &key, &event, |ordinal| key.pod(ordinal)),
                expected
            );
        }
    }
}
