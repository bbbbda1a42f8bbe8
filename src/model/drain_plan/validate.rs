//! The rules that a plan must keep, beyond the types of its fields. A fault that is found here is
//! reported when the plan is written, and not in the middle of a drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use percent_encoding::percent_decode_str;

use super::{
    COMMON_PARAMS, Fault, duration, quote,
    spec::{Auth, Callee, HttpSpec, Occasion, ProbeSpec, Spec, StepSpec},
    step_label,
};
use crate::model::{
    endpoint::{Port, parse_path},
    expression::{self, template},
    names::{is_dns_label, is_object_name},
    text::excerpt,
};

const MOST_STEPS: usize = 32;
const MOST_PROBES: usize = 4;
const MOST_HEADERS: usize = 16;
const MOST_SAVED_BY_A_STEP: usize = 16;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The part of an annotation's key after the slash has at most 63 characters.
const LONGEST_PARAM_NAME: usize = 63 - "drain-plan.".len();

/// The variables that every expression has.
const VARIABLES: [&str; 8] = [
    "pod", "peer", "peers", "group", "set", "params", "saved", "now",
];
const POD_FIELDS: &[&str] = &["name", "ordinal", "host", "ip", "zone"];
const ANSWER_FIELDS: &[&str] = &["status", "text", "json"];
/// The variables whose fields are the same in every plan.
const FIELDS: [(&str, &[&str]); 5] = [
    ("pod", POD_FIELDS),
    ("peer", POD_FIELDS),
    ("set", &["name", "namespace", "replicas", "target"]),
    ("read", ANSWER_FIELDS),
    ("response", ANSWER_FIELDS),
];

/// These say where a request goes, where it ends or how the answer is encoded, so only the client
/// sets them.
const RESERVED_HEADERS: [&str; 13] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-cluster",
];

/// Returns the first fault of a plan.
pub fn plan(spec: &Spec) -> Result<(), String> {
    settings(spec).map_err(|fault| fault.to_string())?;
    let mut names = BTreeSet::new();
    for (list, steps) in spec.lists() {
        for (index, step) in steps.iter().enumerate() {
            let scope = Scope {
                list,
                params: &spec.params,
                saved_on_scale_down: saved_names(spec, list, step, Occasion::ScaleDown),
                saved_on_restart: saved_names(spec, list, step, Occasion::Restart),
            };
            step_name(&step.name, &mut names)
                .and_then(|()| scope.step(step))
                .map_err(|fault| format!("{}, {fault}", step_label(list, index, &step.name)))?;
        }
    }
    for (number, each) in (1..).zip(&spec.probes) {
        probe(each, spec).map_err(|fault| format!("probe {number}, {fault}"))?;
    }
    Ok(())
}

fn probe(probe: &ProbeSpec, spec: &Spec) -> Result<(), Fault> {
    connection(probe.port.as_ref(), None)?;
    require(!probe.path.is_empty(), "path", "a probe needs a path")?;
    require(
        !probe.path.contains("{{"),
        "path",
        "a probe's path holds no expression",
    )?;
    let path = parse_path(&probe.path).map_err(|reason| Fault::new("path", reason))?;
    // The doctor appends the path to one of the API server's, and calls that with its user's rights.
    let path = percent_decode_str(path.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    require(
        !path.split('/').any(|segment| matches!(segment, "." | "..")),
        "path",
        "a probe's path holds no segment of dots",
    )?;
    let prepared = probe.prepared.as_deref();
    let pod_fields = prepared.map(|source| expression::fields(source, "pod"));
    require(
        pod_fields.iter().flatten().all(|field| field == "name"),
        "prepared",
        "of the pod's fields, a probe has only pod.name",
    )?;
    let scope = Scope {
        list: "probes",
        params: &spec.params,
        saved_on_scale_down: None,
        saved_on_restart: None,
    };
    scope.expression("prepared", prepared, &["pod", "params", "response"])
}

fn require(holds: bool, field: &str, reason: impl Into<String>) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::new(field, reason))
    }
}

