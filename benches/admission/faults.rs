//! What a broken watch and an object that cannot be decoded cost, in the largest cluster.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::feed::Feed;
use crate::harness::wait_until;
use crate::objects::{LARGEST, Models, Objects, ZONES};
use crate::reviews::{Review, denial_in};
use crate::server::Server;
use crate::table::Table;
use crate::{Bench, ROUNDS};

/// Longer than a watch takes to resume and to be renewed once.
const AFTER_RESET: Duration = Duration::from_secs(2);

pub fn run(bench: &Bench) {
    let fixture = bench.stepdown.install(&bench.cluster);
    let feed = Feed::start(Objects::like(&Models::deploy(&fixture), LARGEST));
    let server = bench.stepdown.start(feed.launch(&fixture));
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        reset(&feed, &server, &mut table);
    }
    undecodable(&feed, &server, &mut table);
    table.print();
}

/// The verdict comes from the cache, so it would change if the cache were in doubt.
fn reset(feed: &Feed, server: &Server, table: &mut Table) {
    let denial = Some("1 pod not ready in ingester-0");
    let eviction = Review::eviction(&feed.objects().namespace, "ingester-0-zone-1-0", denial);
    server.wait_for_verdict(&eviction);
    let connection = &mut server.connect(1)[0];
    let (mut resumed_after, mut changed) = (None, 0);

    feed.calls().clear();
    let started = Instant::now();
    feed.reset_watches();
    while started.elapsed() < AFTER_RESET {
        connection.send(&eviction.request);
        changed += u32::from(eviction.check(&connection.receive()).is_err());
        if feed.calls().contains_key("watch pods") {
            resumed_after.get_or_insert(started.elapsed());
        }
    }

    let calls = feed.calls();
    let lists = calls.iter().filter(|(call, _)| call.starts_with("list"));
    let mut add = |row, sample| table.add(row, server.name, sample);
    add(
        "From a reset of every watch to the pods' next, ms",
        resumed_after.expect("a new watch").as_secs_f64() * 1e3,
    );
    add(
        "Lists after it",
        lists.map(|(_, count)| count).sum::<u32>().into(),
    );
    add("Verdicts that it changed", changed.into());
}

/// Asks about one eviction in each group, before and after one set has become undecodable.
fn undecodable(feed: &Feed, server: &Server, table: &mut Table) {
    let connection = &mut server.connect(1)[0];
    let mut verdicts = || -> Vec<_> {
        let mut ask = |group| {
            let pod = format!("ingester-{group}-zone-1-0");
            connection.send(&Review::dry_eviction(&feed.objects().namespace, &pod).request);
            denial_in(&connection.receive()).expect("a verdict")
        };
        (0..LARGEST.sets / ZONES).map(&mut ask).collect()
    };
    let before = verdicts();
    assert!(before[1..].iter().all(Option::is_none), "{before:?}");

    let mut set: Value = serde_json::from_str(&feed.objects().set(7 * ZONES)).expect("a set");
    set["spec"]["serviceName"] = json!(["not", "a", "name"]);
    feed.modify("statefulsets", &set.to_string());

    let names_it = |denial: &String| denial.contains("ingester-7-zone-0");
    wait_until("a refusal that names the set", || {
        verdicts()[7].as_ref().is_some_and(names_it)
    });
    let changes = verdicts().into_iter().zip(before);
    table.add(
        "Groups, of 250, whose verdict one undecodable set changes",
        server.name,
        changes.map(|(new, old)| f64::from(new != old)).sum(),
    );
}
