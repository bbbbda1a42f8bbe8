//! Compiles a DrainPlan for one set: the set's parameters and the plan's defaults are filled in.
//!
//! This runs on an admission's path, so it evaluates no expression.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Action, Plan, Probe, Request, Stage, Step, UnknownFields, Until};
use crate::model::{
    drain_plan::{
        self, DrainPlan,
        spec::{Auth, Callee, HttpSpec, Occasion, ProbeSpec, Scheme, Spec, StepSpec},
    },
    endpoint::{Endpoint, Port, parse_path},
    following::{self, DELAY},
    ledger::is_default,
    names::{first_few_of, is_dns_name},
    pod::digest,
    settings::{DRAIN_PLAN, Invalid, MODE},
    text::excerpt,
    workload::Workload,
};

/// The ledger holds the parameters, so each has a bound.
const LONGEST_PARAM: usize = 512;

/// What a DrainPlan says besides its steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Named {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrent: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub min_replicas: Option<u32>,
}

pub(super) fn compile(
    set: &Workload,
    plan: &DrainPlan,
    occasion: Occasion,
) -> Result<Plan, Invalid> {
    let invalid = |why: String| Invalid::value(DRAIN_PLAN, &plan.name, why);
    let spec = plan
        .spec
        .as_ref()
        .map_err(|why| invalid(format!("that DrainPlan is invalid: {why}")))?;
    if set.settings.defers()? == Some(false) {
        let why = "a set with a drain plan is always deferred";
        return Err(Invalid::value(MODE, "blocking", why));
    }
    if set.service_name.is_empty() {
        return Err(Invalid::NoServiceName);
    }
    let compiler = Compiler::new(set, spec).map_err(invalid)?;
    let steps = compiler.steps(occasion).map_err(invalid)?;
    if occasion == Occasion::ScaleDown && !steps.is_empty() && following::delay(set) != Ok(None) {
        return Err(invalid(format!(
            "a plan does its own waiting, so the set must not have {DELAY} and its URL too"
        )));
    }
    Ok(Plan {
        steps,
        named: Some(Named {
            name: plan.name.clone(),
            params: compiler.params,
            max_concurrent: spec.max_concurrent,
            min_replicas: spec.min_replicas,
        }),
    })
}

pub(super) fn probes(set: &Workload, spec: &Spec) -> Result<Vec<Probe>, String> {
    let compiler = Compiler::new(set, spec)?;
    (spec.probes.iter())
        .map(|probe| compiler.probe(probe))
        .collect()
}

/// The plan's parameters, with the set's values in place of the defaults.
fn params(set: &Workload, spec: &Spec) -> Result<BTreeMap<String, String>, String> {
    let scheme = match spec.scheme {
        Some(Scheme::Https) => "https",
        _ => "http",
    };
    let port = spec.port.as_ref().map(Port::to_string);
    let secret = spec.auth.as_ref().map(|auth| auth.secret.clone());
    let mut params = BTreeMap::from([
        ("port".to_owned(), port.unwrap_or_default()),
        ("scheme".to_owned(), scheme.to_owned()),
        ("auth".to_owned(), secret.unwrap_or_default()),
    ]);
    params.extend(spec.params.clone());
    for (name, value) in set.settings.drain_plan_params() {
        let shown = excerpt(name, 64);
        // A misspelt delay would otherwise be a shorter one.
        if !params.contains_key(name) {
            let known = first_few_of(params.keys(), usize::MAX, ", ");
            return Err(format!(
                "the set has {DRAIN_PLAN}.{shown}, but the plan's parameters are {known}"
            ));
        }
        if value.len() > LONGEST_PARAM {
            return Err(format!(
                "{DRAIN_PLAN}.{shown} is longer than {LONGEST_PARAM} bytes"
            ));
        }
        params.insert(name.to_owned(), value.to_owned());
    }
    Ok(params)
}

struct Compiler<'a> {
    set: &'a Workload,
    spec: &'a Spec,
    params: BTreeMap<String, String>,
    port: Option<Port>,
    https: bool,
    auth: Option<Auth>,
}

impl<'a> Compiler<'a> {
    fn new(set: &'a Workload, spec: &'a Spec) -> Result<Self, String> {
        let params = params(set, spec)?;
        let given = |name: &str| params.get(name).filter(|value| !value.is_empty());
        let port = given("port").map(|port| Port::parse(port)).transpose();
        let port = port.map_err(|why| format!("{DRAIN_PLAN}.port is wrong: {why}"))?;
        let https = match given("scheme").map(|scheme| scheme.to_ascii_lowercase()) {
            Some(scheme) if scheme == "https" => true,
            Some(scheme) if scheme != "http" => {
                return Err(format!("{DRAIN_PLAN}.scheme must be http or https"));
            }
            _ => false,
        };
        if given("auth").is_some_and(|secret| !is_dns_name(secret)) {
            return Err(format!("{DRAIN_PLAN}.auth must be the name of a Secret"));
        }
        let auth = given("auth").map(|secret| Auth {
            secret: secret.clone(),
            header: spec.auth.as_ref().and_then(|auth| auth.header.clone()),
        });
        Ok(Self {
            set,
            spec,
            params,
            port,
            https,
            auth,
        })
    }

