//! `manifests/` and `certs/`, installed on a real API server as `kustomization.yaml` says.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::ROOT;
use crate::harness::{Cluster, Network, items, text};

fn shell(cluster: &Cluster, line: &str) -> Output {
    Command::new("sh")
        .args(["-ec", line])
        .current_dir(ROOT)
        .env_clear()
        .env("PATH", format!("{ROOT}/.tools/bin:{}", env::var("PATH").unwrap()))
        .env("HOME", cluster.folder())
        .env("KUBECONFIG", cluster.kubeconfig())
        .output()
        .unwrap()
}

#[test]
fn the_manifests_install_with_a_generated_certificate_and_a_restricted_pod() {
    let cluster = Cluster::start(Network::Loopback);
    let output = shell(
        &cluster,
        r#"kubectl create namespace stepdown --save-config
        helm install stepdown manifests/chart --namespace stepdown --set tls.source=secret
        certs/generate "$HOME/certs" && certs/install "$HOME/certs"
        openssl verify -CAfile "$HOME/certs/ca.crt" -verify_hostname stepdown.stepdown.svc "$HOME/certs/tls.crt"
        kubectl apply -f manifests/optional -f manifests/example"#,
    );
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    assert_eq!(fs::metadata(cluster.folder()).unwrap().permissions().mode() & 0o777, 0o700);
    let encoded = |name| BASE64_STANDARD.encode(fs::read(cluster.folder().join("certs").join(name)).unwrap());
    let deployment = cluster.api().get("/apis/apps/v1/namespaces/stepdown/deployments/stepdown");
    let mounted = text(&deployment, "/spec/template/spec/volumes/0/secret/secretName");
    let secret = cluster.api().get(&format!("/api/v1/namespaces/stepdown/secrets/{mounted}"));
    assert_eq!(text(&secret, "/data/tls.key"), encoded("tls.key"));
    for (kind, count) in [("validating", 2), ("mutating", 1)] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/stepdown");
        let configuration = cluster.api().get(&path);
        let bundles: Vec<_> =
            items(&configuration, "/webhooks").iter().map(|webhook| text(webhook, "/clientConfig/caBundle")).collect();
        assert_eq!(bundles, vec![encoded("ca.crt"); count]);
    }
}

#[test]
fn a_name_that_is_not_a_dns_name_gets_no_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let script = Path::new(ROOT).join("certs/generate");
    let output = Command::new(script).arg(folder.path()).arg("a,IP:192.0.2.1").output().unwrap();

    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("is not a DNS name"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
