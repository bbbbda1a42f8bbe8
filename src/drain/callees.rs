//! Finds the pods that a step calls. It reaches no others than those of the set's group, and those
//! that a permitted Service selects. Each is read live, since a cached address may have a new holder.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Job, Runner};
use crate::{
    model::{
        drain_plan::spec::{Callee, ServiceName},
        endpoint::{Domain, Port},
        pod::Pod,
        workload::Key,
    },
    policy::{driver::calls::OwedStep, step::Member},
};

/// A pod that gets a step's calls.
pub(super) struct Recipient {
    pub member: Member,
    service: Option<Service>,
}

/// The Service through which a pod was found.
struct Service {
    namespace: String,
    /// Each of its ports that the step names, with the pod's port behind it.
    ports: Vec<(Port, Port)>,
}

impl From<Member> for Recipient {
    fn from(member: Member) -> Self {
        Self {
            member,
            service: None,
        }
    }
}

impl Recipient {
    pub fn is_behind_a_service(&self) -> bool {
        self.service.is_some()
    }

    /// The name for the Host header and for TLS.
    pub fn host(&self, domain: Domain<'_>) -> String {
        let Member { pod, service, .. } = &self.member;
        match &self.service {
            Some(Service { namespace, .. }) => {
                format!("{service}.{namespace}.svc.{}", domain.cluster)
            }
            None => domain.host(&pod.name, service),
        }
    }

    /// The pod's own port for one that the step names.
    pub fn port_for<'a>(&'a self, named: &'a Port) -> &'a Port {
        let mut ports = self.service.iter().flat_map(|service| &service.ports);
        let behind = ports.find(|(of_service, _)| of_service == named);
        behind.map_or(named, |(_, of_pod)| of_pod)
    }
}

impl Runner {
    /// Refuses a Service of another namespace, unless a flag names it.
    pub fn may_reach(&self, own_namespace: &str, callee: &Callee) -> Result<(), String> {
        let Some((namespace, name)) = callee.service_elsewhere(own_namespace) else {
            return Ok(());
        };
        let is_it = |(allowed_namespace, allowed_name): &(String, String)| {
            allowed_namespace == namespace && allowed_name == name
        };
        if self.allowed_services.iter().any(is_it) {
            return Ok(());
        }
        Err(format!(
            "it calls the Service {namespace}/{name} of another namespace, which \
             -drain-plans.services does not name"
        ))
    }

    /// `subject` is the pod that the step is about.
    pub(super) async fn recipients(
        &self,
        job: &Job<'_>,
        owed_step: &OwedStep,
        subject: &Member,
    ) -> Result<Vec<Recipient>, String> {
        let staying = job.group.staying.iter();
        let peers = staying.filter(|peer| peer.pod.name != subject.pod.name);
        let peers: Vec<Member> = peers.cloned().collect();
        let chosen = match &owed_step.action().callee {
            Callee::Itself => return Ok(vec![subject.clone().into()]),
            Callee::Service(name) => return Ok(vec![self.behind(job, owed_step, name).await?]),
            Callee::Peer => Vec::from_iter(in_turn(&peers, owed_step).cloned()),
            Callee::Peers => peers,
        };
        let confirmed = stream::iter(chosen).map(|peer| self.confirm(job.namespace, peer));
        confirmed.buffered(self.concurrency).try_collect().await
    }

    async fn confirm(&self, namespace: &str, peer: Member) -> Result<Recipient, String> {
        let name = &peer.pod.name;
        let ordinals = std::iter::once(peer.ordinal).collect();
        let read = self.api.pods(namespace, &peer.set, None, &ordinals).await;
        let live = read.map_err(|error| format!("the pod {name} cannot be read: {error}"))?;
        let is_unchanged =
            |pod: &Arc<Pod>| pod.ready && pod.incarnation() == peer.pod.incarnation();
        if live.get(&peer.ordinal).is_some_and(is_unchanged) {
            Ok(peer.into())
        } else {
            Err(format!("the pod {name} has just changed"))
        }
    }

    async fn behind(
        &self,
        job: &Job<'_>,
        owed_step: &OwedStep,
        name: &ServiceName,
    ) -> Result<Recipient, String> {
        let action = owed_step.action();
        self.may_reach(job.namespace, &action.callee)?;
        let namespace = name.namespace.as_deref().unwrap_or(job.namespace);
        let mut pods = Vec::new();
        let mut ports: Vec<(Port, Port)> = Vec::new();
        for port in action.requests().map(|request| &request.endpoint.port) {
            if !ports.iter().any(|(known, _)| known == port) {
                let (selected, of_pod) = self
                    .api
                    .service_pods(namespace, &name.service, port)
                    .await?;
                pods = selected;
                ports.push((port.clone(), of_pod));
            }
        }
        let pod = in_turn(&pods, owed_step)
            .ok_or_else(|| format!("the Service {} has no ready pod", name.service))?;
        Ok(Recipient {
            member: Member {
                set: Key::default(),
                ordinal: 0,
                pod: pod.clone(),
                service: name.service.clone(),
            },
            service: Some(Service {
                namespace: namespace.to_owned(),
                ports,
            }),
        })
    }
}

/// The first of the candidates, or the next one after each failure.
fn in_turn<'a, T>(candidates: &'a [T], owed_step: &OwedStep) -> Option<&'a T> {
    candidates.get(usize::from(owed_step.failures).checked_rem(candidates.len())?)
}