    fn steps(&self, occasion: Occasion) -> Result<Vec<Arc<Step>>, String> {
        let spec = self.spec;
        let revision = digest(&serde_json::json!([spec, self.params]).to_string());
        let mut steps = Vec::new();
        for (stage, list) in [
            (Stage::IsLeader, spec.is_leader.as_slice()),
            (Stage::Check, &spec.check),
            (Stage::HandOver, &spec.hand_over),
            (Stage::Drain, &spec.drain),
            (Stage::Remove, &spec.remove),
            (Stage::CleanUp, &spec.clean_up),
            (Stage::Resume, &spec.resume),
        ] {
            for step in list
                .iter()
                .filter(|step| step.runs_on(occasion, stage.name()))
            {
                let located = |why| format!("{} step {:?}, {why}", stage.name(), step.name);
                let action = self.action(step, &Callee::Itself).map_err(located)?;
                let undo = step.undo.as_ref().map(|undo| {
                    self.action(undo, &action.callee)
                        .map_err(|why| located(format!("undo.{why}")))
                });
                steps.push(Arc::new(Step {
                    name: step.name.clone(),
                    stage,
                    undo: undo.transpose()?,
                    action,
                    revision: Some(revision),
                    unknown: UnknownFields::new(),
                }));
            }
        }
        Ok(steps)
    }

    /// An error begins with the name of the field.
    fn action(&self, step: &StepSpec, default_callee: &Callee) -> Result<Action, String> {
        // A wait calls nobody, so it must not wait for a peer to be ready.
        let callee = match step.http {
            Some(_) => step.target.as_ref().unwrap_or(default_callee).clone(),
            None => Callee::Itself,
        };
        let request = |field: &str, http: Option<&HttpSpec>| {
            let request = http.map(|http| self.request(http, &callee)).transpose();
            request.map_err(|why| format!("{field}.{why}"))
        };
        let duration = |field: &str, text: Option<&str>| -> Result<Option<Duration>, String> {
            let length = text.map(|text| drain_plan::duration(text, &self.params));
            length.transpose().map_err(|why| format!("{field}: {why}"))
        };
        Ok(Action {
            read: request("read", step.read.as_ref())?,
            call: request("http", step.http.as_ref())?,
            wait: duration("wait", step.wait.as_deref())?.unwrap_or_default(),
            condition: step.condition.clone(),
            until: step.until.clone().map(Until::Holds).unwrap_or_default(),
            interval: duration("interval", step.interval.as_deref())?,
            timeout: duration("timeout", step.timeout.as_deref())?,
            fail_if: step.fail_if.clone(),
            save: step.save.clone(),
            progress: step.progress.clone(),
            callee,
        })
    }

    fn probe(&self, probe: &ProbeSpec) -> Result<Probe, String> {
        Ok(Probe {
            endpoint: Endpoint {
                https: self.https,
                service: self.set.service_name.clone(),
                port: self.port(probe.port.as_ref())?,
                path: parse_path(&probe.path)?,
            },
            needs_credentials: self.auth.is_some(),
            is_optional: probe.optional,
            prepared: probe.prepared.clone(),
            params: self.params.clone(),
        })
    }

    /// A call's own port, or else the plan's.
    fn port(&self, own: Option<&Port>) -> Result<Port, String> {
        own.or(self.port.as_ref()).cloned().ok_or_else(|| {
            format!("port: the plan names no port, so the set needs {DRAIN_PLAN}.port")
        })
    }

    fn request(&self, http: &HttpSpec, callee: &Callee) -> Result<Request, String> {
        // The plan's credentials are those of the set's own application.
        let is_elsewhere = callee.service_elsewhere(&self.set.namespace).is_some();
        let default_auth = self.auth.as_ref().filter(|_| !is_elsewhere);
        Ok(Request {
            method: http.method,
            endpoint: Endpoint {
                https: http.scheme.map_or(self.https, |own| own == Scheme::Https),
                service: self.set.service_name.clone(),
                port: self.port(http.port.as_ref())?,
                path: http.path.clone(),
            },
            headers: http.headers.clone(),
            body: http.body.clone(),
            auth: http.auth.as_ref().or(default_auth).cloned(),
        })
    }
}

impl Callee {
    /// The namespace and the name of the Service, if this is one outside the namespace `own`.
    pub fn service_elsewhere(&self, own: &str) -> Option<(&str, &str)> {
        let Self::Service(name) = self else {
            return None;
        };
        let namespace = name.namespace.as_deref().filter(|other| *other != own)?;
        Some((namespace, &name.service))
    }
}
