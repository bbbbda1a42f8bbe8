//! Checks each workload's labels and annotations with the server's own parsers, and looks for
//! settings that are misspelt or in the wrong place.

use super::{Facts, drain_plans};
use crate::{
    commands::{
        doctor::{
            inventory::{Object, SERVICES, Set},
            report::{Code, Report},
        },
        json::{entries, text},
    },
    model::{
        call::Addressing,
        endpoint::Port,
        following,
        settings::{self, Invalid},
        target::{self, Target},
        text::parse_bool,
        workload::Workload,
    },
    policy::members,
};

const LABELS: [&str; 5] = [
    settings::GROUP,
    settings::NO_DOWNSCALE,
    settings::PREPARE,
    settings::MIN_TIME,
    settings::GUARD_DELETE,
];
const ANNOTATIONS: [&str; 35] = [
    settings::PORT,
    settings::PATH,
    settings::LAST_DOWNSCALE,
    settings::SCHEME,
    settings::UNREACHABLE,
    settings::MODE,
    settings::DRAIN_TIMEOUT,
    settings::UNDO,
    settings::CHECK_EXIT,
    settings::ACCEPT_EXITS,
    settings::KRUISE_START,
    settings::DRAIN_PLAN,
    settings::SKIP_STEP,
    settings::SKIP_CHECKS,
    settings::ZONES,
    settings::MEMBERS,
    settings::MEMBERS_PORT,
    settings::MAX_UNAVAILABLE,
    settings::PAUSED,
    settings::SOAK,
    settings::RECEIPT,
    settings::FENCE,
    settings::PATIENCE,
    target::TARGET,
    target::TARGET_STATE,
    target::PENDING,
    following::LEADER,
    following::ONLY_WHEN_READY,
    following::MIRROR_NAME,
    following::MIRROR_KIND,
    following::MIRROR_API_VERSION,
    following::WRITE_BACK,
    following::DELAY,
    following::DELAY_URL,
    following::FORCE,
];

/// Lists every label and annotation that stepdown reads from a workload or writes to it.
fn known() -> impl Iterator<Item = &'static str> {
    LABELS.into_iter().chain(ANNOTATIONS)
}

/// Whether the key gives a drain plan a parameter. Only the plan can say whether it has that one.
fn is_plan_parameter(key: &str) -> bool {
    let rest = key.strip_prefix(settings::DRAIN_PLAN);
    rest.is_some_and(|rest| rest.starts_with('.'))
}

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    for set in &facts.sets {
        check_spelling(set, report);
        check_placement(facts, set, report);
        for invalid in invalid_settings(&set.model) {
            report_invalid(set, &invalid, report);
        }
        drain_plans::check_set(facts, set, report);
        check_service(facts, set, report);
    }
}

/// Turns a parser's complaint about a setting into a finding with a fix.
pub fn report_invalid(set: &Set<'_>, invalid: &Invalid, report: &mut Report) {
    let (problem, fix) = match invalid {
        Invalid::Value { key, value, why } => (
            format!("{key} is {value:?}: {why}."),
            format!("Correct {key}."),
        ),
        Invalid::Missing(key) | Invalid::MissingLabel(key) => (
            format!("Its other settings need {key}, which is not set."),
            format!("Set {key}."),
        ),
        Invalid::NoServiceName => (
            "Its pods are to be called, but it has no serviceName.".into(),
            "Set spec.serviceName.".into(),
        ),
    };
    report.find(Code::SettingInvalid, set.object, problem, fix);
}

/// Runs every parser that applies to the workload, and collects what they reject.
fn invalid_settings(set: &Workload) -> Vec<Invalid> {
    let settings = &set.settings;
    let mut results = vec![settings.no_downscale().err()];
    if set.key.kind.is_stateful() {
        let requires = |has, lacks| {
            (settings.has(has) && !settings.has(lacks)).then_some(Invalid::Missing(lacks))
        };
        let follows = settings.has(following::LEADER) || settings.has(following::MIRROR_NAME);
        results.extend([
            settings.prepares().err(),
            settings
                .endpoint(&set.service_name)
                .err()
                .filter(|_| settings.prepares() == Ok(true) && settings.drain_plan().is_none()),
            settings.min_time().err(),
            settings.last_downscale().err(),
            settings.skips_unreachable().err(),
            settings.has_undo().err(),
            settings.checks_exit().err(),
            settings.exits_accepted_until().err(),
            settings.defers().err(),
            settings.drain_timeout().err(),
            settings.patience().err(),
            Target::of(set).err(),
            settings.is_paused().err(),
            settings.soak().err(),
            settings.zones_by_pod().err(),
            settings.max_unavailable(set.shape.replicas).err(),
            settings.ignores_start().err(),
            members::name(set).err(),
            settings.parsed(settings::MEMBERS_PORT, Port::parse).err(),
            settings.switch(following::ONLY_WHEN_READY).err(),
            settings
                .parsed(following::WRITE_BACK, |text| {
                    parse_bool(text).ok_or("expected \"true\" or \"false\"")
                })
                .err(),
            settings
                .parsed(following::FORCE, |text| {
                    text.parse::<i32>().or(Err("expected a count"))
                })
                .err(),
            following::source(set).err(),
            following::delay(set).err(),
            requires(following::MIRROR_NAME, following::MIRROR_KIND),
            requires(following::MIRROR_KIND, following::MIRROR_NAME),
            (follows && settings.group().is_none())
                .then_some(Invalid::MissingLabel(settings::GROUP)),
        ]);
    }
    results.into_iter().flatten().collect()
}

