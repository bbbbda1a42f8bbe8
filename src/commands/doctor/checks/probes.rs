//! Chooses the requests that `--probe` may send to a set's pods, and interprets the answers.
//!
//! Even a GET can flush or stop an application, so only paths that a plan declares as probes are asked.

use super::{Facts, application::Application};
use crate::{
    cluster::paths,
    commands::doctor::{
        drain_plans::{Defined, actions},
        inventory::{Answer, DRAIN_PLANS, Inventory, Probed, Set},
        report::{Code, Report},
    },
    model::{
        call::{Method, Reply},
        names::first_few,
        plan::{Catalog, Plan, Probe},
        settings::DRAIN_PLAN,
    },
    policy::step::{Exchange, is_unknown_path},
};

const CHECK: &str = "probe";

#[derive(Default)]
pub struct Choice {
    pub probes: Vec<Probe>,
    /// Why some of the set's calls, or all of them, have no probe.
    left_out: Option<String>,
}

pub fn choose(inventory: &Inventory, defined: &Defined<'_>, set: &Set<'_>) -> Choice {
    let plan = defined.for_scale_down(set);
    let Some(named) = &plan.named else {
        return for_annotations(set, &plan);
    };
    let declared = || {
        // A DrainPlan that we cannot see may have taken the place of a built-in plan.
        if let Some(why) = inventory.unread.get(&DRAIN_PLANS.resource.to_string()) {
            return Err(why.clone());
        }
        let found = Catalog::new(defined.beside(set)).find(&named.name);
        let found = found.map_err(|invalid| invalid.to_string())?;
        let probes = Probe::declared_in(found.spec.as_ref()?, &set.model)?;
        if probes.is_empty() {
            Err(format!("its plan {} declares no probes", named.name))
        } else if probes.iter().any(|probe| probe.needs_credentials) {
            Err(
                "its plan uses a Secret, and the API server passes no credentials on to a pod"
                    .into(),
            )
        } else {
            Ok(probes)
        }
    };
    match declared() {
        Ok(probes) => Choice {
            probes,
            left_out: None,
        },
        Err(why) => Choice {
            probes: Vec::new(),
            left_out: Some(why),
        },
    }
}

/// Annotations declare no probes. Loki, Tempo and Mimir get those of the built-in plans that have the same paths.
fn for_annotations(set: &Set<'_>, plan: &Plan) -> Choice {
    let is_known = Application::of(set).is_some_and(Application::expects_preparation);
    let mut choice = Choice::default();
    for endpoint in plan
        .steps
        .iter()
        .filter_map(|step| step.action.own_endpoint())
    {
        match Probe::built_in_for(endpoint).filter(|_| is_known) {
            Some(probe) if choice.probes.contains(&probe) => {}
            Some(probe) => choice.probes.push(probe),
            None => {
                let why = format!(
                    "no plan declares that a GET of {} is safe for its pods",
                    endpoint.path
                );
                choice.left_out = Some(why);
            }
        }
    }
    choice
}

pub(super) fn check(facts: &Facts<'_>, report: &mut Report) {
    let Facts {
        inventory,
        drain_plans,
        sets,
        ..
    } = facts;
    let choice = |set| choose(inventory, drain_plans, set);
    let probed = match &inventory.probed {
        None if inventory.is_live && sets.iter().any(|set| !choice(set).probes.is_empty()) => {
            return report.skip(CHECK, "it calls the pods, so it runs only with --probe");
        }
        None => return,
        Some(Err(why)) => return report.fail(CHECK, why),
        Some(Ok(probed)) => probed,
    };
    if probed.is_empty() {
        report.skip(CHECK, "found no set whose pods can be probed");
    }
    for set in sets {
        if let Some(why) = choice(set).left_out {
            report.skip(CHECK, format!("{}: {why}", place(set)));
        }
        if let Some(probed) = probed.iter().find(|probed| probed.set == set.model) {
            judge(facts, set, probed, report);
        }
    }
}

fn place(set: &Set<'_>) -> String {
    format!("{} in {}", set.model.key.name, set.model.namespace)
}

/// What one answer shows.
#[derive(Debug, PartialEq)]
enum Outcome {
    Fine,
    Prepared,
    /// A drain would fail at this endpoint. The text describes the answer.
    Wrong(String),
    Inconclusive(String),
}

fn outcome(
    Answer {
        probe, pod, reply, ..
    }: &Answer,
) -> Outcome {
    let exchange = Exchange {
        request: format!(
            "GET {} on port {} of {pod}",
            probe.endpoint.path, probe.endpoint.port
        ),
        reply: reply.clone(),
    };
    let described = exchange.describe();
    match reply {
        Reply::Answered {
            status: status @ 200..300,
            body,
            ..
        } => match probe.says_prepared(pod, *status, body) {
            Ok(true) => Outcome::Prepared,
            Ok(false) => Outcome::Fine,
            Err(why) => Outcome::Wrong(format!("{described}, which the probe cannot read: {why}")),
        },
        _ if probe.is_optional && is_unknown_path(reply) => Outcome::Fine,
        // These may pass, or come from a mesh that lets stepdown through and not the API server.
        Reply::Answered {
            status: 403 | 408 | 409 | 429 | 502..=504,
            ..
        }
        | Reply::NotSent(_)
        | Reply::Unanswered(_) => Outcome::Inconclusive(described),
        Reply::Answered { .. } | Reply::Unreachable(_) => Outcome::Wrong(described),
    }
}

