//! The memory that very large pods take, while they are listed and while they change.

use serde_json::json;

use crate::harness::{Fixture, Registration, Setup, Workload};
use crate::server::Program;
use crate::table::Table;
use crate::{Bench, ROUNDS};

const PODS: i32 = 200;
const POD_BYTES: usize = 550 * 1024;

pub fn run(bench: &Bench) {
    let settings: Vec<_> = (0..POD_BYTES / 1024)
        .map(|index| json!({"name": format!("S{index}"), "value": "x".repeat(1000)}))
        .collect();
    let spec = json!({"containers": [{"name": "app", "image": "app:1", "env": settings}]});
    let mut table = Table::default();
    for are_own in [false, true] {
        // The servers share the namespace, since the control plane is slow with so many bytes.
        let fixture = Setup::new(&bench.cluster, &bench.stepdown.binary)
            .replicas(0)
            .registration(Registration::None)
            .start();
        let whose = if are_own {
            let set = Workload::zone("db", "a", PODS).spec("template", json!({"spec": spec}));
            fixture.deploy(&set);
            "that are a set's own"
        } else {
            for number in 0..PODS {
                let metadata = json!({"name": format!("db-a-{number}")});
                fixture.create(
                    &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
                );
            }
            "that belong to no set"
        };
        let row = format!("Peak memory with {PODS} pods of 550 KiB {whose}, MiB");
        for _ in 0..ROUNDS {
            for program in bench.programs() {
                let (name, peak) = peak_of(program, &fixture);
                table.add(&row, name, peak);
            }
        }
    }
    table.print();
}

fn peak_of(program: &Program, fixture: &Fixture) -> (&'static str, f64) {
    let server = program.start(program.launch_in(fixture));
    let touch = json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}});
    for number in 0..10 {
        let path = fixture.path("v1", &format!("pods/db-a-{number}"));
        fixture.api().patch(&path, &touch);
    }
    server.wait_until_idle();
    (server.name, server.peak_mib())
}
