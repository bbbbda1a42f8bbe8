//! A count of the pods that are down, which the gate holds to a limit and a refusal spells out.

use std::fmt;

use crate::model::names::first_few;

/// The pods that a budget counts as down.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Down {
    /// These are unready or terminating.
    pub not_ready: u32,
    /// These are ready, but not yet for as long as the budget asks.
    pub settling: u32,
    /// The names of the ready pods that an eviction or a rollout has been allowed to take.
    pub reserved: Vec<String>,
    /// These are expected, and absent.
    pub unknown: u32,
}

impl Down {
    pub fn total(&self) -> u32 {
        [self.not_ready, self.settling, self.reserved(), self.unknown]
            .into_iter()
            .fold(0, u32::saturating_add)
    }

    pub(super) fn when_to_retry(&self) -> &'static str {
        if self.total() == 1 {
            "Retry when that pod has recovered."
        } else {
            "Retry when those pods have recovered."
        }
    }

    fn reserved(&self) -> u32 {
        self.reserved.len().try_into().unwrap_or(u32::MAX)
    }
}

impl fmt::Display for Down {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = first_few(&self.reserved);
        let reserved = format!("reserved for an eviction or a rollout ({names})");
        let mut parts = Vec::new();
        for (count, state) in [
            (self.not_ready, "not ready"),
            (self.settling, "not ready for long enough"),
            (self.reserved(), &reserved),
            (self.unknown, "unknown"),
        ] {
            match count {
                0 => {}
                1 => parts.push(format!("1 pod {state}")),
                _ => parts.push(format!("{count} pods {state}")),
            }
        }
        f.write_str(&parts.join(", "))
    }
}
