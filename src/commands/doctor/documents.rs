//! Collects the Kubernetes objects in manifests, for [`super::files`]. [`super::syntax`] parses each
//! document, and this module picks out the objects, also from lists. The input's size is bounded.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    allowance::{Allowance, Exceeded},
    inventory::{Inventory, Object, WITHOUT_NAMESPACE},
    syntax,
};
use crate::{
    commands::json::{items, text},
    model::{Timestamp, scope::Scope},
};

/// The limit on the size of all input together.
pub const MOST_BYTES: usize = 16 << 20;

/// Why a value that was parsed cannot be used.
#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("it lacks apiVersion or kind")]
    Untyped,
    #[error("it is not a Kubernetes object")]
    NotAnObject,
    #[error(transparent)]
    TooLarge(#[from] Exceeded),
}

/// The objects parsed so far, and how much of each limit they have used.
#[derive(Default)]
pub struct Documents {
    objects: Vec<Object>,
    bytes: usize,
    allowance: Allowance,
}

impl Documents {
    /// Parses one file's contents. An error names the file and the document.
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<(), String> {
        self.bytes += bytes.len();
        if self.bytes > MOST_BYTES {
            return Err(format!(
                "{file}: the input is larger than {} MiB",
                MOST_BYTES >> 20
            ));
        }
        // This reads UTF-16 if a byte order mark says so. It replaces bytes that are invalid, which
        // does no harm, since nothing that is checked lies outside ASCII.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // The YAML parser would take this character for the end, and pass over what follows.
        if text.contains('\0') {
            return Err(format!(
                "{file}: it holds a NUL character, which YAML and JSON forbid, so save it as UTF-8 text"
            ));
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        for (index, document) in syntax::split(&text).enumerate() {
            let source = format!("{file}, document {}", index + 1);
            let in_document = |why| format!("{source}: {why}");
            let value = document.parse(&mut self.allowance).map_err(in_document)?;
            self.keep(value, &source)
                .map_err(|why| in_document(why.to_string()))?;
        }
        Ok(())
    }

    /// Keeps a value if it is a Kubernetes object, or the objects in it if it is a list.
    fn keep(&mut self, mut json: Value, source: &str) -> Result<(), Unusable> {
        let is_list = text(&json, "/kind").ends_with("List") && json.get("items").is_some();
        match (json["apiVersion"].is_string(), json["kind"].is_string()) {
            _ if json.is_null() => {}
            _ if is_list => {
                let mut list_items = json["items"].take();
                self.give_type_to(&mut list_items, &json)?;
                self.keep(list_items, source)?;
            }
            (true, true) => {
                self.allowance.spend(2 * size_of::<Object>())?;
                self.allowance.spend_on_string(source)?;
                self.objects.push(Object {
                    json,
                    source: source.to_owned(),
                });
            }
            _ => match json {
                Value::Array(list) => list
                    .into_iter()
                    .try_for_each(|item| self.keep(item, source))?,
                // A map without metadata is not meant as an object. It may be a chart's values.
                Value::Object(map) if !map.contains_key("metadata") => {}
                Value::Object(_) => return Err(Unusable::Untyped),
                _ => return Err(Unusable::NotAnObject),
            },
        }
        Ok(())
    }

    /// The items of a typed list, such as a `StatefulSetList`, need not say what they are. This
    /// gives them the list's version and kind.
    fn give_type_to(&mut self, list_items: &mut Value, list: &Value) -> Result<(), Exceeded> {
        let kind = text(list, "/kind").trim_end_matches("List");
        if kind.is_empty() {
            return Ok(());
        }
        let fields = [
            ("apiVersion", list["apiVersion"].as_str()),
            ("kind", Some(kind)),
        ];
        let list_items = list_items.as_array_mut().into_iter().flatten();
        for item in list_items.filter_map(Value::as_object_mut) {
            for (key, value) in fields {
                if let Some(value) = value.filter(|_| !item.contains_key(key)) {
                    self.allowance.spend_on_entry(item.len(), key)?;
                    self.allowance.spend_on_string(value)?;
                    item.insert(key.into(), value.into());
                }
            }
        }
        Ok(())
    }

    /// Objects that name no namespace get the given one, or else the only one that the others name.
    pub fn into_inventory(mut self, namespace: Option<&str>) -> Result<Inventory, String> {
        if self.objects.is_empty() {
            return Err("the input holds no Kubernetes object".into());
        }
        let named = self.objects.iter().flat_map(|object| {
            let services = items(&object.json, "/webhooks")
                .iter()
                .map(|webhook| text(webhook, "/clientConfig/service/namespace"));
            services.chain([object.namespace()])
        });
        let named: BTreeSet<_> = named.filter(|name| !name.is_empty()).collect();
        let only_named = named.first().copied().filter(|_| named.len() == 1);
        let default = namespace.or(only_named).unwrap_or("default").to_owned();
        for object in &mut self.objects {
            let is_cluster_scoped = WITHOUT_NAMESPACE.iter().any(|kind| object.is(*kind));
            if let Some(metadata) = object
                .json
                .get_mut("metadata")
                .and_then(Value::as_object_mut)
            {
                if is_cluster_scoped {
                    metadata.remove("namespace");
                } else if metadata
                    .get("namespace")
                    .is_none_or(|name| name.is_null() || name == "")
                {
                    self.allowance
                        .spend_on_string(&default)
                        .map_err(|error| error.to_string())?;
                    metadata.insert("namespace".into(), default.as_str().into());
                }
            }
        }
        Ok(Inventory {
            objects: self.objects,
            ..Inventory::new(false, Scope::Cluster, Timestamp::UNIX_EPOCH)
        })
    }
}

#[cfg(test)]
impl Documents {
    pub fn with_allowance(allowance: Allowance) -> Self {
        Self {
            allowance,
            ..Self::default()
        }
    }
}
