//! `stepdown doctor -f` at the end of a pipeline, as in CI.

use tempfile::tempdir;

use crate::shell::shell;

const DOCTOR: &str = concat!(env!("CARGO_BIN_EXE_stepdown"), " doctor");

#[test]
fn all_that_is_shipped_has_no_finding() {
    let (home, helm) = (
        tempdir().unwrap(),
        "helm template guard manifests/chart --include-crds -n mimir",
    );
    for render in [
        "kubectl kustomize manifests".to_owned(),
        helm.to_owned(),
        format!("{helm} -f tests/fixtures/every-option.yaml"),
        format!("{helm} --set 'namespaces={{*}}'"),
    ] {
        let outcome = shell(home.path(), &format!("{render} | {DOCTOR} -f -"));
        outcome.succeeds().says("No findings.");
        assert!(
            ["server:", "rbac:", "registrations:"]
                .iter()
                .all(|skipped| !outcome.stdout.contains(skipped)),
            "{outcome}"
        );
    }
    shell(home.path(), &format!("{DOCTOR} -f manifests"))
        .succeeds()
        .says("did not enter manifests/chart");
}

#[test]
fn the_exit_code_tells_findings_from_input_that_cannot_be_read() {
    let home = tempdir().unwrap();
    for (arguments, code, phrase) in [
        ("-f tests/fixtures/doctor/faulty.yaml", 1, "6 findings."),
        ("-f absent.yaml", 2, "error: absent.yaml: "),
        ("-R -f manifests", 2, "render it first"),
        ("", 2, "error: no cluster"),
    ] {
        shell(
            home.path(),
            &format!("{DOCTOR} {arguments} || echo exit $?"),
        )
        .says(&format!("exit {code}"))
        .says(phrase);
    }
}
