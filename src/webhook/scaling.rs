//! What the routes that judge an update share. They tell from a review whether pods depart, and from
//! which stored set.

use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    envelope::{Admission, malformed},
    verdict::Verdict,
};
use crate::{
    cluster::objects::{self, LOWERING_MANAGER, OWN_MANAGER, ShapeSpec},
    disruption::{Services, scale_down::Request},
    model::{
        ledger::Requester,
        names::is_object_name,
        ordinals::{Ordinals, Shape},
        text::excerpt,
        workload::{Key, Kind, Workload},
    },
    policy::{admit::Purpose, refusal::Refusal, start},
};

/// The few fields that show whether an update removes a pod. Nearly all updates remove none, and are
/// parsed no further. A Scale has no other fields.
#[derive(Deserialize)]
pub struct PartialObject {
    #[serde(default)]
    metadata: Identity,
    #[serde(default)]
    spec: ShapeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    uid: String,
    resource_version: String,
}

impl PartialObject {
    /// A workload that has nothing but this object's uid and resourceVersion.
    fn identified(&self) -> Workload {
        let Identity {
            uid,
            resource_version,
        } = &self.metadata;
        Workload {
            uid: uid.clone(),
            resource_version: resource_version.clone(),
            ..Workload::default()
        }
    }
}

/// An update of a workload or of its `/scale`.
pub struct Scaling<'a> {
    pub admission: &'a Admission<'a, PartialObject>,
    pub key: Key,
    pub is_scale: bool,
    pub from: Shape,
    pub to: Shape,
}

/// A [`Scaling`] with its objects read in full. For a `/scale`, both have only their identity.
pub struct Edit<'a> {
    pub scaling: Scaling<'a>,
    pub old: Workload,
    pub new: Workload,
    pub new_has_annotations: bool,
    /// The stored set, once it has been read.
    stored: OnceCell<Arc<Workload>>,
}

impl<'a> Scaling<'a> {
    /// Reads the review as an update of a workload. The error is the verdict on any other review.
    pub fn of(admission: &'a Admission<'a, PartialObject>) -> Result<Self, Verdict> {
        let request = admission.request;
        if matches!(request.operation.as_str(), "CREATE" | "DELETE" | "CONNECT") {
            return Err(Verdict::allow("not-an-update"));
        }
        let group = &request.resource.group;
        let resource = &request.resource.plural;
        if resource.is_empty() {
            return Err(malformed("its request names no resource"));
        }
        let Some(kind) = Kind::of_resource(group, resource) else {
            let warning = format!(
                "stepdown does not guard {}, so it has not checked this change",
                excerpt(resource, 100)
            );
            return Err(Verdict::allow("other-kind").warn([warning]));
        };
        let (Some(old), Some(new)) = (&request.old_object, &request.object) else {
            return Err(malformed("an update needs both object and oldObject"));
        };
        if !is_object_name(&request.name) {
            return Err(malformed("its request has no valid name"));
        }
        let key = Key {
            kind,
            name: request.name.clone(),
        };
        let is_scale = request.sub_resource == "scale";
        Ok(Self {
            admission,
            key,
            is_scale,
            from: old.spec.shape(is_scale),
            to: new.spec.shape(is_scale),
        })
    }

    pub fn removes_pods(&self) -> bool {
        start::may_remove_pods(self.key.kind, &self.from, &self.to)
    }

