//! The checks, one module for each subject. Each is a pure function from an inventory to entries in
//! the report, so the same checks serve a cluster and a folder of manifests.

mod access;
mod application;
mod certificates;
mod drain_plans;
pub mod dry_run;
mod evictions;
mod groups;
mod holding;
mod mirror_access;
pub mod mirrors;
mod plan_fit;
mod pod_tls;
pub mod probes;
mod registrations;
mod selection;
mod servers;
mod settings;
mod strings;
mod target_ports;
mod unguarded_groups;
mod volumes;
mod watchers;

use self::watchers::Watchers;
use super::{
    drain_plans::Defined,
    installation::Installation,
    inventory::{Inventory, Set},
    report::Report,
};

/// What every check is given: the inventory, and what has been worked out from it once for all.
struct Facts<'a> {
    inventory: &'a Inventory,
    installation: &'a Installation<'a>,
    watchers: Watchers<'a>,
    sets: Vec<Set<'a>>,
    drain_plans: Defined<'a>,
}

/// Runs every check, in the order in which their findings are shown.
pub fn run(mut inventory: Inventory) -> Report {
    let mut report = Report::default();
    // Unquoted values are repaired first, so that the other checks read what the author meant.
    for object in &mut inventory.objects {
        strings::quote(object, &mut report);
    }
    inventory.index_by_name();
    let inventory = &inventory;
    let installation = &Installation::of(inventory);
    let facts = Facts {
        inventory,
        installation,
        watchers: Watchers::of(installation),
        sets: inventory.sets(&mut report),
        drain_plans: Defined::of(inventory),
    };
    for check in [
        servers::check,
        access::check,
        registrations::check,
        target_ports::check,
        certificates::check,
        dry_run::check,
        drain_plans::check,
        plan_fit::check,
        settings::check,
        groups::check,
        unguarded_groups::check,
        mirrors::check,
        evictions::check,
        volumes::check,
        pod_tls::check,
        probes::check,
    ] {
        check(&facts, &mut report);
    }
    report
}
