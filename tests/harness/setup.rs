//! Installs stepdown in a new namespace, from the shipped manifests.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::balancer::Balancer;
use super::manifests::{Target, wait_until_granted, wait_until_registered};
use super::{Cluster, Fixture, Launch, Registration, items, pki, text, wait_until};

/// The choices for a [`Fixture`].
#[must_use]
pub struct Setup {
    pub(super) cluster: Arc<Cluster>,
    binary: PathBuf,
    namespace: Option<String>,
    replicas: usize,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    files: Vec<(String, String)>,
    registration: Registration,
    guard_deployments: bool,
    rules: Option<Vec<Value>>,
    extra_rules: Vec<Value>,
    optional: Vec<String>,
    roles: Vec<Value>,
}

impl Setup {
    pub fn new(cluster: &Arc<Cluster>, binary: impl AsRef<Path>) -> Self {
        Self {
            cluster: cluster.clone(),
            binary: std::path::absolute(binary).expect("the path of the stepdown binary"),
            namespace: None,
            replicas: 1,
            flags: Vec::new(),
            env: Vec::new(),
            files: Vec::new(),
            registration: Registration::default(),
            guard_deployments: false,
            rules: None,
            extra_rules: Vec::new(),
            optional: Vec::new(),
            roles: Vec::new(),
        }
    }

    /// The default is a name that no other fixture has.
    pub fn namespace(self, name: &str) -> Self {
        Self {
            namespace: Some(name.to_owned()),
            ..self
        }
    }

    /// How many stepdown processes to start.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Adds `-name=value`, in place of any flag of that name.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Puts a file in stepdown's working directory, where a flag can name it.
    pub fn file(mut self, name: &str, contents: &str) -> Self {
        self.files.push((name.to_owned(), contents.to_owned()));
        self
    }

    pub fn registration(self, registration: Registration) -> Self {
        Self {
            registration,
            ..self
        }
    }

    /// Registers `no-downscale` for Deployments and ReplicaSets too. Reading them takes [`Self::optional_rbac`].
    pub fn guard_deployments(self) -> Self {
        Self {
            guard_deployments: true,
            ..self
        }
    }

    /// Also applies a file of `manifests/optional/`.
    pub fn optional_rbac(mut self, file: &str) -> Self {
        self.optional.push(format!("optional/{file}"));
        self
    }

    /// Empties the shipped Role, so that it holds only what is granted.
    pub fn empty_role(self) -> Self {
        Self {
            rules: Some(Vec::new()),
            ..self
        }
    }

    /// Adds a rule to the Role.
    pub fn grant(mut self, group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        self.extra_rules
            .push(json!({"apiGroups": [group], "resources": resources, "verbs": verbs}));
        self
    }

