//! Checks RBAC. It compares the permissions that a server's flags call for, from the table in
//! [`crate::cluster::permissions`], with the roles that are bound to the server's service account.

use serde_json::Value;

use super::{Facts, mirror_access};
use crate::{
    cluster::{
        paths::{PODS, SECRETS, SERVICES},
        permissions::{Feature, Need, Place},
    },
    commands::{
        doctor::{
            installation::Server,
            inventory::{
                BINDINGS, CLUSTER_BINDINGS, CLUSTER_ROLES, Inventory, KRUISE_SETS, MUTATING, ROLES,
                Set, VALIDATING,
            },
            report::{Code, Report},
        },
        json::{items, lists, text},
    },
    config::{Config, permissions::features},
    model::{names::first_few, scope::Scope},
};

const CHECK: &str = "rbac";

/// The RBAC rules of a service account, each with the namespace in which it holds. An empty
/// namespace means all of them.
struct Grants<'a>(Vec<(&'a str, &'a Value)>);

impl<'a> Grants<'a> {
    /// Collects the rules of the server's service account. The error says what the files leave out.
    fn of(inventory: &'a Inventory, server: &Server<'_>) -> Result<Self, String> {
        let home = server.object.namespace();
        let account = server.account();
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{home}"),
        ];
        let mut rules = Vec::new();
        for binding in inventory
            .all(BINDINGS)
            .chain(inventory.all(CLUSTER_BINDINGS))
        {
            let is_ours = |subject: &Value| match (text(subject, "/kind"), text(subject, "/name")) {
                ("ServiceAccount", name) => {
                    name == account
                        && subject["namespace"].as_str().unwrap_or(binding.namespace()) == home
                }
                ("User", name) => name == format!("system:serviceaccount:{home}:{account}"),
                (kind, name) => kind == "Group" && groups.contains(&name),
            };
            if !items(&binding.json, "/subjects").iter().any(is_ours) {
                continue;
            }
            let name = text(&binding.json, "/roleRef/name");
            let role = match text(&binding.json, "/roleRef/kind") {
                "Role" => inventory.get(ROLES, binding.namespace(), name),
                _ => inventory.get(CLUSTER_ROLES, "", name),
            };
            match role {
                Some(role) => rules.extend(
                    items(&role.json, "/rules")
                        .iter()
                        .map(|rule| (binding.namespace(), rule)),
                ),
                // In a cluster, a binding to a role that does not exist simply grants nothing.
                None if inventory.is_live => {}
                None => return Err(format!("the role {name} is not in the files")),
            }
        }
        if rules.is_empty() && !inventory.is_live {
            return Err(format!(
                "the files bind no role to the service account {account}"
            ));
        }
        Ok(Self(rules))
    }

    /// Whether any rule allows `verb` on the needed resource throughout `scope`. `subresource` is
    /// empty, or a suffix such as `/scale`.
    fn allow(&self, need: &Need<'_>, subresource: &str, scope: &Scope, verb: &str) -> bool {
        let plural = format!("{}{subresource}", need.resource.plural);
        let of_any_parent = plural
            .split_once('/')
            .map(|(_, child)| format!("*/{child}"));
        // RBAC cannot see the name of what is being created.
        let name = need.name.filter(|_| verb != "create");
        self.0.iter().any(|(namespace, rule)| {
            let names = items(rule, "/resourceNames");
            let holds_in_scope = namespace.is_empty() || scope.namespace() == Some(*namespace);
            let covers_resource = lists(rule, "/resources", &plural)
                || of_any_parent
                    .iter()
                    .any(|wildcard| lists(rule, "/resources", wildcard));
            let covers_name = names.is_empty()
                || name.is_some_and(|name| names.iter().any(|listed| listed == name));
            holds_in_scope
                && lists(rule, "/verbs", verb)
                && lists(rule, "/apiGroups", need.resource.group())
                && covers_resource
                && covers_name
        })
    }
}

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    for server in &facts.installation.servers {
        let Ok(config) = &server.config else { continue };
        if facts.inventory.has(
            &[ROLES, BINDINGS, CLUSTER_ROLES, CLUSTER_BINDINGS],
            CHECK,
            report,
        ) {
            match Grants::of(facts.inventory, server) {
                Ok(grants) => Audit {
                    server,
                    config,
                    grants,
                }
                .run(facts, report),
                Err(why) => report.skip(CHECK, why),
            }
        }
    }
}

