//! Looks into the ledgers that stepdown has stored, for the few tests that are about them.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::Value;

use super::{Fixture, items, text};

const API: &str = "coordination.k8s.io/v1";

/// The ledger in a Lease, or null if it cannot be parsed.
pub fn ledger_in(lease: &Value) -> Value {
    let stored = text(lease, "/metadata/annotations/stepdown.dev~1ledger");
    let ledger: Value = serde_json::from_str(stored).unwrap_or_default();
    // A large one is compressed.
    let Some(packed) = ledger["gzip"].as_str() else {
        return ledger;
    };
    let packed = BASE64_STANDARD.decode(packed).unwrap_or_default();
    serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap_or_default()
}

fn record_in(lease: &Value, set: &str) -> Value {
    ledger_in(lease)["sets"][format!("statefulsets.apps/{set}")].clone()
}

impl Fixture {
    /// The Leases of the namespace's ledgers: the root's and those of the groups.
    pub fn ledger_leases(&self) -> Vec<Value> {
        let list = self
            .api()
            .get(&self.path(API, "leases?labelSelector=stepdown.dev/ledger"));
        items(&list, "/items").to_vec()
    }

    pub fn lease_path(&self, lease: &Value) -> String {
        self.path(API, &format!("leases/{}", text(lease, "/metadata/name")))
    }

    /// The Lease that holds the set's record.
    #[track_caller]
    pub fn lease_of(&self, set: &str) -> Value {
        let mut leases = self.ledger_leases().into_iter();
        leases
            .find(|lease| !record_in(lease, set).is_null())
            .expect("a record of the set")
    }

    /// The set's stored record, or null if it has none.
    pub fn record_of(&self, set: &str) -> Value {
        let mut records = self
            .ledger_leases()
            .into_iter()
            .map(|lease| record_in(&lease, set));
        records.find(|record| !record.is_null()).unwrap_or_default()
    }

    /// The stored disruptions of every set, each of which names its set as its zone.
    pub fn disruptions(&self) -> Vec<Value> {
        let mut disruptions = Vec::new();
        for lease in self.ledger_leases() {
            for record in ledger_in(&lease)["sets"]
                .as_object()
                .into_iter()
                .flat_map(|sets| sets.values())
            {
                disruptions.extend_from_slice(items(record, "/disruptions"));
            }
        }
        disruptions
    }
}