    /// Binds a further Role, of one rule, to stepdown's account.
    pub fn extra_role(mut self, group: &str, resource: &str, verbs: &[&str]) -> Self {
        let (version, name) = (
            "rbac.authorization.k8s.io/v1",
            format!("extra-{}", self.roles.len()),
        );
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        self.roles.push(json!({"apiVersion": version, "kind": "Role", "metadata": {"name": name}, "rules": [rule]}));
        self.roles.push(json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "stepdown"}],
        }));
        self
    }

    /// Returns once every replica is ready and the API server calls the webhooks.
    pub fn start(self) -> Fixture {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let name = self
            .namespace
            .clone()
            .unwrap_or_else(|| format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        let (cluster, api) = (&self.cluster, self.cluster.api());
        let namespace = cluster.kubelet.adopt(&name);
        api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));

        let balancer = Balancer::start(cluster.network().service_address());
        let (url, ca) = (
            format!("https://{}", balancer.address),
            cluster.authority().pem(),
        );
        let target = Target {
            namespace: &name,
            url: &url,
            ca: &ca,
        };
        let mut rbac = target.rbac(self.rules.as_deref(), &self.extra_rules);
        rbac.extend(self.optional.iter().flat_map(|file| target.load(file)));
        for mut object in self.roles.clone() {
            object["metadata"]["namespace"] = name.as_str().into();
            rbac.push(object);
        }
        let webhooks = target.webhooks(self.registration, self.guard_deployments);
        for object in rbac.iter().chain(&webhooks) {
            api.create(object);
        }
        wait_until_granted(api, &name, &account(&name), &rbac);
        wait_until_registered(api, &name, &webhooks);

        Fixture::new(
            cluster.clone(),
            namespace,
            self.launch(&name),
            balancer,
            webhooks,
            self.replicas,
        )
    }

    fn launch(&self, namespace: &str) -> Launch {
        let cluster = &self.cluster;
        let home = cluster.folder().join("namespaces").join(namespace);
        std::fs::create_dir_all(&home).expect("make stepdown's folder");
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        let token = cluster.api().post(
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts/stepdown/token"),
            &request,
        );
        pki::write(
            &home,
            "kubeconfig",
            &cluster.kubeconfig_for(text(&token, "/status/token"), namespace),
        );
        let service = cluster.network().service_address().to_string();
        cluster
            .authority()
            .issue(&["localhost", "127.0.0.1", &service])
            .write(&home, "tls");
        pki::write(&home, "ca.crt", &cluster.authority().pem());
        for (name, contents) in &self.files {
            pki::write(&home, name, contents);
        }

        let flags = [
            &format!("-kubernetes.namespace={namespace}"),
            &format!("-kubernetes.api-url={}", cluster.url()),
            "-kubernetes.config-file=kubeconfig",
            "-server.address=127.0.0.1",
            "-server.port=0",
            "-server-tls.enabled=true",
            "-server-tls.port=0",
            "-server-tls.self-signed-cert.enabled=false",
            "-server-tls.cert-file=tls.crt",
            "-server-tls.key-file=tls.key",
            "-webhooks.update-ca-bundle=false",
        ];
        let launch = Launch {
            binary: self.binary.clone(),
            home,
            flags: Vec::new(),
            env: self.env.clone(),
        };
        flags
            .into_iter()
            .chain(self.flags.iter().map(String::as_str))
            .fold(launch, Launch::flag)
    }
}

pub(super) fn account(namespace: &str) -> String {
    format!("system:serviceaccount:{namespace}:stepdown")
}

impl Fixture {
    /// Gives this stepdown the shipped Role's rules in another namespace, or everywhere.
    pub fn grant_role_in(&self, namespace: Option<&str>) {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let (name, rules) = (
            format!("wide-{}", self.namespace()),
            &self.api().get(&self.path(RBAC, "roles/stepdown"))["rules"],
        );
        self.api().create(&json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}));
        self.api().create(&json!({
            "apiVersion": RBAC,
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": name, "namespace": namespace},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "stepdown", "namespace": self.namespace()}],
        }));
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
            "user": format!("system:serviceaccount:{}:stepdown", self.namespace()),
            "resourceAttributes": {"namespace": namespace, "resource": "pods", "verb": "list"},
        }});
        wait_until("the role to take effect", || {
            self.api().create(&review)["status"]["allowed"] == true
        });
    }

    /// Sends the reviews of every namespace to this stepdown's validating webhooks.
    pub fn register_everywhere(&self) {
        let path = format!(
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/stepdown-{}",
            self.namespace()
        );
        let mut registration = self.api().get(&path);
        for webhook in registration["webhooks"].as_array_mut().expect("webhooks") {
            webhook["namespaceSelector"] = json!({});
        }
        self.api().patch(&path, &registration);
    }

    /// Takes the Role's rule for a resource away, and returns once this verb is refused.
    pub fn revoke(&self, verb: &str, resource: &str) {
        let plural = resource.split('.').next().unwrap_or(resource);
        let path = self.path("rbac.authorization.k8s.io/v1", "roles");
        for role in items(&self.api().get(&path), "/items") {
            let mut rules = items(role, "/rules").to_vec();
            rules.retain(|rule| rule["resources"] != json!([plural]));
            let path = format!("{path}/{}", text(role, "/metadata/name"));
            self.api().patch(&path, &json!({"rules": rules}));
        }
        let question = format!(
            "auth can-i {verb} {resource} --as={}",
            account(self.namespace())
        );
        wait_until("the permission to end", || {
            self.kubectl(&question).run().stdout.trim() == "no"
        });
    }
}
