//! One `helm upgrade` lowers all three zones, with server-side and with client-side apply.

use std::time::Duration;

use super::{
    CANCELLED, DEFERRED, HELD, TARGET, assert_cancelled, assert_draining, wait_until_reached,
};
use crate::arrangements::draining;
use crate::harness::{Fixture, Outcome, Reply, Workload};
use crate::support::{
    NOBODY, at_once, bind_claim, replicas, setup, setup_with_budgets, wait_for_event,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/targets/chart");

/// The chart spaces its zones by three seconds, counted from a stamp that is rounded down to the second.
const LEAST_SPACING: Duration = Duration::from_secs(2);

/// The name of a release, and whether Helm applies it on the server.
const SIDES: [(&str, bool); 2] = [("server", true), ("client", false)];

/// A release of the chart beside this file. Its name is that of its rollout group.
struct Release<'a> {
    fixture: &'a Fixture,
    name: &'a str,
    options: String,
    zones: [String; 3],
}

impl<'a> Release<'a> {
    /// Installs three pods in each zone. The values hold for every upgrade too.
    #[track_caller]
    fn install(fixture: &'a Fixture, name: &'a str, server_side: bool, values: &str) -> Self {
        let release = Self {
            fixture,
            name,
            options: format!("--server-side={server_side} --set={values}"),
            zones: ["a", "b", "c"].map(|zone| format!("{name}-{zone}")),
        };
        release.run("install", "").succeeds();
        for zone in &release.zones {
            fixture.settle(zone);
        }
        release
    }

    fn run(&self, verb: &str, arguments: &str) -> Outcome {
        let helm = self.fixture.helm(verb).arg(self.name).arg(CHART);
        helm.args(&self.options).args(arguments).run()
    }

    fn upgrade(&self, arguments: &str) -> Outcome {
        self.run("upgrade", arguments)
    }

    fn zones(&self) -> [&str; 3] {
        self.zones.each_ref().map(String::as_str)
    }

    #[track_caller]
    fn wait_until_reached(&self, count: i64) {
        for zone in self.zones() {
            wait_until_reached(self.fixture, zone, count);
        }
    }

    /// Each zone lost its third pod, in the order of their names and with their spacing, and no pod was undone.
    #[track_caller]
    fn assert_shrank_in_turn(&self) {
        self.wait_until_reached(2);
        let outages = self.fixture.outages(&self.zones());
        let pods: Vec<_> = outages.iter().map(|outage| outage.pod.clone()).collect();
        assert_eq!(pods, self.zones().map(|zone| format!("{zone}-2")));
        for (earlier, later) in self.zones().iter().zip(&outages[1..]) {
            // A zone is stamped after its pod was called, however late the pod is then seen to go.
            let called = self.fixture.pods_of(earlier).calls()[0].at;
            assert!(later.from - called >= LEAST_SPACING, "{later} went early");
        }
        self.fixture.assert_one_zone_down_at_a_time(&self.zones());
        for zone in self.zones() {
            assert_eq!(self.fixture.pods_of(zone).posted(), [format!("{zone}-2")]);
            assert_eq!(self.fixture.pods_of(zone).deleted(), NOBODY);
        }
    }
}

#[test]
fn one_upgrade_of_deferred_zones_succeeds_at_once_and_they_shrink_in_turn() {
    let fixture = setup().start();

    at_once(&SIDES, |&(name, server_side)| {
        let release = Release::install(&fixture, name, server_side, "mode=deferred");

        release
            .upgrade("--set=replicas=2 --rollback-on-failure")
            .succeeds()
            .says(DEFERRED);

        release.assert_shrank_in_turn();
        for zone in release.zones() {
            wait_for_event(&fixture, zone, "DownscaleDeferred", "");
        }
        wait_for_event(&fixture, release.zones()[2], "DownscaleQueued", "");
        // Helm would report a conflict here if stepdown had kept the count as its own.
        release.upgrade("--set=replicas=4").succeeds();
        release.wait_until_reached(4);
    });
}

#[test]
fn an_upgrade_that_changes_the_image_and_lowers_the_count_finishes_both() {
    let fixture = setup().start();
    let cases = [("deferred", "mode=deferred"), ("following", "follow=true")];

    at_once(&cases, |&(name, values)| {
        let release = Release::install(&fixture, name, true, &format!("{values},claims=true"));
        // Without a volume, a pod that has been rolled and has not started yet may go unprepared.
        for zone in release.zones() {
            bind_claim(&fixture, &format!("{zone}-2"));
        }

        release.upgrade("--set=replicas=2,image=app:2").succeeds();

        release.wait_until_reached(2);
        fixture.wait_until_rolled(&release.zones());
        fixture.assert_one_zone_down_at_a_time(&release.zones());
    });
}

#[test]
fn the_flag_that_the_chart_value_sets_defers_every_set_that_does_not_say_otherwise() {
    let flag = "-downscale.default-mode=deferred";
    let fixture = setup().flag(flag).start();
    fixture
        .helm("template stepdown --set=downscale.defaultMode=deferred")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart"))
        .run()
        .succeeds()
        .says(flag);

    at_once(&SIDES, |&(name, server_side)| {
        let release = Release::install(&fixture, name, server_side, "note=modeless");
        release
            .upgrade("--set=replicas=2")
            .succeeds()
            .says(DEFERRED);
        release.assert_shrank_in_turn();
    });

    let blocking =
        Workload::prepared("blocking", 2).annotation("stepdown.dev/downscale-mode", "blocking");
    for set in [blocking, Workload::stateful_set("stranger", 2)] {
        fixture.deploy(&set);
        fixture.scale(set.name(), 1).succeeds();
        assert_eq!(fixture.replicas_of(set.name()), 1);
    }
}

