//! `stepdown status` shows what each rollout group is doing, and what it is waiting for.
//!
//! An [`Observer`] watches the cluster, [`survey`] turns what it sees into a [`report`], and
//! [`screen`] shows each report. This module holds the flags and the loop for `--watch` and
//! `--wait`.

mod plan_waits;
mod render;
mod report;
mod screen;
mod steps;
mod survey;
#[cfg(test)]
mod tests;
mod zones;

use std::{process::ExitCode, sync::Arc, time::Duration};

use clap::Args;
use tokio::time::{Instant, sleep, timeout};

use self::{
    report::{Report, State},
    screen::Screen,
    survey::Survey,
};
use super::{
    kubectl::Connection,
    layout::{clean, span},
    observe::{Observer, Overrides, parse_set, spell_set},
    output::{CANNOT_TELL, Failure, Format},
};
use crate::{
    model::{
        duration::{parse_go, seconds_left},
        index::Index,
        ledger::LedgerName,
        scope::Scope,
        settings::{GROUP, PREPARE},
        workload::{Key, Workload},
    },
    policy::gate::View,
};

/// The pause after each frame, so that a burst of changes does not redraw the screen for each.
const SHORTEST_FRAME: Duration = Duration::from_millis(200);
/// The longest wait for a change before the next frame is drawn anyway.
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

#[derive(Debug, Args)]
#[command(
    after_help = "With --wait, exits with 0 once settled, 1 if time runs out, and 2 if that \
        cannot be told."
)]
pub struct Status {
    /// A rollout group, or sts/NAME for that set's group; without it, every group
    #[arg(value_name = "GROUP", value_parser = Choice::parse)]
    group: Option<Choice>,
    /// Keep the picture up to date
    #[arg(short, long)]
    watch: bool,
    /// Return when everything shown has settled
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, such as 10m
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = parse_go)]
    timeout: Option<Duration>,
    /// Format of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    overrides: Overrides,
}

/// The group that the user asked for, by its own name or by one of its sets.
#[derive(Clone, Debug)]
enum Choice {
    Group(String),
    Set(Key),
}

impl Choice {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            parse_set(text).map(Self::Set)
        } else {
            Ok(Self::Group(text.to_owned()))
        }
    }
}

/// Words the error for a report that would be empty.
fn nothing_found(choice: Option<&Choice>, scope: &Scope) -> String {
    let place = scope.namespace().map_or("any namespace".into(), |name| {
        format!("the namespace {name}")
    });
    match choice {
        None if *scope == Scope::Cluster => format!(
            "stepdown looks after no StatefulSet in {place}. A set opts in with the label {GROUP} \
             or {PREPARE}"
        ),
        None => format!(
            "stepdown looks after no StatefulSet in {place}. Choose another namespace with -n, or \
             all of them with -A"
        ),
        Some(Choice::Group(name)) => format!("there is no rollout group named {name} in {place}"),
        Some(Choice::Set(key)) => format!("no such object: {} in {place}", spell_set(key)),
    }
}

impl Status {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let started = Instant::now();
        let (client, scope) = self.connection.connect().await?;
        let observer = Observer::start(client, &scope, &self.overrides).await?;
        let mut screen = Screen::new(self.output, self.watch);
        loop {
            let changed = observer.services.process.changed();
            let (report, is_current) = self.look(&observer, &scope).await?;
            let code = self.exit_code(&report, is_current, started);
            let is_last = code.is_some();
            // With `--wait` alone, only the last report is shown.
            let has_reader = if self.watch || is_last {
                screen.show(&report, is_last)?
            } else {
                true
            };
            if let Some(code) = code {
                return Ok(ExitCode::from(code));
            }
            // With `--wait` the exit code is the answer, so it goes on even if nobody reads.
            if !has_reader && !self.wait {
                return Ok(ExitCode::SUCCESS);
            }
            // The ages and the time left move on even when nothing changes.
            let _ = timeout(LONGEST_PAUSE, changed).await;
            sleep(SHORTEST_FRAME).await;
        }
    }

    /// Returns the code to exit with after this report, or `None` to go on.
    fn exit_code(&self, report: &Report, is_current: bool, started: Instant) -> Option<u8> {
        if !self.wait {
            return (!self.watch).then_some(0);
        }
        let any_group_is = |state| report.groups.iter().any(|group| group.state == state);
        if is_current && !any_group_is(State::Busy) {
            return Some(if any_group_is(State::Unknown) {
                CANNOT_TELL
            } else {
                0
            });
        }
        let is_late = self
            .timeout
            .is_some_and(|timeout| started.elapsed() >= timeout);
        is_late.then_some(if is_current { 1 } else { CANNOT_TELL })
    }

    /// Builds the report for every namespace, and also returns whether all the watches are live.
    async fn look(&self, observer: &Observer, scope: &Scope) -> Result<(Report, bool), Failure> {
        let mut report = Report::default();
        let mut is_current = true;
        for namespace in observer.services.cache.namespaces() {
            let is_live = observer.services.cache.trust(&namespace).is_ok();
            is_current &= is_live;
            let notes = look_in(
                self.group.as_ref(),
                observer,
                &namespace,
                is_live,
                &mut report,
            )
            .await;
            for note in notes {
                report.notes.push(clean(if *scope == Scope::Cluster {
                    format!("in {namespace}, {note}")
                } else {
                    note
                }));
            }
        }
        if report.groups.is_empty() {
            return Err(Failure::new(nothing_found(self.group.as_ref(), scope)));
        }
        Ok((report, is_current))
    }
}