    /// Reads the objects in full if the update removes pods. The error is the verdict on an update
    /// that removes none, or that cannot be read.
    pub fn shrink(self) -> Result<Edit<'a>, Verdict> {
        if !self.removes_pods() {
            return Err(Verdict::allow("no-pod-departs"));
        }
        self.edit()
    }

    /// Reads the objects in full. The error is the verdict on an update that cannot be read.
    pub fn edit(self) -> Result<Edit<'a>, Verdict> {
        if self.is_scale {
            let request = self.admission.request;
            let [old, new] = [&request.old_object, &request.object].map(|object| {
                object
                    .as_ref()
                    .map(PartialObject::identified)
                    .unwrap_or_default()
            });
            return Ok(Edit {
                scaling: self,
                old,
                new,
                new_has_annotations: false,
                stored: OnceCell::new(),
            });
        }
        let request = self.admission.parse_as::<objects::Workload>()?;
        let old = request.old_object.unwrap_or_default();
        let new = request.object.unwrap_or_default();
        let new_has_annotations = new.metadata.annotations.is_some();
        // The request's own name and namespace have been checked, and those in its objects have not.
        let named = |object: objects::Workload| Workload {
            namespace: request.namespace.clone(),
            key: self.key.clone(),
            ..object.into_model(self.key.kind)
        };
        Ok(Edit {
            old: named(old),
            new: named(new),
            new_has_annotations,
            stored: OnceCell::new(),
            scaling: self,
        })
    }

    fn requester(&self) -> Requester {
        Requester::new(
            &self.admission.request.uid,
            &self.admission.request.user_info.username,
        )
    }

    /// Whether the request bears one of stepdown's field managers. Anyone can use those, so claiming
    /// this must win nothing.
    pub fn claims_to_be_ours(&self) -> bool {
        self.admission.request.options.field_manager == OWN_MANAGER || self.claims_to_be_a_step()
    }

    /// Whether it bears the field manager with which stepdown lowers a deferred scale-down's count.
    pub fn claims_to_be_a_step(&self) -> bool {
        self.admission.request.options.field_manager == LOWERING_MANAGER
    }

    pub fn refuse(&self, refusal: &Refusal) -> Verdict {
        let what = format!(
            "downscale of {}/{} in {} from {} to {} replicas",
            self.key.kind.resource(),
            self.key.name,
            self.admission.request.namespace,
            self.from.replicas,
            self.to.replicas,
        );
        Verdict::refuse(&what, refusal)
    }
}

impl Edit<'_> {
    /// The set as it is stored. It is read at most once for each review.
    pub async fn stored(&self, services: &Services) -> Result<Arc<Workload>, Refusal> {
        let Scaling { admission, key, .. } = &self.scaling;
        let read = || {
            services.stored(
                &admission.request.namespace,
                key,
                &self.old.resource_version,
            )
        };
        self.stored.get_or_try_init(read).await.cloned()
    }

    /// The set before and after the change. For a `/scale`, both come from the stored set.
    pub async fn sets(&self, services: &Services) -> Result<(Workload, Workload), Refusal> {
        let Scaling {
            is_scale, from, to, ..
        } = &self.scaling;
        if !is_scale {
            return Ok((self.old.clone(), self.new.clone()));
        }
        let set = self.stored(services).await?;
        let with_count = |replicas| Workload {
            shape: set.shape.with_replicas(replicas),
            ..Workload::clone(&set)
        };
        // If the stored set is newer than the review, the request cannot be stored as it was judged.
        Ok((with_count(from.replicas), with_count(to.replicas)))
    }

    /// The scale-down of the stored set, or `None` if that set has not opted in.
    pub async fn request(
        &self,
        services: &Services,
        purpose: Purpose,
    ) -> Result<Option<Request>, Refusal> {
        let Scaling {
            admission,
            is_scale,
            from,
            to,
            ..
        } = &self.scaling;
        if !is_scale && !self.old.settings.prepares()? {
            return Ok(None);
        }
        let set = self.stored(services).await?;
        if !set.settings.prepares()? {
            return Ok(None);
        }
        // A review of an older version cannot be stored, and comes again. If only the status has
        // moved on, the repeat will be for the same pods, so they may as well be asked now.
        let (expected, shape) = if *is_scale {
            (
                set.shape.with_replicas(from.replicas),
                set.shape.with_replicas(to.replicas),
            )
        } else {
            (from.clone(), to.clone())
        };
        if set.shape != expected || !(self.old.uid.is_empty() || self.old.uid == set.uid) {
            return Err(Refusal::Stale);
        }
        let stamp = |object: &Workload| object.settings.last_downscale().ok().flatten();
        let carried_stamp = stamp(&self.new).filter(|at| Some(*at) != stamp(&self.old));
        Ok(Some(Request {
            set,
            shape,
            delayed: Ordinals::default(),
            purpose,
            requester: self.scaling.requester(),
            carried_stamp,
            dry_run: admission.request.dry_run,
            comes_again: admission.is_autoscaler,
        }))
    }
}