/// The comparison of one server's needs with its grants.
pub struct Audit<'a> {
    server: &'a Server<'a>,
    config: &'a Config,
    grants: Grants<'a>,
}

impl Audit<'_> {
    fn run(&self, facts: &Facts<'_>, report: &mut Report) {
        self.check_features(facts.inventory, report);
        self.check_bundle_injection(facts, report);
        self.check_group_leases(report);
        if self.config.rules.follows {
            mirror_access::check(self, facts, report);
        }
        self.check_drain_plans(facts, report);
    }

    /// Checks the permissions of each feature that the server's flags turn on.
    fn check_features(&self, inventory: &Inventory, report: &mut Report) {
        let applies = |feature: &Feature| match feature {
            // rollout-operator does not have these features.
            Feature::Ledger
            | Feature::Kruise
            | Feature::Claims
            | Feature::Events
            | Feature::MemberLists
            | Feature::BudgetStatus
            | Feature::OrdinaryBudgets
                if self.server.is_rollout_operator =>
            {
                false
            }
            // The built-in plans need no permission, so this is checked for the sets that need it.
            Feature::DrainPlans => false,
            Feature::Kruise => inventory.all(KRUISE_SETS).next().is_some(),
            _ => true,
        };
        for feature in features(self.config).into_iter().filter(applies) {
            let replicas = self.server.replicas();
            let (code, cost) = if feature == Feature::Ledger && self.config.leader_label {
                (
                    Code::RbacMissing,
                    "under -leader-election.enabled no replica starts".to_owned(),
                )
            } else if feature == Feature::Ledger && replicas > 1 {
                (
                    Code::ReplicasUncoordinated,
                    format!("each of the {replicas} replicas acts alone, which is unsafe"),
                )
            } else {
                (
                    Code::RbacMissing,
                    feature.cost().replace("stepdown", self.server.product()),
                )
            };
            for need in feature.needs() {
                // A permission on a custom resource is not needed while its CRD is not installed.
                let is_unserved = inventory.unserved.iter().any(|kind| {
                    need.resource.group() == kind.resource.group()
                        && need.resource.plural.starts_with(kind.resource.plural)
                });
                if !is_unserved {
                    self.require(need, code, &cost, report);
                }
            }
        }
    }

    /// Checks that the server may patch each webhook configuration that asks it for a `caBundle`.
    fn check_bundle_injection(&self, facts: &Facts<'_>, report: &mut Report) {
        let injects = self
            .server
            .self_signed()
            .is_some_and(|options| options.inject);
        let hooks = facts.installation.hooks.iter();
        for hook in hooks.filter(|hook| injects && hook.wants_bundle_from(&self.config.home)) {
            let resource = if hook.object.is(MUTATING) {
                MUTATING.resource
            } else {
                VALIDATING.resource
            };
            let need = Need {
                verbs: &["patch"],
                resource,
                place: Place::Cluster,
                name: Some(hook.object.name()),
            };
            self.require(
                need,
                Code::RbacMissing,
                "the caBundle cannot be written",
                report,
            );
        }
    }

    /// Checks that a Role that allows the two Leases with fixed names also allows the groups' own.
    fn check_group_leases(&self, report: &mut Report) {
        let is_granted = |need: &Need<'_>| {
            self.scopes_of(need).iter().all(|scope| {
                let mut verbs = need.verbs.iter();
                verbs.all(|verb| self.grants.allow(need, "", scope, verb))
            })
        };
        // A Role that lacks even those two has a finding already.
        let fixed = Feature::Ledger.needs();
        if self.server.is_rollout_operator || !fixed.iter().all(is_granted) {
            return;
        }
        for need in fixed.iter().filter(|need| need.place == Place::Watched) {
            let any_name = Need {
                name: None,
                ..*need
            };
            self.require(
                any_name,
                Code::RbacMissing,
                Feature::GroupLedgers.cost(),
                report,
            );
        }
    }

    /// Checks that the server may read the DrainPlans that sets name, and what their plans use.
    fn check_drain_plans(&self, facts: &Facts<'_>, report: &mut Report) {
        let feature = Feature::DrainPlans;
        for set in facts.sets.iter().filter(|set| self.watches(set)) {
            if facts.drain_plans.is_named_by(set) {
                for need in feature.needs() {
                    self.require(need, Code::RbacMissing, feature.cost(), report);
                }
            }
            let mut require = |verbs, resource, namespace: &str, name: Option<&str>, cost: &str| {
                let need = Need {
                    verbs,
                    resource,
                    place: Place::Watched,
                    name,
                };
                let scope = [Scope::Namespace(namespace.to_owned())];
                self.require_in(need, "", &scope, Code::RbacMissing, cost, report);
            };
            let own = &set.model.namespace;
            let uses = facts.drain_plans.uses(set);
            for name in &uses.secrets {
                let cost = format!(
                    "a drain plan cannot use the Secret {name}, which the chart grants with \
                     drainPlans.secrets"
                );
                require(&["get"], SECRETS, own, Some(name), &cost);
            }
            for (namespace, name) in &uses.services {
                let cost = format!("a drain plan cannot call the Service {name}");
                require(&["get"], SERVICES, namespace, Some(name), &cost);
                if namespace != own {
                    require(&["list"], PODS, namespace, None, &cost);
                }
            }
        }
    }

    pub fn watches(&self, set: &Set<'_>) -> bool {
        let mut scopes = self.config.scopes.iter();
        scopes.any(|scope| scope.covers(&set.model.namespace))
    }

    /// Reports the verbs of `need` that the account lacks. `cost` says what breaks without them.
    fn require(&self, need: Need<'_>, code: Code, cost: &str, report: &mut Report) {
        self.require_in(need, "", &self.scopes_of(&need), code, cost, report);
    }

    fn scopes_of(&self, need: &Need<'_>) -> Vec<Scope> {
        match need.place {
            Place::Watched => self.config.scopes.clone(),
            Place::Home => vec![Scope::Namespace(self.config.home.clone())],
            Place::Cluster => vec![Scope::Cluster],
        }
    }

    /// Does the same as [`Self::require`], for a subresource and in the given scopes.
    pub fn require_in(
        &self,
        need: Need<'_>,
        subresource: &str,
        scopes: &[Scope],
        code: Code,
        cost: &str,
        report: &mut Report,
    ) {
        let lacks = |scope: &Scope, verb: &str| !self.grants.allow(&need, subresource, scope, verb);
        let verbs: Vec<_> = need
            .verbs
            .iter()
            .copied()
            .filter(|verb| scopes.iter().any(|scope| lacks(scope, verb)))
            .collect();
        if verbs.is_empty() {
            return;
        }
        let lacking_scopes = scopes
            .iter()
            .filter(|scope| verbs.iter().any(|verb| lacks(scope, verb)));
        let places =
            first_few(lacking_scopes.map(|scope| scope.namespace().unwrap_or("the cluster")));
        let role = if scopes == [Scope::Cluster] {
            "ClusterRole"
        } else {
            "Role"
        };
        // Nobody should be advised to open every Secret for the sake of one.
        let only = need
            .name
            .filter(|_| need.resource == SECRETS && !verbs.contains(&"create"))
            .map(|name| format!(", resourceNames: [{name}]"))
            .unwrap_or_default();
        let verbs = verbs.join(", ");
        let group = need.resource.group();
        let plural = format!("{}{subresource}", need.resource.plural);
        let resource = format!("{}{subresource}", need.resource);
        let account = self.server.account();
        report.find(
            code,
            self.server.object,
            format!("Its account, {account}, lacks {verbs} on {resource} in {places}: {cost}."),
            format!(
                "Add to its {role}: {{apiGroups: [\"{group}\"], resources: [{plural}]{only}, \
                 verbs: [{verbs}]}}"
            ),
        );
    }
}
