//! Finds the set that a follower follows. Sets that follow each other in a circle follow nobody.
//!
//! The server asks about one set at a time, with [`followed`]. The doctor asks about every set, so
//! it finds all [`Cycles`] once, and does not walk a chain again for each of its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{
    following::{self, LEADER, Source},
    index::Index,
    settings::Invalid,
    workload::{Key, Workload},
};

/// Returns the set of this name that `set` follows. `set` may be newer than the index's copy.
pub fn followed<'a>(
    index: &'a Index,
    set: &Workload,
    name: &str,
) -> Result<&'a Arc<Workload>, Invalid> {
    let leader = named(index, set, name)?;
    // The chain may run into a circle that this set is not part of.
    let mut seen = BTreeSet::new();
    let mut chain = std::iter::successors(Some(leader), |member| leader_of(index, member))
        .take_while(|member| seen.insert(&member.key));
    if chain.any(|member| member.key == set.key) {
        return Err(cycle(name));
    }
    Ok(leader)
}

/// The sets of one namespace that follow each other in a circle.
pub struct Cycles<'a> {
    index: &'a Index,
    members: BTreeSet<&'a Key>,
}

impl<'a> Cycles<'a> {
    pub fn of(index: &'a Index) -> Self {
        let next = |key: &Key| Some(&leader_of(index, index.sets.get(key)?)?.key);
        Self {
            index,
            members: on_cycles(index.sets.keys(), next),
        }
    }

    /// Fails as [`followed`] does, for a set that is in the index.
    pub fn check(&self, set: &Workload, name: &str) -> Result<(), Invalid> {
        named(self.index, set, name)?;
        if self.members.contains(&set.key) {
            return Err(cycle(name));
        }
        Ok(())
    }
}

fn named<'a>(index: &'a Index, set: &Workload, name: &str) -> Result<&'a Arc<Workload>, Invalid> {
    let invalid = |why| Invalid::value(LEADER, name, why);
    match index.member(set.settings.group().unwrap_or_default(), name) {
        None => Err(invalid("the rollout group has no set of that name")),
        Some(leader) if leader.why_undecodable.is_some() => {
            Err(invalid("that set cannot be decoded"))
        }
        Some(leader) => Ok(leader),
    }
}

fn leader_of<'a>(index: &'a Index, set: &Workload) -> Option<&'a Arc<Workload>> {
    match following::source(set) {
        Ok(Some(Source::Set(name))) => index.member(set.settings.group()?, &name),
        _ => None,
    }
}

fn cycle(name: &str) -> Invalid {
    Invalid::value(LEADER, name, "the leaders form a cycle")
}

/// Returns the nodes from which `next` leads back to themselves. It calls `next` once for each.
fn on_cycles<'a, T: Ord>(
    nodes: impl Iterator<Item = &'a T>,
    mut next: impl FnMut(&'a T) -> Option<&'a T>,
) -> BTreeSet<&'a T> {
    let mut first_reached_by = BTreeMap::new();
    let mut members = BTreeSet::new();
    for (walk, start) in nodes.enumerate() {
        let mut path = Vec::new();
        let mut current = Some(start);
        while let Some(node) = current {
            if let Some(&earlier) = first_reached_by.get(node) {
                // What lies beyond a node of an earlier walk is known already.
                if earlier == walk {
                    members.extend(path.into_iter().skip_while(|passed| *passed != node));
                }
                break;
            }
            first_reached_by.insert(node, walk);
            path.push(node);
            current = next(node);
        }
    }
    members
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::{update::Update, workload::Kind},
        testing::fixtures,
    };

    #[test]
    fn each_link_of_a_long_chain_or_circle_is_followed_once() {
        let nodes: Vec<usize> = (0..1000).collect();
        for (after_last, on_cycle) in [(None, 0), (nodes.first(), 1000), (nodes.get(990), 10)] {
            let mut links = 0;
            let members = on_cycles(nodes.iter().rev(), |node| {
                links += 1;
                nodes.get(node + 1).or(after_last)
            });
            assert_eq!(members.len(), on_cycle);
            assert_eq!(links, 1000);
        }
    }

    proptest! {
        #[test]
        fn the_doctor_and_the_server_agree_on_who_can_follow(
            leaders in prop::collection::vec(0..9_usize, 1..8),
        ) {
            let mut index = Index::default();
            let mut followers = Vec::new();
            for (number, leader) in leaders.iter().enumerate() {
                let name = format!("s{leader}");
                let set = fixtures::set(&format!("s{number}"), 1).annotated(LEADER, &name);
                index.update_sets(Kind::StatefulSet, Update::Apply(set.clone()));
                followers.push((set, name));
            }
            let cycles = Cycles::of(&index);
            for (set, name) in &followers {
                prop_assert_eq!(cycles.check(set, name), followed(&index, set, name).map(drop));
            }
        }
    }
}
