//! What each way of listing pods costs the real API server. No server of ours takes part.

use std::time::Instant;

use serde_json::json;

use crate::harness::{Api, cpu_time};
use crate::objects::Models;
use crate::table::Table;
use crate::{Bench, ROUNDS};

const PODS: usize = 3000;
const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const STREAM: &str =
    "watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
/// The annotation on the bookmark that ends a streaming list.
const END_OF_STREAM: &[u8] = b"k8s.io/initial-events-end";

pub fn run(bench: &Bench) {
    let fixture = bench.stepdown.install(&bench.cluster);
    let model = Models::deploy(&fixture).pod;
    // The simulated kubelet does not know this namespace, and leaves its pods alone.
    let api = bench.cluster.api();
    api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lists"}}));
    for number in 0..PODS {
        let mut pod = model.clone();
        let labels = &model["metadata"]["labels"];
        pod["metadata"] =
            json!({"name": format!("pod-{number}"), "namespace": "lists", "labels": labels});
        api.create(&pod);
    }

    let path = "/api/v1/namespaces/lists/pods?labelSelector=statefulset.kubernetes.io%2Fpod-name";
    let stream = |format| api.download(&format!("{path}&{STREAM}"), format, Some(END_OF_STREAM));
    let ways: [(_, &dyn Fn() -> usize); 6] = [
        ("Pages of 200", &|| in_pages(api, path, 200)),
        ("Pages of 2,000", &|| in_pages(api, path, 2000)),
        ("One list", &|| api.download(path, JSON, None).len()),
        ("One list, protobuf", &|| {
            api.download(path, PROTOBUF, None).len()
        }),
        ("Streaming", &|| stream(JSON).len()),
        ("Streaming, protobuf", &|| stream(PROTOBUF).len()),
    ];
    let trial = stream(JSON);
    let can_stream = memchr::memmem::find(&trial, END_OF_STREAM).is_some();
    if !can_stream {
        let answer = String::from_utf8_lossy(&trial);
        println!("STREAMING IS NOT MEASURED. It needs etcd 3.5.13 or later, and got: {answer}");
    }
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        for (way, list) in &ways[..if can_stream { 6 } else { 4 }] {
            let server = bench.cluster.api_server_id();
            let (before, started) = (cpu_time(server), Instant::now());
            let bytes = u32::try_from(list()).expect("under 4 GB");
            let cpu = cpu_time(server).saturating_sub(before);
            table.add(
                "To the last of 3,000 pods, ms",
                way,
                started.elapsed().as_secs_f64() * 1e3,
            );
            table.add("The API server's CPU, ms", way, cpu.as_secs_f64() * 1e3);
            table.add("Size, MB", way, f64::from(bytes) / 1e6);
        }
    }
    table.print();
}

fn in_pages(api: &Api, path: &str, limit: usize) -> usize {
    // The token comes before the items, which need not be parsed.
    let pattern = regex::bytes::Regex::new(r#"^[^\[]*"continue":"([^"]+)""#).expect("a pattern");
    let (mut token, mut bytes) = (String::new(), 0);
    loop {
        let page = api.download(
            &format!("{path}&limit={limit}&continue={token}"),
            JSON,
            None,
        );
        bytes += page.len();
        let Some(found) = pattern.captures(&page) else {
            return bytes;
        };
        token = String::from_utf8_lossy(&found[1]).into_owned();
    }
}