/// Reports each kind of fault once for each probe, with the pods that have it.
fn judge(facts: &Facts<'_>, set: &Set<'_>, probed: &Probed, report: &mut Report) {
    let plan = &facts.drain_plans.for_scale_down(set);
    if probed.answers.is_empty() {
        return report.skip(CHECK, format!("{}: it has no ready pod", place(set)));
    }
    let mut all_is_fine = true;
    for answers in probed.answers.chunk_by(|one, next| one.probe == next.probe) {
        let (mut prepared, mut wrong, mut inconclusive) = (Vec::new(), Vec::new(), None);
        for answer in answers {
            match outcome(answer) {
                Outcome::Fine => continue,
                Outcome::Prepared => match why_it_may_be_leaving(facts, set, probed, answer) {
                    None => prepared.push(answer),
                    Some(why) => inconclusive = inconclusive.or(Some(why)),
                },
                Outcome::Wrong(how) => wrong.push((&answer.pod, how)),
                Outcome::Inconclusive(how) => inconclusive = inconclusive.or(Some(how)),
            }
            all_is_fine = false;
        }
        if let Some(how) = inconclusive {
            report.fail(CHECK, format!("{}: {how}", place(set)));
        }
        report_wrong(set, plan, &wrong, report);
        report_prepared(set, plan, &prepared, report);
    }
    if all_is_fine {
        report.prove(format!(
            "The ready pods of {} answer their probes as they should.",
            place(set)
        ));
    }
}

/// Says why a pod that is prepared may be so on purpose, if it may.
fn why_it_may_be_leaving(
    facts: &Facts<'_>,
    set: &Set<'_>,
    probed: &Probed,
    answer: &Answer,
) -> Option<String> {
    // Zones can share a state by ordinal, such as a Kafka partition that the first to shrink makes inactive.
    let has_shrunk_past_it = |other: &&Set<'_>| {
        let (own, other) = (&set.model, &other.model);
        other.key.kind.is_stateful()
            && other.namespace == own.namespace
            && other
                .settings
                .group()
                .is_some_and(|group| own.settings.group() == Some(group))
            && !other.wanted().contains(answer.ordinal)
    };
    let why = probed.unsettled.clone().or_else(|| {
        let other = facts.sets.iter().find(has_shrunk_past_it)?;
        Some(format!(
            "{} has no pod {}",
            other.object.name(),
            answer.ordinal
        ))
    })?;
    Some(format!(
        "{} shows {} as prepared to leave, which may be part of a scale-down, since {why}",
        answer.probe.endpoint.path, answer.pod
    ))
}

/// `wrong` has each pod's name, and a description of its answer.
fn report_wrong(set: &Set<'_>, plan: &Plan, wrong: &[(&String, String)], report: &mut Report) {
    let Some(((_, how), others)) = wrong.split_first() else {
        return;
    };
    let others = match others {
        [] => String::new(),
        _ => format!(
            " The probe also failed at {}.",
            first_few(others.iter().map(|(pod, _)| pod))
        ),
    };
    let fix = match Application::of(set).and_then(Application::plans) {
        Some(plans) if !plan.is_named() => format!(
            "Correct the port and the path in its annotations, or replace them with {DRAIN_PLAN}: {plans}."
        ),
        _ => format!(
            "See that the plan fits the application and its configuration. The annotations \
             {DRAIN_PLAN}.port, .scheme and .auth override the plan's own."
        ),
    };
    let problem = format!("A scale-down is likely to fail, since {how}.{others}");
    report.find(Code::EndpointWrong, set.object, problem, fix);
}

fn report_prepared(set: &Set<'_>, plan: &Plan, prepared: &[&Answer], report: &mut Report) {
    let Some(first) = prepared.first() else {
        return;
    };
    let path = &first.probe.endpoint.path;
    let pods = first_few(prepared.iter().map(|answer| &answer.pod));
    let undoes_it = actions(plan)
        .filter_map(|action| action.call.as_ref())
        .any(|call| call.method == Method::Delete && call.endpoint.path == *path);
    let mut fix = match first.port {
        Some(port) if undoes_it => format!(
            "Unless you prepared it yourself, undo that at each such pod, as in: kubectl delete --raw {}",
            paths::through_pod_proxy(
                &set.model.namespace,
                &first.pod,
                port,
                &first.probe.endpoint
            )
        ),
        _ => "Unless you prepared it yourself, undo by hand what the plan's drain steps do."
            .to_owned(),
    };
    if Application::of(set) == Some(Application::MimirIngester) && path.ends_with("shutdown") {
        fix.insert_str(
            0,
            "On Kafka, Mimir clears this marker only when the pod next stops. ",
        );
    }
    let problem = format!(
        "No scale-down is under way, but {path} shows {pods} as prepared to leave. Such a pod may \
         take no new work, or give up its place at its next restart."
    );
    report.find(Code::PodPrepared, set.object, problem, fix);
}
