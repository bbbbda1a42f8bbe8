//! The control plane: etcd, kube-apiserver and kube-controller-manager, with their state in a temporary folder.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::kubelet::Kubelet;
use super::manifests::share_api_priority;
use super::network::free_port;
use super::pki::{new_key, write};
use super::process::{isolated, program};
use super::{Api, ApiRequest, Authority, Network, Process, audit, eventually, lock, text};

const CONTROLLERS: &str = "statefulset,deployment,replicaset,garbagecollector,horizontalpodautoscaling,disruption,resourcequota";

/// Before Kubernetes 1.30, validating admission policies must be turned on.
static POLICIES_ARE_BETA: LazyLock<bool> = LazyLock::new(|| {
    let output = Command::new(program("kube-apiserver"))
        .arg("--version")
        .output()
        .expect("run kube-apiserver");
    String::from_utf8_lossy(&output.stdout).contains("v1.2")
});

pub struct Cluster {
    // Dropped in this order: clients, then their servers, then the files.
    pub(super) kubelet: Kubelet,
    controllers: Mutex<Process>,
    api_server: Mutex<(Command, Process)>,
    etcd: Process,
    folder: TempDir,
    api: Api,
    url: String,
    authority: Authority,
    network: Network,
}

impl Cluster {
    /// Returns once the API server is ready. The controllers follow within a few seconds.
    pub fn start(network: Network) -> Arc<Self> {
        network.verify();
        program("kubectl");
        // It holds the administrator's token and every key.
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("stepdown-cluster-")
            .permissions(private)
            .tempdir();
        let folder = folder.expect("make a temporary folder");
        let home = folder.path();
        let authority = Authority::new("test cluster");
        let (etcd_port, api_port) = (free_port(), free_port());
        let url = format!("https://127.0.0.1:{api_port}");

        // Loopback is shared with the machine's other users, so the token must not be guessable.
        let token = BASE64_STANDARD.encode(new_key().serialize_der());
        write(
            home,
            "tokens.csv",
            &format!("{token},admin,admin,system:masters\n"),
        );
        let kubeconfig = write(
            home,
            "kubeconfig",
            &kubeconfig(&url, &authority, &token, "default"),
        );
        let api = Api::new(&kubeconfig);

        let mut etcd = Process::spawn(&mut etcd(home, etcd_port), home.join("etcd.log"));
        let mut command = api_server(home, &authority, api_port, etcd_port);
        if *POLICIES_ARE_BETA {
            command.arg("--feature-gates=ValidatingAdmissionPolicy=true");
            command.arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        }
        let mut server = Process::spawn(&mut command, home.join("kube-apiserver.log"));
        wait_until_ready(&api, &mut [&mut etcd, &mut server]);
        share_api_priority(&api);
        write(
            home,
            "controllers",
            &acting_as(&kubeconfig, "system:kube-controller-manager"),
        );
        let controllers = Process::spawn(
            &mut controllers(home, network),
            home.join("kube-controller-manager.log"),
        );

        Arc::new(Self {
            kubelet: Kubelet::start(api.clone(), network),
            controllers: Mutex::new(controllers),
            api_server: Mutex::new((command, server)),
            etcd,
            folder,
            api,
            url,
            authority,
            network,
        })
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A client that may do anything, under this user's name.
    pub fn api_as(&self, user: &str) -> Api {
        let config = acting_as(&self.kubeconfig(), user);
        Api::new(&write(self.folder(), &format!("as-{user}"), &config))
    }

    /// A client with the token of this service account. Unlike an administrator, it queues for the API server's seats.
    pub fn api_as_account(&self, namespace: &str, account: &str) -> Api {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let token = self.api.post(&path, &json!({"spec": {}}));
        let config = self.kubeconfig_for(text(&token, "/status/token"), namespace);
        let file = format!("account-{namespace}-{account}");
        Api::new(&write(self.folder(), &file, &config))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    /// Signs the certificates of the API server and of the webhooks.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn network(&self) -> Network {
        self.network
    }

    pub fn etcd(&self) -> &Process {
        &self.etcd
    }

    /// The id of the API server's process.
    pub fn api_server_id(&self) -> u32 {
        lock(&self.api_server).1.id()
    }

    /// Makes a namespace whose pods the simulated kubelet runs, with no stepdown of its own. They exit cleanly.
    pub fn add_namespace(&self, name: &str) {
        self.kubelet.adopt(name).records().reports_exits = true;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.api.create(&namespace);
    }

    /// The API version of validating admission policies.
    pub fn policy_version() -> &'static str {
        if *POLICIES_ARE_BETA {
            "admissionregistration.k8s.io/v1beta1"
        } else {
            "admissionregistration.k8s.io/v1"
        }
    }

