//! The volumes of removed members. Their data names a member that its cluster has forgotten, so a
//! pod that starts on one cannot join. We delete no data, and say what to do.

use std::time::Duration;

use super::Facts;
use crate::model::{
    Timestamp,
    ledger::{Cause, Disruption, DisruptionEvent, Now, SetRecord},
    ordinals::Ordinal,
    pod::PodId,
    workload::Workload,
};

/// A pod that has been ready for this long has joined, whatever volume it has.
const JOINED_AFTER: Duration = Duration::from_mins(5);

fn claims_of(set: &Workload, ordinal: Ordinal) -> impl Iterator<Item = String> {
    let pod = set.key.pod(ordinal);
    let templates = set.claim_templates.iter();
    templates.map(move |template| format!("{template}-{pod}"))
}

fn delete_claims(set: &Workload, ordinal: Ordinal) -> String {
    let claims: Vec<_> = claims_of(set, ordinal).collect();
    format!(
        "kubectl delete pvc -n {} {}",
        set.namespace,
        claims.join(" ")
    )
}

/// What to say when a removed member's pod has gone.
pub(super) fn advice_on_leaving(set: &Workload, ordinal: Ordinal) -> String {
    format!(
        "{} was removed from its cluster, and cannot rejoin with its old data. If its volume is \
         kept, run `{}` before you scale the set up again",
        set.key.pod(ordinal),
        delete_claims(set, ordinal)
    )
}

/// What to say when a removed member's ordinal has returned on its old volume.
pub fn advice_on_return(set: &Workload, ordinal: Ordinal) -> String {
    let pod = set.key.pod(ordinal);
    format!(
        "{pod} has returned on the volume of a member that was removed, and cannot rejoin with that \
         data. Run `{} --wait=false` and `kubectl delete pod -n {} {pod}`, and add it to its cluster \
         as a new member",
        delete_claims(set, ordinal),
        set.namespace
    )
}

/// The pods that have taken a removed member's ordinal, and whose claims have yet to be looked at.
pub(super) fn to_inspect(record: &SetRecord, facts: Facts<'_>) -> Vec<(Ordinal, PodId)> {
    let wanted = facts.set.map(Workload::wanted).unwrap_or_default();
    let returned = record.removed.iter().filter_map(|(ordinal, member)| {
        let pod = facts.pods.get(ordinal).filter(|pod| !pod.terminating)?;
        let disruption = record.disruptions.get(Cause::ScaleDown, *ordinal);
        let is_back = wanted.contains(*ordinal) && !disruption.is_some_and(Disruption::is_removed);
        (is_back && member.returned_as != Some(pod.id())).then(|| (*ordinal, pod.id()))
    });
    returned.collect()
}

/// Warns of each pod whose claim is older than its ordinal's removal, and forgets the other
/// removals. `claims` has their names and times of creation, unless we may not read them.
pub fn judge(
    record: &mut SetRecord,
    set: &Workload,
    pods: &[(Ordinal, PodId)],
    claims: Option<&[(String, Timestamp)]>,
) -> Vec<DisruptionEvent> {
    let mut events = Vec::new();
    for (ordinal, pod) in pods {
        let Some(member) = record.removed.get_mut(ordinal) else {
            continue;
        };
        let is_old = |(name, created): &(String, Timestamp)| {
            *created <= member.at && claims_of(set, *ordinal).any(|own| own == *name)
        };
        if claims.is_some_and(|claims| !claims.iter().any(is_old)) {
            record.removed.remove(ordinal);
        } else if member.returned_as.replace(*pod) != Some(*pod) {
            let advice = advice_on_return(set, *ordinal);
            events.push(DisruptionEvent::ReturnedOnOldVolume(advice));
        }
    }
    events
}

pub(super) fn forget_those_that_joined(record: &mut SetRecord, facts: Facts<'_>, now: &Now) {
    record.removed.retain(|ordinal, member| {
        !facts.pods.get(ordinal).is_some_and(|pod| {
            member.returned_as == Some(pod.id())
                && pod.ready
                && pod.settling(JOINED_AFTER, now).is_zero()
        })
    });
}
