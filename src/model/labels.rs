//! An object's labels, packed into one allocation. Every cached pod has a set of them, so a map
//! would take much of the cache's memory.

/// A set of labels, stored as `key=value,` for each. Kubernetes allows neither separator in a key
/// or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.split(',');
        pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }

    /// Whether these labels include every label of the selector.
    pub fn contains_all(&self, selector: &Self) -> bool {
        selector
            .iter()
            .all(|(key, value)| self.get(key) == Some(value))
    }

    /// Spells these labels as a `labelSelector` that requires all of them.
    pub fn as_selector(&self) -> &str {
        self.0.trim_end_matches(',')
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<T: IntoIterator<Item = (K, V)>>(pairs: T) -> Self {
        let mut packed = String::new();
        for (key, value) in pairs {
            // Only an object that the API server never accepted holds a separator. It must not
            // become two labels.
            for (text, separator) in [(key.as_ref(), '='), (value.as_ref(), ',')] {
                if text.bytes().any(|byte| matches!(byte, b',' | b'=')) {
                    packed.push_str(&text.replace([',', '='], "?"));
                } else {
                    packed.push_str(text);
                }
                packed.push(separator);
            }
        }
        Self(packed.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_become_another_label() {
        let labels: Labels = [("a", "1,b=2"), ("empty", "")].into_iter().collect();
        assert_eq!(
            (labels.get("a"), labels.get("b"), labels.get("empty")),
            (Some("1?b?2"), None, Some(""))
        );
    }
}