/// Checks what is outside the steps.
fn settings(spec: &Spec) -> Result<(), Fault> {
    connection(spec.port.as_ref(), spec.auth.as_ref())?;
    for name in spec.params.keys() {
        let field = format!("params.{name}");
        require(
            is_param_name(name),
            &field,
            format!(
                "a name has at most {LONGEST_PARAM_NAME} letters, digits, '-', '_' and '.', and \
                 starts and ends with a letter or a digit"
            ),
        )?;
        require(
            !COMMON_PARAMS.contains(&name.as_str()),
            &field,
            format!("every plan has this parameter, so give its default as spec.{name}"),
        )?;
    }
    require(
        spec.max_concurrent != Some(0),
        "maxConcurrent",
        "it must be at least 1",
    )?;
    let before_the_pod_goes = [&spec.check, &spec.hand_over, &spec.drain, &spec.remove];
    require(
        before_the_pod_goes.iter().any(|steps| !steps.is_empty()) || spec.is_leader.is_some(),
        "spec",
        "a plan needs isLeader, or a step in check, handOver, drain or remove",
    )?;
    require(
        spec.probes.len() <= MOST_PROBES,
        "probes",
        format!("a plan has at most {MOST_PROBES} probes"),
    )?;
    let steps: usize = spec.lists().iter().map(|(_, steps)| steps.len()).sum();
    require(
        steps <= MOST_STEPS,
        "spec",
        format!("a plan has at most {MOST_STEPS} steps, and this one has {steps}"),
    )
}

/// Whether `stepdown.dev/drain-plan.NAME` is a valid key for an annotation.
pub fn is_param_name(name: &str) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    name.len() <= LONGEST_PARAM_NAME
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && (name.chars()).all(|character| alphanumeric(character) || "-_.".contains(character))
}

fn step_name<'a>(name: &'a str, taken: &mut BTreeSet<&'a str>) -> Result<(), Fault> {
    require(!name.is_empty(), "name", "a step needs a name")?;
    require(
        is_dns_label(name),
        "name",
        "expected a DNS label: at most 63 lower-case letters, digits and inner hyphens",
    )?;
    require(taken.insert(name), "name", "another step has this name")
}

/// Returns the names that a step may find in `saved` on this occasion, or `None` if it does not run
/// then. Those of later steps count, since a pod that restarts begins again and keeps its values.
fn saved_names<'a>(
    spec: &'a Spec,
    list: &str,
    step: &StepSpec,
    occasion: Occasion,
) -> Option<BTreeSet<&'a str>> {
    // An ordinal that was scaled away may return after weeks, so its values are not kept.
    let shares_values =
        |other: &str| occasion == Occasion::Restart || (other == "resume") == (list == "resume");
    let names = (spec.lists().into_iter())
        .filter(|(other, _)| shares_values(other))
        .flat_map(|(other, steps)| {
            steps
                .iter()
                .filter(move |step| step.runs_on(occasion, other))
        })
        .flat_map(|step| [step].into_iter().chain(step.undo.as_deref()))
        .flat_map(|step| step.save.keys().map(String::as_str));
    step.runs_on(occasion, list).then(|| names.collect())
}

fn connection(port: Option<&Port>, auth: Option<&Auth>) -> Result<(), Fault> {
    if let Some(port) = port {
        Port::parse(&port.to_string()).map_err(|reason| Fault::new("port", reason))?;
    }
    let Some(auth) = auth else {
        return Ok(());
    };
    require(
        is_object_name(&auth.secret),
        "auth.secret",
        format!("{} is not the name of a Secret", quote(&auth.secret)),
    )?;
    (auth.header.iter()).try_for_each(|name| header_name("auth.header", name))
}

fn header_name(field: &str, name: &str) -> Result<(), Fault> {
    let parsed = http::HeaderName::try_from(name)
        .map_err(|_| Fault::new(field, format!("{} is not a header's name", quote(name))))?;
    require(
        !RESERVED_HEADERS.contains(&parsed.as_str()),
        field,
        format!("a plan cannot set the header {name}"),
    )
}

fn target(target: Option<&Callee>) -> Result<(), Fault> {
    let Some(Callee::Service(name)) = target else {
        return Ok(());
    };
    require(
        is_dns_label(&name.service),
        "target.service",
        format!("{} is not the name of a Service", quote(&name.service)),
    )?;
    name.namespace.iter().try_for_each(|namespace| {
        require(
            is_dns_label(namespace),
            "target.namespace",
            format!("{} is not the name of a namespace", quote(namespace)),
        )
    })
}

