//! Turns a plan's JSON into a [`Spec`].
//!
//! serde does not say where an error is. So after one, each field is parsed by itself until the
//! faulty one is found.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Fault,
    spec::{HttpSpec, ProbeSpec, Spec, StepSpec},
    step_label,
};
use crate::model::endpoint::Port;

/// The ledger keeps a copy of the plan while a drain runs.
const LARGEST_PLAN: usize = 16 * 1024;

pub fn spec(json: &Value) -> Result<Spec, String> {
    let Some(fields) = json.as_object() else {
        return Err("spec: expected a map with the plan's steps".to_owned());
    };
    if json.to_string().len() > LARGEST_PLAN {
        let limit = LARGEST_PLAN / 1024;
        return Err(format!("spec: a plan is at most {limit} KiB of JSON"));
    }
    let mut spec = Spec::deserialize(json)
        .map_err(|error| check_plan(fields).err().unwrap_or(format!("spec: {error}")))?;
    read_quoted_ports(&mut spec);
    Ok(spec)
}

/// Makes `"8080"` a number, as it is in an annotation. Validation reports what is not a port at all.
fn read_quoted_ports(spec: &mut Spec) {
    fn read(port: &mut Option<Port>) {
        if let Some(Port::Name(text)) = port
            && let Ok(parsed) = Port::parse(text)
        {
            *port = Some(parsed);
        }
    }
    read(&mut spec.port);
    for probe in &mut spec.probes {
        read(&mut probe.port);
    }
    let mut steps: Vec<&mut StepSpec> = [
        &mut spec.check,
        &mut spec.hand_over,
        &mut spec.drain,
        &mut spec.remove,
        &mut spec.clean_up,
        &mut spec.resume,
    ]
    .into_iter()
    .flatten()
    .chain(&mut spec.is_leader)
    .collect();
    while let Some(step) = steps.pop() {
        for call in step.read.iter_mut().chain(&mut step.http) {
            read(&mut call.port);
        }
        steps.extend(step.undo.as_deref_mut());
    }
}

fn check_plan(fields: &Map<String, Value>) -> Result<(), String> {
    let lists = Spec::default().lists().map(|(name, _)| name);
    for (field, value) in fields {
        if field == "isLeader" {
            let step = (value.as_object()).ok_or("isLeader: expected one step, which is a map")?;
            check_step(step).map_err(|fault| fault.within(field).to_string())?;
        } else if let Some(steps) = value.as_array().filter(|_| lists.contains(&field.as_str())) {
            for (index, step) in steps.iter().enumerate() {
                let label = step_label(field, index, step["name"].as_str().unwrap_or_default());
                let step = (step.as_object()).ok_or_else(|| format!("{label}: expected a map"))?;
                check_step(step).map_err(|fault| format!("{label}, {fault}"))?;
            }
        } else if let Some(probes) = value.as_array().filter(|_| field == "probes") {
            for (number, probe) in (1..).zip(probes) {
                for (field, value) in probe.as_object().into_iter().flatten() {
                    check_field::<ProbeSpec>(json!({}), field, value)
                        .map_err(|fault| format!("probe {number}, {fault}"))?;
                }
            }
        }
        check_field::<Spec>(json!({}), field, value).map_err(|fault| fault.to_string())?;
    }
    Ok(())
}

fn check_step(fields: &Map<String, Value>) -> Result<(), Fault> {
    for (field, value) in fields {
        match (field.as_str(), value.as_object()) {
            ("undo", Some(undo)) => check_step(undo),
            ("http" | "read", Some(call)) => call.iter().try_for_each(|(field, value)| {
                check_field::<HttpSpec>(json!({"path": "/"}), field, value)
            }),
            _ => Ok(()),
        }
        .map_err(|fault| fault.within(field))?;
        check_field::<StepSpec>(json!({}), field, value)?;
    }
    Ok(())
}

/// Parses one field of a `T`, as a part of an object that is otherwise valid.
fn check_field<T: DeserializeOwned>(
    mut valid: Value,
    field: &str,
    value: &Value,
) -> Result<(), Fault> {
    valid[field] = value.clone();
    let Err(error) = T::deserialize(&valid) else {
        return Ok(());
    };
    let reason = error.to_string().replace('`', "");
    // In a map of strings, the entry is named too.
    if matches!(field, "params" | "save" | "headers")
        && !reason.starts_with("unknown field")
        && let Some(entries) = value.as_object()
        && let Some((key, _)) = entries.iter().find(|(_, value)| !value.is_string())
    {
        return Err(Fault::new(key, reword(field, &reason)).within(field));
    }
    Err(Fault::new(field, reword(field, &reason)))
}

/// Replaces those of serde's words that speak of Rust's types.
fn reword(field: &str, reason: &str) -> String {
    if reason.contains("untagged enum Port") {
        "expected a number from 1 to 65535, or the name of a container port".to_owned()
    } else if reason.contains("untagged enum Callee") {
        "expected self, peer, peers or {service: NAME}, which may also have a namespace".to_owned()
    } else if let Some(known) = reason.strip_prefix(&format!("unknown field {field}, ")) {
        format!("unknown field, {known}")
    } else if matches!(field, "interval" | "timeout" | "wait") {
        "expected a duration with its unit, such as 5s".to_owned()
    } else if reason.ends_with("expected a string") {
        format!("{reason}, so put it in quotes")
    } else if let Some((found, _)) = reason.rsplit_once("expected struct ") {
        format!("{found}expected a map")
    } else {
        reason
            .replace("expected u32", "expected a whole number")
            .replace("expected a sequence", "expected a list")
            .replace("unknown variant", "unknown value")
    }
}
