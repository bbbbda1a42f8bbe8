//! Holds the source to the layers that `lib.rs` lists.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn source_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| source_files(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some() => vec![path.to_owned()],
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The modules in the order of `lib.rs`, each with its files' names and their code without its tests.
pub(super) fn layers() -> Vec<(String, Vec<(PathBuf, String)>)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declaration = Regex::new(r"(?m)^mod (\w+);").unwrap();
    let read = |file: PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // A comment may link to any module.
        let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
        (file, lines.collect::<Vec<_>>().join("\n"))
    };
    let is_test = |file: &PathBuf| {
        file.strip_prefix(&source)
            .unwrap()
            .iter()
            .any(|part| part == "tests" || part == "tests.rs")
    };
    let modules = declaration
        .captures_iter(include_str!("../lib.rs"))
        .map(|found| found[1].to_owned());
    let layer = |module: String| {
        let files = source_files(&source.join(&module))
            .into_iter()
            .filter(|file| !is_test(file));
        (module, files.map(read).collect())
    };
    modules.map(layer).collect()
}

#[test]
fn each_module_imports_only_those_below_it_and_none_imports_the_tests() {
    let import = Regex::new(r"(?s)use crate::\{(.*?)\};|crate::(\w+)").unwrap();
    let innermost = Regex::new(r"::\{[^{}]*\}").unwrap();
    let layers = layers();
    let names: Vec<_> = layers.iter().map(|(name, _)| name.as_str()).collect();
    let mut checked = 0;
    for (level, (_, files)) in layers
        .iter()
        .enumerate()
        .filter(|(_, (name, _))| name != "testing")
    {
        for (file, code) in files {
            for found in import.captures_iter(code) {
                let mut paths = found.extract::<1>().1[0].to_owned();
                while innermost.is_match(&paths) {
                    paths = innermost.replace_all(&paths, "").into_owned();
                }
                let modules = paths
                    .split(',')
                    .filter_map(|path| path.trim().split("::").next());
                for module in modules.filter(|module| !module.is_empty()) {
                    assert!(
                        module != "testing" && names[level..].contains(&module),
                        "{} imports {module}",
                        file.display()
                    );
                    checked += 1;
                }
            }
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
}

#[test]
fn the_model_and_the_policy_know_no_runtime_and_no_clock() {
    let impure = Regex::new(
        r"tokio::|hyper::|kube::|std::(fs|env|thread)|(Instant|SystemTime|Timestamp)::now",
    )
    .unwrap();
    let pure = layers()
        .into_iter()
        .filter(|(name, _)| name == "model" || name == "policy");
    let files: Vec<_> = pure.flat_map(|(_, files)| files).collect();
    assert!(files.len() > 30);
    for (file, code) in files {
        assert_eq!(
            impure.find(&code).map(|found| found.as_str()),
            None,
            "{}",
            file.display()
        );
    }
}
