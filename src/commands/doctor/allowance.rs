//! Bounds the memory that parsed manifests take, for [`super::documents`].
//!
//! The size of a file says little about that: `{"a":1}` is 7 bytes of text, and about 700 bytes as
//! a [`Value`]. So each value is paid for while it is built, and the parser stops at the limit.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The limit on the memory that all parsed input takes together.
pub const MOST_MEMORY: usize = 256 << 20;
/// A map is a B-tree. Each of its nodes has room for 11 entries, however few it holds.
const NODE_BYTES: usize = 11 * (size_of::<String>() + size_of::<Value>()) + 24;
/// Once a node has been split, it may hold as few entries as this.
const ENTRIES_PER_NODE: usize = 6;
/// A list doubles its room as it grows, so up to half of that room is unused.
const ITEM_BYTES: usize = 2 * size_of::<Value>();
/// The allocator rounds the size of each string up, by about this much.
const STRING_BYTES: usize = 16;

/// The input needs more memory than [`MOST_MEMORY`].
#[derive(Debug, thiserror::Error)]
#[error(
    "the input takes more than {} MiB of memory once it is parsed, so check fewer objects at a time",
    MOST_MEMORY >> 20
)]
pub struct Exceeded;

/// Counts the memory that has been taken. As a [`DeserializeSeed`], it builds one [`Value`] from
/// JSON or YAML and counts that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    spent: usize,
}

impl Allowance {
    pub fn spend(&mut self, bytes: usize) -> Result<(), Exceeded> {
        self.spent = self.spent.saturating_add(bytes);
        self.check()
    }

    /// Fails if the limit has been passed. That tells why a parser has stopped.
    pub fn check(self) -> Result<(), Exceeded> {
        if self.spent > MOST_MEMORY {
            return Err(Exceeded);
        }
        Ok(())
    }

    /// Pays for one more entry in a map that has `entries`, apart from the entry's value.
    pub fn spend_on_entry(&mut self, entries: usize, key: &str) -> Result<(), Exceeded> {
        if entries.is_multiple_of(ENTRIES_PER_NODE) {
            self.spend(NODE_BYTES)?;
        }
        self.spend_on_string(key)
    }

    /// Pays for one more place in a list.
    pub fn spend_on_item(&mut self) -> Result<(), Exceeded> {
        self.spend(ITEM_BYTES)
    }

    pub fn spend_on_string(&mut self, text: &str) -> Result<(), Exceeded> {
        self.spend(STRING_BYTES + text.len())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Allowance {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// A number, a boolean or a null costs nothing beyond its place in a list or a map.
impl<'de> Visitor<'de> for &mut Allowance {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.spend_on_string(text).map_err(E::custom)?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.spend_on_item().map_err(Error::custom)?;
            list.push(item);
        }
        // Even a list of one item has room for four by now.
        list.shrink_to_fit();
        Ok(Value::Array(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            self.spend_on_entry(map.len(), &key)
                .map_err(Error::custom)?;
            map.insert(key, entries.next_value_seed(&mut *self)?);
        }
        Ok(Value::Object(map))
    }
}

#[cfg(test)]
impl Allowance {
    /// An allowance that has only this much left, so that a test need not fill all of it.
    pub fn with_only(bytes: usize) -> Self {
        Self {
            spent: MOST_MEMORY - bytes,
        }
    }
}
