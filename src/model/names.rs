//! Checks names against Kubernetes' rules, and words names and lists of names for messages.

/// How many names a message spells out before it counts the rest.
const SPELT_OUT: usize = 5;

/// Whether this is a valid name for a namespace, or one part of a host's name (RFC 1123).
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_spelt_like_a_label(name)
}

/// Whether this is a host's name in lower case.
pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// Whether Kubernetes accepts this name for a pod, a set, a Secret and most other objects. Unlike DNS,
/// it does not limit the length of the parts between dots.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_spelt_like_a_label)
}

fn is_spelt_like_a_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !name.is_empty() && name.bytes().all(allowed) && !name.starts_with('-') && !name.ends_with('-')
}

/// Displays as ` (zone a)`, to follow a name, or as nothing if the zone is unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InZone(pub Option<String>);

impl std::fmt::Display for InZone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some(zone) => write!(f, " (zone {})", super::text::excerpt(zone, 63)),
            None => Ok(()),
        }
    }
}

/// Words a count of things whose plural ends in s: `1 pod`, `2 pods`.
pub fn counted(count: u32, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Joins names for a message, and cuts a long list short: `a, b, c, d, e and 7 more`.
pub fn first_few<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    first_few_of(names, SPELT_OUT, ", ")
}

/// Does the same as [`first_few`], with a given limit and separator.
pub fn first_few_of<T: AsRef<str>>(
    items: impl IntoIterator<Item = T>,
    limit: usize,
    separator: &str,
) -> String {
    let mut items = items.into_iter();
    let shown: Vec<T> = items.by_ref().take(limit).collect();
    let shown = shown
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(separator);
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        assert_eq!(
            [0, 1, 2].map(|count| counted(count, "pod")),
            ["0 pods", "1 pod", "2 pods"]
        );
    }

    #[test]
    fn a_long_list_is_cut_and_counted() {
        assert_eq!(first_few(["a", "b"]), "a, b");
        assert_eq!(
            first_few(["a", "b", "c", "d", "e", "f", "g"]),
            "a, b, c, d, e and 2 more"
        );
    }
}
