//! Sends the probes that [`probes::choose`] picks to each set's ready pods, through the API server.

use std::sync::Arc;

use futures::future::join_all;

use super::{
    checks::probes,
    drain_plans::Defined,
    inventory::{Answer, Inventory, Probed},
    report::Report,
};
use crate::{
    cluster::{client::Client, paths},
    commands::{
        observe::{Observer, Overrides},
        status::why_unsettled,
    },
    model::{call::Reply, ordinals::Ordinal, plan::Probe, pod::Pod, workload::Workload},
};

const PODS_AT_ONCE: usize = 8;

pub async fn run(client: &Client, inventory: &Inventory) -> Result<Vec<Probed>, String> {
    let observer = Observer::start(client.clone(), &inventory.scope, &Overrides::default()).await;
    let observer = observer.map_err(|failure| failure.to_string())?;
    let defined = Defined::of(inventory);
    let mut probed = Vec::new();
    for set in inventory.sets(&mut Report::default()) {
        let chosen = probes::choose(inventory, &defined, &set).probes;
        if chosen.is_empty() {
            continue;
        }
        let set = set.model;
        // A scale-down may end or begin while the pods are asked.
        let before = why_unsettled(&observer, &set).await;
        let answers = ask_all(client, &set, &ready_pods(&observer, &set), &chosen).await;
        let after = why_unsettled(&observer, &set).await;
        probed.push(Probed {
            set,
            answers,
            unsettled: before.or(after),
        });
    }
    Ok(probed)
}

fn ready_pods(observer: &Observer, set: &Workload) -> Vec<(Ordinal, Arc<Pod>)> {
    let mut pods: Vec<_> = observer.services.cache.read(&set.namespace, |index| {
        let ready = index.pods_of(set).filter(|(_, pod)| pod.ready);
        ready.map(|(ordinal, pod)| (ordinal, pod.clone())).collect()
    });
    pods.sort_by_key(|(ordinal, _)| *ordinal);
    pods
}

async fn ask_all(
    client: &Client,
    set: &Workload,
    pods: &[(Ordinal, Arc<Pod>)],
    probes: &[Probe],
) -> Vec<Answer> {
    let mut answers = Vec::new();
    for probe in probes {
        for some in pods.chunks(PODS_AT_ONCE) {
            let new = join_all(
                some.iter()
                    .map(|(ordinal, pod)| ask(client, set, *ordinal, pod, probe)),
            )
            .await;
            // A firewall between the API server and the pods would make every call wait out its timeout.
            let is_cut_off =
                (new.iter()).all(|answer| matches!(answer.reply, Reply::Unanswered(_)));
            answers.extend(new);
            if is_cut_off {
                return answers;
            }
        }
    }
    answers
}

async fn ask(
    client: &Client,
    set: &Workload,
    ordinal: Ordinal,
    pod: &Pod,
    probe: &Probe,
) -> Answer {
    let endpoint = &probe.endpoint;
    let port = endpoint.port.on(pod);
    let reply = match port {
        None => Reply::Unreachable("the pod has no port of that name".into()),
        Some(port) if !pod.owns_port(port) => Reply::NotSent(
            "the pod shares its node's network, and does not declare that port".into(),
        ),
        Some(port) => {
            let path = paths::through_pod_proxy(&set.namespace, &pod.name, port, endpoint);
            client.ask_pod(&path).await
        }
    };
    Answer {
        probe: probe.clone(),
        pod: pod.name.clone(),
        ordinal,
        port,
        reply,
    }
}
