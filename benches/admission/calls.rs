//! The API calls that one scale-down takes, while every namespace of a cluster has one.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use http::Method;
use serde_json::json;

use crate::Bench;
use crate::harness::{
    ApiRequest, Cluster, Fixture, Network, Setup, Workload, items, wait_until, within,
};
use crate::server::Server;

const NAMESPACES: u16 = 300;
const PATIENCE: Duration = Duration::from_mins(5);

pub fn run(bench: &Bench) {
    // A cluster of its own, since this server looks after every namespace.
    let cluster = Cluster::start(Network::Sealed);
    cluster.install_budgets();
    let home = Setup::new(&cluster, &bench.stepdown.binary)
        .replicas(0)
        .start();
    home.grant_role_in(None);
    home.register_everywhere();
    let launch = home
        .launch()
        .flag("-kubernetes.namespace=*")
        .flag(&format!("-kubernetes.home-namespace={}", home.namespace()));
    let mut servers = Vec::new();

    let namespaces: Vec<_> = (0..NAMESPACES).map(|n| format!("team-{n}")).collect();
    for namespace in &namespaces {
        cluster.add_namespace(namespace);
        let set = Workload::prepared("db", 4).merge(&json!({"metadata": {"namespace": namespace}}));
        cluster.api().create(set.json());
    }
    wait_for_size(&home, 4);

    for (running, replicas, which) in [
        (1, 3, "A namespace's first scale-down"),
        (1, 2, "A later one"),
        (2, 1, "A later one, when two replicas share the reviews,"),
    ] {
        if servers.len() < running {
            let server = bench.stepdown.start(launch.clone());
            home.route_to_address(server.address);
            servers.push(server);
        }
        servers.iter().for_each(Server::wait_until_idle);
        let before = home.api_requests().len();
        thread::scope(|scope| {
            for namespace in &namespaces {
                scope.spawn(|| scale(&cluster, namespace, replicas));
            }
        });
        wait_for_size(&home, replicas);
        // The last calls follow the pod's end.
        wait_until("the calls to end", || {
            let so_far = work_since(&home, before).len();
            thread::sleep(Duration::from_secs(5));
            work_since(&home, before).len() == so_far
        });
        report(which, &work_since(&home, before));
    }
}

/// Resends the request for as long as it is told to, as kubectl does.
fn scale(cluster: &Cluster, namespace: &str, replicas: u32) {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/statefulsets/db/scale");
    within(PATIENCE, "the scale-down", || {
        let patch = json!({"spec": {"replicas": replicas}});
        let response = cluster.api().request(Method::PATCH, &path, &patch);
        if response.is_success() {
            return Ok(());
        }
        thread::sleep(Duration::from_secs(1));
        Err(response.message().to_owned())
    });
}

fn wait_for_size(home: &Fixture, replicas: u32) {
    within(PATIENCE, "every set to settle", || {
        thread::sleep(Duration::from_secs(1));
        let sets = home.api().get("/apis/apps/v1/statefulsets");
        let statuses = items(&sets, "/items").iter().map(|set| &set["status"]);
        let unsettled = statuses
            .filter(|status| status["replicas"] != replicas || status["readyReplicas"] != replicas);
        match unsettled.count() {
            0 => Ok(()),
            count => Err(format!("{count} have not")),
        }
    });
}

/// Leaves out what an idle server does too.
fn work_since(home: &Fixture, before: usize) -> Vec<ApiRequest> {
    let mut requests = home.api_requests().split_off(before);
    requests.retain(|request| request.verb != "watch" && request.name != "stepdown-leader");
    requests
}

fn report(which: &str, requests: &[ApiRequest]) {
    let mut kinds = BTreeMap::<_, f64>::new();
    for request in requests {
        let kind = format!("{} {}", request.verb, request.resource);
        *kinds.entry(kind).or_default() += 1.0 / f64::from(NAMESPACES);
    }
    println!("{which} takes {:.1} calls:", kinds.values().sum::<f64>());
    for (kind, count) in kinds {
        println!("- {count:.1} × {kind}");
    }
}