/// Refuses the fields that would make `isLeader` more than one question with a yes or a no.
fn is_one_question(step: &StepSpec) -> Result<(), Fault> {
    for (field, is_given) in [
        ("wait", step.wait.is_some()),
        ("if", step.condition.is_some()),
        ("interval", step.interval.is_some()),
        ("timeout", step.timeout.is_some()),
        ("failIf", step.fail_if.is_some()),
        ("save", !step.save.is_empty()),
        ("progress", step.progress.is_some()),
    ] {
        require(
            !is_given,
            field,
            "isLeader is asked once, and its until says whether the pod leads",
        )?;
    }
    Ok(())
}

/// What one step may refer to.
struct Scope<'a> {
    list: &'a str,
    params: &'a BTreeMap<String, String>,
    saved_on_scale_down: Option<BTreeSet<&'a str>>,
    saved_on_restart: Option<BTreeSet<&'a str>>,
}

impl Scope<'_> {
    fn step(&self, step: &StepSpec) -> Result<(), Fault> {
        require(
            step.only.is_none() || matches!(self.list, "check" | "handOver" | "resume"),
            "only",
            "it is for the steps of check, handOver and resume, since no others run on both occasions",
        )?;
        if self.list == "isLeader" {
            is_one_question(step)?;
        }
        self.action(step)?;
        let Some(undo) = &step.undo else {
            return Ok(());
        };
        require(
            matches!(self.list, "handOver" | "drain"),
            "undo",
            "only the steps of handOver and drain are undone",
        )?;
        require(undo.name.is_empty(), "undo.name", "an undo has no name")?;
        require(
            undo.only.is_none(),
            "undo.only",
            "an undo runs whenever its step has",
        )?;
        require(undo.undo.is_none(), "undo.undo", "an undo has no undo")?;
        self.action(undo).map_err(|fault| fault.within("undo"))
    }

    /// Checks what a step and an undo have in common.
    fn action(&self, step: &StepSpec) -> Result<(), Fault> {
        match (&step.http, &step.wait) {
            (Some(call), None) => self.calling_step(step, call),
            (None, Some(wait)) => self.waiting_step(step, wait),
            (None, None) | (Some(_), Some(_)) => Err(Fault::new(
                if step.wait.is_some() { "wait" } else { "http" },
                "a step is of exactly one kind, and the kinds that this version knows are http and wait",
            )),
        }
    }

    fn waiting_step(&self, step: &StepSpec, wait: &str) -> Result<(), Fault> {
        require(
            self.list != "check",
            "wait",
            "a check cannot be a wait: repeat a call with until",
        )?;
        for (field, is_given) in [
            ("target", step.target.is_some()),
            ("read", step.read.is_some()),
            ("until", step.until.is_some()),
            ("interval", step.interval.is_some()),
            ("timeout", step.timeout.is_some()),
            ("failIf", step.fail_if.is_some()),
            ("save", !step.save.is_empty()),
            ("undo", step.undo.is_some()),
        ] {
            require(
                !is_given,
                field,
                "it means nothing beside wait, which makes no call",
            )?;
        }
        self.duration("wait", wait)?;
        self.expression("if", step.condition.as_deref(), &VARIABLES)?;
        self.expression("progress", step.progress.as_deref(), &VARIABLES)
    }

    fn calling_step(&self, step: &StepSpec, call: &HttpSpec) -> Result<(), Fault> {
        target(step.target.as_ref())?;
        require(
            self.list != "cleanUp" || !matches!(step.target, None | Some(Callee::Itself)),
            "target",
            "the pod has gone by then, so name peer, peers or a Service",
        )?;
        if let Some(interval) = &step.interval {
            let is_long_enough = self.duration("interval", interval)? >= SHORTEST_INTERVAL;
            require(is_long_enough, "interval", "it must be at least 1s")?;
        }
        if let Some(timeout) = &step.timeout {
            let is_zero = self.duration("timeout", timeout)?.is_zero();
            require(
                !is_zero,
                "timeout",
                "it must be more than 0: for none, leave it out",
            )?;
        }

        // The variables grow in the order in which the step runs.
        let mut variables = VARIABLES.to_vec();
        if let Some(read) = &step.read {
            (self.call(read, &variables)).map_err(|fault| fault.within("read"))?;
            variables.push("read");
        }
        self.expression("if", step.condition.as_deref(), &variables)?;
        (self.call(call, &variables)).map_err(|fault| fault.within("http"))?;
        variables.push("response");
        self.expression("until", step.until.as_deref(), &variables)?;
        self.expression("failIf", step.fail_if.as_deref(), &variables)?;
        self.expression("progress", step.progress.as_deref(), &variables)?;
        require(
            step.save.len() <= MOST_SAVED_BY_A_STEP,
            "save",
            format!("a step saves at most {MOST_SAVED_BY_A_STEP} values"),
        )?;
        for (name, source) in &step.save {
            let field = format!("save.{name}");
            require(
                is_param_name(name),
                &field,
                format!("expected a name of at most {LONGEST_PARAM_NAME} letters and digits"),
            )?;
            self.expression(&field, Some(source), &variables)?;
        }
        Ok(())
    }

    fn call(&self, call: &HttpSpec, variables: &[&str]) -> Result<(), Fault> {
        connection(call.port.as_ref(), call.auth.as_ref())?;
        template::check_path(&call.path).map_err(|reason| Fault::new("path", reason))?;
        self.template("path", &call.path, variables)?;
        require(
            call.headers.len() <= MOST_HEADERS,
            "headers",
            format!("a call has at most {MOST_HEADERS} headers"),
        )?;
        let mut names = BTreeSet::new();
        for (name, value) in &call.headers {
            let field = format!("headers.{name}");
            header_name(&field, name)?;
            let is_new = names.insert(name.to_ascii_lowercase());
            require(is_new, &field, "this header is given twice")?;
            template::check_header(value).map_err(|reason| Fault::new(&field, reason))?;
            self.template(&field, value, variables)?;
        }
        self.expression("body", call.body.as_deref(), variables)
    }

    fn duration(&self, field: &str, text: &str) -> Result<Duration, Fault> {
        duration(text, self.params).map_err(|reason| Fault::new(field, reason))
    }

    fn template(&self, field: &str, text: &str, variables: &[&str]) -> Result<(), Fault> {
        template::check(text, variables).map_err(|reason| Fault::new(field, reason))?;
        (template::expressions(text).into_iter())
            .try_for_each(|source| self.selections(source))
            .map_err(|reason| Fault::new(field, reason))
    }

    fn expression(
        &self,
        field: &str,
        source: Option<&str>,
        variables: &[&str],
    ) -> Result<(), Fault> {
        let Some(source) = source else {
            return Ok(());
        };
        expression::check(source, variables)
            .and_then(|()| self.selections(source))
            .map_err(|reason| Fault::new(field, reason))
    }

    /// Checks that the fields which an expression takes from its variables can exist.
    fn selections(&self, source: &str) -> Result<(), String> {
        let unknown = |variable: &str, is_known: &dyn Fn(&str) -> bool| {
            let fields = expression::fields(source, variable);
            let field = fields.iter().find(|field| !is_known(field))?;
            Some(format!("{variable}.{}", excerpt(field, 64)))
        };
        let is_declared =
            |name: &str| self.params.contains_key(name) || COMMON_PARAMS.contains(&name);
        if let Some(param) = unknown("params", &is_declared) {
            return Err(format!("{param} is not declared"));
        }
        let unsaved = |saved: &Option<BTreeSet<&str>>| {
            let saved = saved.as_ref()?;
            unknown("saved", &|name| saved.contains(name))
        };
        if let Some(value) = unsaved(&self.saved_on_scale_down) {
            return Err(match self.list {
                "resume" => format!(
                    "no resume step saves {value}, and after a scale-down the values of other lists \
                     are gone by then"
                ),
                _ => format!("no step saves {value} in a scale-down"),
            });
        }
        if let Some(value) = unsaved(&self.saved_on_restart) {
            return Err(format!("no step saves {value} in a restart"));
        }
        for (variable, fields) in FIELDS {
            if let Some(field) = unknown(variable, &|name| fields.contains(&name)) {
                return Err(format!("there is no {field}, only {}", fields.join(", ")));
            }
        }
        Ok(())
    }
}
