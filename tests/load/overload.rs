//! Sends each of the [`Floods`] in turn to a process under a memory cap.

use std::time::{Duration, Instant};

use crate::cap::Cap;
use crate::client::Client;
use crate::floods::{Floods, Seen};
use crate::ordinary::{self, Reviews};
use crate::usage::{MIB, Usage, forget_peak, mib};

const CAP: u64 = 128 * MIB;
/// What may stay after a phase, over the figures before the first: code that was paged in, and pooled connections.
const MEMORY_SLACK: u64 = 10 * MIB;
const DESCRIPTOR_SLACK: usize = 10;
const TIME_TO_RETURN: Duration = Duration::from_secs(10);

type Phase = (&'static str, fn(&Floods<'_>) -> Seen);

const PHASES: [Phase; 8] = [
    ("1,000 idle connections", |floods| floods.idle(1000)),
    ("1,000 dribbling connections", |floods| {
        floods.dribbling(1000)
    }),
    ("1,000 heads of 16 KiB", |floods| floods.long_heads(1000)),
    ("4,000 connections", |floods| floods.idle(4000)),
    ("100 bodies of 8 MiB at once", |floods| {
        floods.large_bodies(100, 8 * 1024 * 1024)
    }),
    ("200 HTTP/2 connections of 5,000 resets", |floods| {
        floods.resets(200, 5000)
    }),
    (
        "Heads, bodies of every size and resets, all at once",
        |floods| floods.all_at_once(),
    ),
    ("A pod whose reply never ends", |floods| {
        floods.endless_replies()
    }),
];

pub fn run() -> Vec<String> {
    let cap = Cap::new(CAP);
    let fixture = crate::start();
    match &cap {
        Ok(cap) => {
            fixture.restart_replica_as(0, &cap.around(fixture.launch()));
            println!("stepdown runs in a cgroup with a cap of {}.", mib(CAP));
        }
        Err(error) => {
            println!(
                "NO MEMORY CAP, as no cgroup can be made: {error}. The peak is still checked."
            );
        }
    }
    let pid = fixture.replica(0).process.id();
    let reviews = Reviews::deploy(&fixture);
    let floods = Floods {
        fixture: &fixture,
        reviews: &reviews,
        client: Client::of(&fixture),
    };

    let mut failures = Vec::from_iter(ordinary::during(&fixture, &reviews, || ()).1.failure());
    let before = Usage::of(pid);
    println!(
        "Before: {} resident, {} descriptors",
        mib(before.resident),
        before.descriptors
    );
    for (name, phase) in PHASES {
        forget_peak(pid);
        let started = Instant::now();
        let ((seen, took, has_returned), tally) = ordinary::during(&fixture, &reviews, || {
            (phase(&floods), started.elapsed(), returns_to(before, pid))
        });
        let after = Usage::of(pid);
        let (Ok(text) | Err(text)) = &seen;
        println!("{name}, {took:.1?}: {text}");
        println!(
            "  peak {}, then {} and {} descriptors",
            mib(after.peak),
            mib(after.resident),
            after.descriptors
        );
        println!(
            "  ordinary reviews: {} right, {} wrong, slowest {:.0?}",
            tally.right,
            tally.wrong.len(),
            tally.slowest
        );
        let found = [
            seen.err(),
            tally.failure(),
            (after.peak >= CAP).then(|| format!("the peak was {}", mib(after.peak))),
            (!has_returned).then(|| "memory or descriptors did not return".to_owned()),
        ];
        failures.extend(
            found
                .into_iter()
                .flatten()
                .map(|failure| format!("{name}: {failure}")),
        );
    }
    if let Some(peak) = cap.as_ref().ok().and_then(Cap::peak) {
        println!(
            "The cgroup's peak, with the kernel's memory and the log file: {}",
            mib(peak)
        );
    }
    failures
}

fn returns_to(before: Usage, pid: u32) -> bool {
    let started = Instant::now();
    while started.elapsed() < TIME_TO_RETURN {
        let now = Usage::of(pid);
        if now.resident <= before.resident + MEMORY_SLACK
            && now.descriptors <= before.descriptors + DESCRIPTOR_SLACK
        {
            return true;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    false
}
