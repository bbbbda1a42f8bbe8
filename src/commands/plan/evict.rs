//! What the eviction webhook would answer.

use std::time::Duration;

use super::{
    report::{Answer, DepartingPod, Report},
    steps::Outline,
};
use crate::{
    commands::{layout::clean, observe::Observer, output::Failure},
    disruption::eviction::{evict, ledger_of},
    model::{ledger::Now, pod::Pod},
    policy::{
        gate::View,
        refusal::Refusal,
        reservations::{self, Grant},
        restart,
    },
};

pub async fn plan(observer: &Observer, namespace: &str, name: &str) -> Result<Report, Failure> {
    let object = format!("pod/{name}");
    let missing = || {
        Failure::new(format_args!(
            "no StatefulSet in the namespace {namespace} has a pod named {name}"
        ))
    };
    let found = observer.services.cache.read(namespace, |index| {
        let pod = index.pods.get(name)?;
        Some((
            pod.clone(),
            index
                .set_of(pod)
                .and_then(|(set, _)| index.zone(set, Some(pod))),
        ))
    });
    let (pod, zone) = found.ok_or_else(missing)?;
    let pods = vec![DepartingPod {
        name: name.to_owned(),
        zone: zone.map(clean),
        url: None,
    }];
    let mut report = Report {
        namespace: namespace.to_owned(),
        object: object.clone(),
        pods,
        drain_plan: observer.services.cache.read(namespace, |index| {
            let plan = restart::plan_of(index, index.set_of(&pod)?.0).ok()?;
            Outline::of_eviction(&plan, namespace)
        }),
        ..Report::default()
    };
    if !observer.server(namespace).config.evictions {
        report.decide(
            Answer::Allowed,
            "stepdown runs with -evictions.enabled=false.",
        );
        return Ok(report);
    }

    match evict(&observer.services, namespace, name, true).await {
        Ok(None) => return Err(missing()),
        Ok(Some(Grant::NoBudget)) => report.decide(
            Answer::Allowed,
            "no ZoneAwarePodDisruptionBudget selects it, and it has no drain plan.",
        ),
        Ok(Some(Grant::NotRunning)) => {
            report.decide(Answer::Allowed, "it is not running, so it costs no budget.");
        }
        Ok(Some(grant @ (Grant::Reserved | Grant::AfterSteps))) => {
            let has_budget = observer
                .services
                .cache
                .read(namespace, |index| !index.budgets_of(&pod.labels).is_empty());
            let reason = match grant {
                Grant::AfterSteps => {
                    "there is room for it. It would be refused until the steps of its drain plan \
                     are done, which this command does not try."
                }
                _ if has_budget => "its zone-aware budget has room for it.",
                _ => "its drain plan has room for it.",
            };
            report.decide(Answer::Allowed, reason);
            report.doubt(
                observer
                    .blind_spot(namespace)
                    .await
                    .or_else(|| may_have_to_yield(observer, namespace, &pod)),
            );
        }
        Err(refusal) => {
            report.refuse(&refusal)?;
            if let Refusal::BudgetSpent {
                clears_in: Some(left),
                ..
            } = refusal
            {
                report.wait(left, observer.services.process.wall());
            }
        }
    }
    Ok(report)
}

/// To us every reservation is new. The server may have seen one for long enough to give the other
/// zones their turn.
fn may_have_to_yield(observer: &Observer, namespace: &str, pod: &Pod) -> Option<String> {
    let grace = observer.server(namespace).config.grace;
    let ledger = observer
        .services
        .cache
        .read(namespace, |index| ledger_of(index, pod));
    observer.services.view(namespace, &ledger, |view| {
        let uptime = view.now.uptime.saturating_add(grace / 2 + Duration::from_millis(1));
        let now = &Now { uptime, ..view.now.clone() };
        match reservations::check_eviction(View { now, grace, ..view }, pod) {
            Err(Refusal::Yielding(other)) => Some(format!(
                "an eviction of {other} was allowed and has not happened, and only the server knows \
                 since when"
            )),
            _ => None,
        }
    })
}