    /// Creates a validating admission policy with this spec, and a binding of the same name that makes it deny. It takes
    /// effect shortly.
    #[track_caller]
    pub fn enforce_policy(&self, name: &str, policy: Value) {
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in [
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        ] {
            self.api.create(&json!({
                "apiVersion": Self::policy_version(),
                "kind": kind,
                "metadata": {"name": name},
                "spec": spec,
            }));
        }
    }

    pub fn requests_by(&self, user: &str) -> Vec<ApiRequest> {
        audit::requests_by(&self.folder().join("audit.log"), user)
    }

    /// Kills the API server. A test that does so needs a cluster of its own.
    pub fn stop_api_server(&self) {
        lock(&self.api_server).1.kill();
    }

    /// Starts the API server afresh on the same port, and waits until it is ready.
    pub fn restart_api_server(&self) {
        let (command, server) = &mut *lock(&self.api_server);
        server.kill();
        *server = Process::spawn(command, self.folder().join("kube-apiserver.log"));
        wait_until_ready(&self.api, &mut [server]);
    }

    /// Kills the controller manager for good. A test that does so needs a cluster of its own.
    pub fn stop_controllers(&self) {
        lock(&self.controllers).kill();
    }

    /// Starts the controllers again as kubeadm does, each under a service account of its own. Namespaces are then
    /// deleted too.
    pub fn give_controllers_their_accounts(&self) {
        self.stop_controllers();
        let mut command = controllers(self.folder(), self.network);
        command.args([
            "--use-service-account-credentials",
            "--controllers=namespace",
        ]);
        let log = self.folder().join("kube-controller-manager-again.log");
        *lock(&self.controllers) = Process::spawn(&mut command, log);
    }

    pub(super) fn kubeconfig_for(&self, token: &str, namespace: &str) -> String {
        kubeconfig(&self.url, &self.authority, token, namespace)
    }

    pub(super) fn assert_controllers_running(&self) {
        lock(&self.controllers).assert_running();
    }
}

fn wait_until_ready(api: &Api, processes: &mut [&mut Process]) {
    eventually("the API server", || {
        for process in &mut *processes {
            process.assert_running();
        }
        let response = api.try_request(Method::GET, "/readyz", &Value::Null)?;
        if response.is_success() {
            Ok(())
        } else {
            Err(response.body.to_string())
        }
    });
}

fn kubeconfig(url: &str, authority: &Authority, token: &str, namespace: &str) -> String {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority.pem())});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    })
    .to_string()
}

/// The administrator's kubeconfig, for requests that bear another user's name.
fn acting_as(kubeconfig: &Path, user: &str) -> String {
    let text = std::fs::read(kubeconfig).expect("read the kubeconfig");
    let mut config: serde_json::Value = serde_json::from_slice(&text).expect("a kubeconfig");
    config["users"][0]["user"]["as"] = user.into();
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    config.to_string()
}

fn etcd(home: &Path, port: u16) -> Command {
    let (clients, peers) = (
        format!("http://127.0.0.1:{port}"),
        format!("http://127.0.0.1:{}", free_port()),
    );
    let mut command = isolated(program("etcd"), home);
    // Older releases exit on arm64 unless they are told this. On amd64 it changes nothing.
    command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    command
        .args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ])
        .args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
        ])
        .args([
            "--listen-peer-urls",
            &peers,
            "--initial-advertise-peer-urls",
            &peers,
        ])
        .arg(format!("--initial-cluster=default={peers}"));
    command
}

fn api_server(home: &Path, authority: &Authority, port: u16, etcd_port: u16) -> Command {
    authority
        .issue(&["127.0.0.1", "localhost"])
        .write(home, "api");
    let signer = new_key();
    write(home, "accounts.key", &signer.serialize_pem());
    write(home, "accounts.pub", &signer.public_key_pem());
    write(home, "audit-policy.json", &audit::policy().to_string());

    let mut command = isolated(program("kube-apiserver"), home);
    command
        .arg(format!("--secure-port={port}"))
        .arg(format!("--etcd-servers=http://127.0.0.1:{etcd_port}"))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // The `kubernetes` Service cannot have a loopback endpoint.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            // No controller makes the default service accounts that this plugin demands.
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--profiling=false",
        ]);
    // Trades memory for time, which is what a test run is short of.
    command.env("GOGC", "300");
    command
}

fn controllers(home: &Path, network: Network) -> Command {
    let slices = if network == Network::Sealed {
        ",endpointslice"
    } else {
        ""
    };
    let mut command = isolated(program("kube-controller-manager"), home);
    command
        .arg(format!("--controllers={CONTROLLERS}{slices}"))
        .args([
            "--kubeconfig=controllers",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
            "--horizontal-pod-autoscaler-sync-period=1s",
        ]);
    command
}
