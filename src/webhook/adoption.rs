//! `/admission/adoption`: keeps a new set from deleting the pods that its predecessor left behind.
//!
//! It judges the set's creation, which gives the clearest error. That registration must fail open, so
//! that a set can be installed together with stepdown. So it also judges each pod's adoption.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::{
    envelope::{Admission, Route},
    verdict::Verdict,
};
use crate::{
    cluster::objects,
    disruption::{Services, adoption},
    model::{
        names::is_object_name,
        workload::{Kind, Workload},
    },
};

pub struct Adoption {
    pub services: Services,
}

impl Route for Adoption {
    const NAME: &'static str = "adoption";
    const REFUSED: &'static str = "adoption refused";
    type Object = IgnoredAny;

    async fn decide(&self, admission: &Admission<'_, IgnoredAny>) -> Verdict {
        self.judge(admission)
            .await
            .unwrap_or_else(|verdict| verdict)
    }
}

impl Adoption {
    /// The error is the verdict on a review that cannot be read.
    async fn judge(&self, admission: &Admission<'_, IgnoredAny>) -> Result<Verdict, Verdict> {
        let request = admission.request;
        let (namespace, name) = (&request.namespace, &request.name);
        let resource = &request.resource;
        let kind = Kind::of_resource(&resource.group, &resource.plural);
        let (what, result) = match (kind, request.operation.as_str()) {
            // A generated name is new, so no pod bears it.
            _ if !is_object_name(name) => return Ok(Verdict::allow("no-pod-departs")),
            (Some(kind), "CREATE") if kind.is_stateful() => {
                let object = admission.parse_as::<objects::Workload>()?.object;
                let mut set: Workload = object.unwrap_or_default().into_model(kind);
                set.namespace.clone_from(namespace);
                set.key.name.clone_from(name);
                let result = adoption::check_creation(&self.services, &set).await;
                ("creation of statefulset", result)
            }
            (None, "UPDATE") if resource.plural == "pods" => {
                let object = admission.parse_as::<objects::Pod>()?.object;
                let mut pod = object.unwrap_or_default().into_model();
                pod.name.clone_from(name);
                let result = adoption::check_pod(&self.services, namespace, Arc::new(pod)).await;
                ("adoption of pod", result.map(|()| None))
            }
            _ => return Ok(Verdict::allow("other-kind")),
        };
        Ok(match result {
            Ok(warning) => Verdict::allow("no-pod-departs").warn(warning),
            Err(refusal) => Verdict::refuse(&format!("{what} {name} in {namespace}"), &refusal),
        })
    }
}