/// Returns the setting that `key` was probably meant to be. Other tools' keys are left alone, even
/// under `grafana.com/`.
fn meant(key: &str) -> Option<&'static str> {
    let lower = key.to_ascii_lowercase().replace('_', "-");
    let (prefix, name) = lower.rsplit_once('/').unwrap_or(("", &lower));
    let is_near = |ours| strsim::osa_distance(prefix, ours) <= 3;
    let may_be_ours = prefix.is_empty()
        || prefix == "grafana"
        || is_near("grafana.com")
        || is_near("stepdown.dev");
    if key.len() > 128 || !may_be_ours {
        return None;
    }
    let candidates = known().filter_map(|known| {
        let known_name = known.rsplit('/').next().unwrap_or(known);
        let distance = strsim::osa_distance(name, known_name);
        // A single word without a prefix, such as `fence`, could belong to any tool.
        let is_distinctive = known_name.contains('-') || !prefix.is_empty();
        (distance <= 2 && is_distinctive).then_some((distance, known))
    });
    candidates.min().map(|(_, known)| known)
}

fn check_spelling(set: &Set<'_>, report: &mut Report) {
    let json = &set.object.json;
    for (key, _) in entries(json, "/metadata/labels").chain(entries(json, "/metadata/annotations"))
    {
        let fix = match meant(key) {
            _ if known().any(|known| known == key) || is_plan_parameter(key) => continue,
            Some(meant) if !set.model.settings.has(meant) => format!("Rename it to {meant}."),
            _ if key.starts_with("stepdown.dev/") => "Remove it, or correct its name.".to_owned(),
            _ => continue,
        };
        report.find(
            Code::SettingMisspelt,
            set.object,
            format!("{key} is not a setting, and has no effect."),
            fix,
        );
    }
}

/// Reports settings that have no effect where they are, or as they are written.
fn check_placement(facts: &Facts<'_>, set: &Set<'_>, report: &mut Report) {
    let settings = &set.model.settings;
    let template = &set.object.json["spec"]["template"]["metadata"];
    for (key, _) in entries(template, "/labels").chain(entries(template, "/annotations")) {
        let is_setting = known().any(|known| known == key) || is_plan_parameter(key);
        // The group's label does belong on the pod template too, where budgets and Services select it.
        let is_for_pods = [settings::GROUP, settings::GUARD_DELETE].contains(&key.as_str());
        if is_setting && !is_for_pods && !settings.has(key) {
            let problem = format!("{key} is on the pod template, where it has no effect.");
            report.find(
                Code::SettingIgnored,
                set.object,
                problem,
                "Move it to the workload's own metadata.",
            );
        }
    }
    // The API server selects by this label, so no other spelling reaches stepdown.
    for metadata in [&set.object.json["metadata"], template] {
        let [label, annotation] =
            ["labels", "annotations"].map(|place| metadata[place][settings::GUARD_DELETE].as_str());
        if label.or(annotation).is_some_and(|value| value != "false") && label != Some("true") {
            let problem = format!("{} has no effect as it is written.", settings::GUARD_DELETE);
            let fix = "Make it a label, with exactly the value \"true\".";
            report.find(Code::SettingIgnored, set.object, problem, fix);
        }
    }
    let mut servers = facts
        .installation
        .servers
        .iter()
        .filter(|server| server.is_rollout_operator);
    if servers.any(|server| server.object.namespace() == set.model.namespace) {
        for key in LABELS
            .into_iter()
            // Its later releases read the minimum time from an annotation too.
            .filter(|key| ![settings::MIN_TIME, settings::GUARD_DELETE].contains(key))
            .filter(|key| settings.spelling_warning(key).is_some())
        {
            let value = if [settings::NO_DOWNSCALE, settings::PREPARE].contains(&key) {
                ", with exactly the value \"true\""
            } else {
                ""
            };
            let problem = format!("rollout-operator ignores {key} as it is written.");
            report.find(
                Code::SettingIgnored,
                set.object,
                problem,
                format!("Make it a label{value}."),
            );
        }
    }
}

/// Checks that a set whose pods are found through its Service has a headless one.
fn check_service<'a>(facts: &Facts<'a>, set: &Set<'a>, report: &mut Report) {
    const CHECK: &str = "services";
    let inventory = facts.inventory;
    let name = &set.model.service_name;
    let is_called = set.prepares() || matches!(following::delay(&set.model), Ok(Some(_)));
    let is_called_by_ip = facts.watchers.all(set.object.namespace(), |watcher| {
        !watcher.server.is_rollout_operator && watcher.config.addressing == Addressing::PodIp
    });
    if !is_called
        || is_called_by_ip
        || name.is_empty()
        || !inventory.has(&[SERVICES], CHECK, report)
    {
        return;
    }
    let is_headless = |service: &Object| {
        text(&service.json, "/spec/clusterIP") == "None"
            || text(&service.json, "/spec/clusterIPs/0") == "None"
    };
    let fault = match inventory.get(SERVICES, &set.model.namespace, name) {
        Some(service) if is_headless(service) => return,
        Some(_) => "a Service that is not headless",
        None if inventory.is_live || inventory.all(SERVICES).next().is_some() => "no Service",
        None => {
            return report.skip(
                CHECK,
                "the files hold no Service to compare a serviceName with",
            );
        }
    };
    report.find(
        Code::ServiceNotHeadless,
        set.object,
        format!("Its serviceName, {name}, names {fault}, so its pods have no DNS names."),
        format!("Create the Service {name} with clusterIP: None, selecting its pods."),
    );
}