#[test]
fn without_the_flag_blocking_zones_still_refuse_all_but_the_first() {
    let fixture = setup().start();
    let release = Release::install(&fixture, "db", true, "spacing=12h");
    fixture.wait_for_verdict("db-a", 2, None);

    release
        .upgrade("--set=replicas=2")
        .fails_with("is not allowed because");

    assert_eq!(fixture.replicas_of("db-a"), 2);
    for zone in ["db-b", "db-c"] {
        fixture.assert_untouched(zone, 3);
        assert_eq!(fixture.annotation(zone, TARGET), None);
    }
}

#[test]
fn a_revert_cancels_every_zone_unless_client_side_helm_has_nothing_to_send() {
    let fixture = setup().start();

    at_once(&SIDES, |&(name, server_side)| {
        let release = Release::install(&fixture, name, server_side, "mode=deferred");
        let [first, queued @ ..] = release.zones();
        let pod = format!("{first}-2");
        fixture.pod(&pod).on_post(draining());
        release.upgrade("--set=replicas=2").succeeds();
        assert_draining(&fixture, &[&pod]);

        // A later release that still has the lower count is no revert.
        release.upgrade("--set=replicas=2,note=second").succeeds();
        assert_draining(&fixture, &[&pod]);

        let revert = release.upgrade("--set=replicas=3,note=second");
        if server_side {
            revert.succeeds().says(CANCELLED);
        } else {
            // The live count is already 3, so the patch is empty and Helm sends none. Helm 3 always works this way.
            revert.succeeds();
            assert_draining(&fixture, &[&pod]);
            let rollback = fixture.helm(&format!("rollback {name} 1")).run();
            rollback.succeeds().says(CANCELLED);
        }

        fixture.pod(&pod).on_post(Reply::ok());
        for zone in release.zones() {
            assert_cancelled(&fixture, zone, 3);
        }
        for zone in queued {
            fixture.assert_untouched(zone, 3);
        }
    });
}

/// With the mimir-distributed chart's settings, every zone states the count although two of them follow.
fn shrink_a_chain_of_followers(server_side: bool, orders: &[&str]) {
    let fixture = setup().start();

    at_once(orders, |&order| {
        let values = format!("follow=true,order={order}");
        let release = Release::install(&fixture, order, server_side, &values);
        fixture.wait_for_verdict(release.zones()[0], 2, None);

        release.upgrade("--set=replicas=2").succeeds().says(HELD);

        release.assert_shrank_in_turn();
        release.upgrade("--set=replicas=4").succeeds();
        release.wait_until_reached(4);
        for zone in release.zones() {
            let posted = fixture.pods_of(zone).posted();
            assert_eq!(posted, [format!("{zone}-2")], "growing shut a pod down");
        }
    });
}

#[test]
fn one_server_side_upgrade_shrinks_a_chain_of_followers_in_any_order_of_objects() {
    shrink_a_chain_of_followers(true, &["abc", "cba", "bac"]);
}

#[test]
fn one_client_side_upgrade_shrinks_a_chain_of_followers_in_any_order_of_objects() {
    shrink_a_chain_of_followers(false, &["acb", "bca", "cab"]);
}

#[test]
fn helm_meets_no_conflict_after_stepdown_has_scaled_a_mirror() {
    let fixture = setup_with_budgets().start();
    fixture.create_template("db", 3);
    let release = Release::install(&fixture, "db", true, "mirror=db,spacing=0s");

    // The chart's count goes stale, first below the template's and then above it.
    fixture.scale_template("db", 4);
    for zone in release.zones() {
        fixture.wait_for_size(zone, 4);
    }
    release.upgrade("--set=note=second").succeeds().says(HELD);
    for zone in release.zones() {
        assert_eq!(fixture.replicas_of(zone), 4);
        assert_eq!(fixture.pods_of(zone).posted(), NOBODY);
    }

    fixture.scale_template("db", 2);
    release.wait_until_reached(2);
    release.upgrade("--set=replicas=1").succeeds().says(HELD);
    release.wait_until_reached(2);
}

#[test]
fn a_persons_held_request_takes_neither_the_count_nor_the_target_from_helm() {
    let fixture = setup().start();
    let following = Release::install(&fixture, "chain", true, "follow=true");
    fixture.scale("chain-b", 2).succeeds().warns(HELD);
    fixture
        .patch("chain-c", &replicas(2))
        .succeeds()
        .warns(HELD);
    following.upgrade("--set=replicas=2").succeeds();
    following.wait_until_reached(2);

    let release = Release::install(&fixture, "db", true, "mode=deferred");
    for zone in release.zones() {
        fixture.pods_of(zone).on_post(draining());
    }
    release.upgrade("--set=replicas=2").succeeds();
    fixture.scale("db-b", 2).succeeds().warns(DEFERRED);
    fixture
        .patch("db-c", &replicas(2))
        .succeeds()
        .warns(DEFERRED);

    release.upgrade("--set=replicas=3").succeeds();

    for zone in release.zones() {
        assert_cancelled(&fixture, zone, 3);
    }
}
