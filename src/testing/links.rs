//! Tests that every relative link in the README and the manual leads to a file, and to a heading
//! if it names one.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// Returns a page without its blocks of code, in which `#` begins a comment and not a heading.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    let fence = Regex::new(r"(?m)^ *```").unwrap();
    fence.split(&text).step_by(2).collect()
}

/// Returns the anchors that GitHub gives to the headings.
fn anchors(prose: &str) -> BTreeSet<String> {
    let heading = Regex::new(r"(?m)^#+ (.*)").unwrap();
    let dropped = Regex::new(r"\]\([^)]*\)|[^\w -]").unwrap();
    let mut anchors = BTreeSet::new();
    for found in heading.captures_iter(prose) {
        let words = dropped.replace_all(found[1].trim(), "").to_lowercase();
        let first = words.replace(' ', "-");
        // A heading that is repeated gets a number.
        let mut anchor = first.clone();
        let mut repeats = 0;
        while !anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{first}-{repeats}");
        }
    }
    anchors
}

/// Returns the targets of a page's relative links, both inline and by reference.
fn relative_links(page: &Path) -> Vec<String> {
    let code = Regex::new(r"`[^`]*`").unwrap();
    let link = Regex::new(r"(?m)(?:\]\(|^\[[^\]]+\]: +)([^)\s]+)").unwrap();
    link.captures_iter(&code.replace_all(&prose(page), "code"))
        .map(|found| found[1].to_owned())
        .filter(|target| !target.contains(':'))
        .collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.parent().unwrap().join(file),
    };
    match anchor {
        "" => target.exists(),
        _ => target.is_file() && anchors(&prose(&target)).contains(anchor),
    }
}

#[test]
fn every_relative_link_in_the_manual_resolves() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = pages_under(&root.join("docs"));
    pages.push(root.join("README.md"));
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in pages {
        for link in relative_links(&page) {
            checked += 1;
            if !resolves(&page, &link) {
                let name = page.strip_prefix(root).unwrap().display();
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(checked > 100, "only {checked} links were found");
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn a_link_to_a_missing_file_or_heading_does_not_resolve() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("a.md");
    let text = "# A pod's `zone`\n## Twice\n## Twice\n```sh\n# comment\n```\n\
        [1](#a-pods-zone) [2](a.md#twice-1) [3](b.md) [4](#comment) [5](a.md#twice-2)\n\
        `[6](code.md)` [7](https://example.com/)\n";
    fs::write(&page, text).unwrap();
    let mut links = relative_links(&page);
    links.retain(|link| !resolves(&page, link));
    assert_eq!(links, ["b.md", "#comment", "a.md#twice-2"]);
}
