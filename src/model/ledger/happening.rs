//! What a transition did that people should hear of. Logs, metrics and Events are all made from these.

use crate::model::ordinals::Ordinal;

#[derive(Clone, Debug, PartialEq)]
pub enum Happening {
    Prepared(Vec<Ordinal>),
    /// Admitted without having acknowledged, by the override.
    Skipped(Vec<Ordinal>),
    /// The request was denied, with this reason.
    Refused(String),
    /// Accepted in deferred mode, with this target.
    Deferred(u32),
    /// A deferred scale-down cannot be carried out yet, for this reason.
    Waiting(String),
    /// The scale-down will not happen, for this reason.
    Abandoned(String),
    Committed(Vec<Ordinal>),
    /// Committed, yet the set's controller does not delete the pods.
    Stalled(Vec<Ordinal>),
    Undone(Vec<Ordinal>),
    /// The pod stays, may be prepared, and will get no further DELETE, for this reason.
    CannotUndo(Ordinal, String),
}

impl Happening {
    /// `make(ordinals)`, unless there are none.
    pub fn of(make: fn(Vec<Ordinal>) -> Self, ordinals: Vec<Ordinal>) -> Option<Self> {
        (!ordinals.is_empty()).then(|| make(ordinals))
    }
}
