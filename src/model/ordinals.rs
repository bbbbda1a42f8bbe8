//! Which pods a set wants. Ordinals are kept as ranges, so that two billion replicas cost no more than two.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The number at the end of a pod's name. Wide enough that a start, a count and holes never overflow it.
pub type Ordinal = u64;

/// A set of ordinals: sorted ranges that are not empty and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<Ordinal>>")]
pub struct Ordinals(Vec<Range<Ordinal>>);

impl Ordinals {
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<Ordinal>>) -> Self {
        let mut sorted: Vec<_> = ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        sorted.sort_by_key(|range| range.start);
        let mut merged: Vec<Range<Ordinal>> = Vec::new();
        for range in sorted {
            match merged.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        Self(merged)
    }

    /// Every ordinal that a pod can have.
    pub fn all() -> Self {
        Self::from_ranges(Some(0..Ordinal::MAX))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.count_below(Ordinal::MAX)
    }

    /// How many ranges they take.
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    pub fn count_below(&self, limit: Ordinal) -> u64 {
        self.0
            .iter()
            .map(|range| range.end.min(limit).saturating_sub(range.start))
            .sum()
    }

    pub fn contains(&self, ordinal: Ordinal) -> bool {
        let index = self.0.partition_point(|range| range.end <= ordinal);
        self.0
            .get(index)
            .is_some_and(|range| range.contains(&ordinal))
    }

    /// Lazily, in ascending order. Bound it: there may be billions.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Ordinal> + '_ {
        self.0.iter().cloned().flatten()
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::from_ranges(self.0.iter().chain(&other.0).cloned())
    }

    /// The ordinals that are in both.
    pub fn within(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    /// Returns whether the ordinal was there.
    pub fn remove(&mut self, ordinal: Ordinal) -> bool {
        let was_there = self.contains(ordinal);
        if was_there {
            *self = self.without(&Self::from_iter([ordinal]));
        }
        was_there
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for range in &self.0 {
            let mut start = range.start;
            let first = other.0.partition_point(|hole| hole.end <= range.start);
            for hole in other
                .0
                .iter()
                .skip(first)
                .take_while(|hole| hole.start < range.end)
            {
                kept.push(start..hole.start);
                start = hole.end;
            }
            kept.push(start..range.end);
        }
        Self::from_ranges(kept)
    }

    fn lowest(&self, mut count: u64) -> Self {
        Self::from_ranges(self.0.iter().map(|range| {
            let taken = count.min(range.end - range.start);
            count -= taken;
            range.start..range.start + taken
        }))
    }
}

impl From<Vec<Range<Ordinal>>> for Ordinals {
    fn from(ranges: Vec<Range<Ordinal>>) -> Self {
        Self::from_ranges(ranges)
    }
}

impl FromIterator<Ordinal> for Ordinals {
    fn from_iter<T: IntoIterator<Item = Ordinal>>(ordinals: T) -> Self {
        Self::from_ranges(
            ordinals
                .into_iter()
                .map(|ordinal| ordinal..ordinal.saturating_add(1)),
        )
    }
}

/// The fields of a spec that decide its ordinals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub replicas: u32,
    pub start: u32,
    pub reserved: Ordinals,
}

impl Shape {
    /// Counts up from the start, skips what is reserved, and stops after `replicas`.
    pub fn wanted(&self) -> Ordinals {
        Ordinals::from_ranges(Some(self.start.into()..Ordinal::MAX))
            .without(&self.reserved)
            .lowest(self.replicas.into())
    }

    /// The ordinals that a change to `new` takes away.
    pub fn departing(&self, new: &Self) -> Ordinals {
        self.wanted().without(&new.wanted())
    }

    /// The shape as Kruise reads it while its feature gate for `ordinals.start` is off.
    pub fn without_start(&self) -> Self {
        Self {
            start: 0,
            ..self.clone()
        }
    }

    pub fn with_replicas(&self, replicas: u32) -> Self {
        Self {
            replicas,
            ..self.clone()
        }
    }
}

/// The ordinal in `<prefix>-<ordinal>`, spelt as the StatefulSet controller spells it.
pub fn ordinal_in(name: &str, prefix: &str) -> Option<Ordinal> {
    let digits = name.strip_prefix(prefix)?.strip_prefix('-')?;
    let canonical = digits.bytes().all(|byte| byte.is_ascii_digit())
        && (digits == "0" || !digits.starts_with('0'));
    digits.parse().ok().filter(|_| canonical)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn shape(replicas: u32, start: u32) -> Shape {
        Shape {
            replicas,
            start,
            reserved: Ordinals::default(),
        }
    }

    fn departing(old: &Shape, new: &Shape) -> Vec<Ordinal> {
        old.departing(new).iter().collect()
    }

    #[test]
    fn departing_pods_follow_the_start_ordinal() {
        assert_eq!(departing(&shape(4, 2), &shape(3, 2)), [5]);
        assert_eq!(departing(&shape(3, 0), &shape(3, 2)), [0, 1]);
        assert_eq!(departing(&shape(3, 2), &shape(5, 0)), [0; 0]);
        assert_eq!(departing(&shape(2, 0), &shape(0, 0)), [0, 1]);
    }

    #[test]
    fn the_largest_count_is_one_range() {
        let all = shape(2_147_483_647, 2_147_483_647).departing(&shape(0, 0));
        assert_eq!((all.0.len(), all.len()), (1, 2_147_483_647));
    }

    #[test]
    fn only_the_controllers_spelling_is_an_ordinal() {
        assert_eq!(ordinal_in("db-10", "db"), Some(10));
        assert_eq!(ordinal_in("db-0", "db"), Some(0));
        for name in [
            "db-01",
            "db-+1",
            "db-",
            "db-a-1",
            "db1",
            "dbx-1",
            "db-99999999999999999999999",
        ] {
            assert_eq!(ordinal_in(name, "db"), None, "{name}");
        }
    }

    fn shape_and_naive_ordinals() -> impl Strategy<Value = (Shape, BTreeSet<Ordinal>)> {
        (
            0..12u32,
            0..8u32,
            prop::collection::vec((0..24u64, 0..5u64), 0..5),
        )
            .prop_map(|(replicas, start, holes)| {
                let holes: Vec<_> = holes
                    .into_iter()
                    .map(|(from, width)| from..from + width)
                    .collect();
                let naive =
                    (u64::from(start)..).filter(|n| !holes.iter().any(|hole| hole.contains(n)));
                let naive = naive.take(replicas as usize).collect();
                (
                    Shape {
                        replicas,
                        start,
                        reserved: Ordinals::from_ranges(holes),
                    },
                    naive,
                )
            })
    }

    proptest! {
        #[test]
        fn ranges_agree_with_counting_one_by_one(
            (old, old_naive) in shape_and_naive_ordinals(),
            (new, new_naive) in shape_and_naive_ordinals(),
        ) {
            let expected: Vec<_> = old_naive.difference(&new_naive).copied().collect();
            let actual = old.departing(&new);
            prop_assert_eq!(&actual, &expected.iter().copied().collect());
            prop_assert_eq!(actual.iter().collect::<Vec<_>>(), expected.clone());
            for ordinal in 0..60 {
                prop_assert_eq!(actual.contains(ordinal), expected.contains(&ordinal));
                prop_assert_eq!(actual.count_below(ordinal), expected.iter().filter(|n| **n < ordinal).count() as u64);
            }
        }
    }
}