/// Says why the set's group cannot be called settled, or returns `None` if it is.
pub async fn why_unsettled(observer: &Observer, set: &Workload) -> Option<String> {
    let is_live = observer.services.cache.trust(&set.namespace).is_ok();
    let choice = Choice::Set(set.key.clone());
    let mut report = Report::default();
    let notes = look_in(
        Some(&choice),
        observer,
        &set.namespace,
        is_live,
        &mut report,
    )
    .await;
    match report.groups.first().map(|group| group.state) {
        Some(State::Settled) => None,
        Some(State::Busy) => Some(format!(
            "`stepdown status {}` shows the group as busy",
            spell_set(&set.key)
        )),
        Some(State::Unknown) => Some(notes.into_iter().next().unwrap_or_default()),
        None => Some("the set has gone".to_owned()),
    }
}

/// Whether the user asked to see this group.
fn shows(choice: Option<&Choice>, index: &Index, group: &str, sets: &[Arc<Workload>]) -> bool {
    match choice {
        None => sets.iter().any(|set| survey::is_managed(index, set)),
        Some(Choice::Group(name)) => name == group,
        Some(Choice::Set(key)) => sets.iter().any(|set| set.key == *key),
    }
}

/// Adds one namespace's groups to the report, and returns the notes about that namespace.
async fn look_in(
    choice: Option<&Choice>,
    observer: &Observer,
    namespace: &str,
    is_live: bool,
    report: &mut Report,
) -> Vec<String> {
    let shown = |index: &Index| {
        let mut groups = survey::groups(index);
        groups.retain(|name, sets| shows(choice, index, name, sets));
        groups
    };
    if observer.services.cache.read(namespace, shown).is_empty() {
        return Vec::new();
    }
    let tracked = observer.tracked(namespace).await;
    let server = observer.server(namespace);
    let mut notes = Vec::from_iter(observer.blind_spot(namespace).await);
    if !is_live {
        notes.push("the API server has stopped answering, so this is out of date".to_owned());
    }
    // The notes so far each mean that we may be missing something, so no group counts as
    // settled.
    let is_blind = !notes.is_empty();
    if let Err(failure) = &tracked {
        notes.push(format!("the zone tracker cannot be read: {failure}"));
    }
    notes.extend(observer.hidden_budgets(namespace));
    let hidden_plans = observer.hidden_drain_plans(namespace);
    let mut names_a_plan = false;

    let config = &server.config;
    let tracked = tracked.unwrap_or_default();
    if let Some(left) = observer.quiet_period(namespace) {
        let left = span(seconds_left(left));
        notes.push(format!(
            "the ledger was once rebuilt; its quiet period is over, or will be within {left}"
        ));
    }
    observer.services.cache.read(namespace, |index| {
        for (name, sets) in shown(index) {
            let ledger = sets
                .first()
                .map(|set| LedgerName::of(set))
                .unwrap_or_default();
            let copy = index.ledgers.get_or_empty(&ledger);
            let now = &observer.services.process.now(&copy);
            let survey = Survey {
                view: View {
                    index,
                    ledger: &copy.ledger,
                    now,
                    grace: config.grace,
                },
                tracked: &tracked,
                rollouts: config.rollouts.is_some(),
                rules: config.rules,
                evictions: config.evictions,
                sees_drain_plans: hidden_plans.is_none(),
            };
            names_a_plan |= sets.iter().any(|set| set.settings.drain_plan().is_some());
            let mut group = survey.group(namespace, &name, &sets);
            if is_blind && group.state == State::Settled {
                group.state = State::Unknown;
            }
            report.groups.push(group);
        }
    });
    if let Some(why) = hidden_plans.filter(|_| names_a_plan) {
        notes.push(format!("{why}, so an unknown or invalid plan is not shown"));
    }
    notes.extend(server.caveat());
    notes
}
