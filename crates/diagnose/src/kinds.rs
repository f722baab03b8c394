//! The kinds that are read, and where.

use crate::text::escaped;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub(crate) name: &'static str,
    root: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) is_namespaced: bool,
}

const APPS: &str = "/apis/apps/v1";
const NETWORKING: &str = "/apis/networking.k8s.io/v1";
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const CATALOG: &str = "/apis/servicecatalog.k8s.io/v1beta1";
const CHECKS: &str = "/apis/controlplane.operator.openshift.io/v1alpha1";

pub(crate) const POD: Kind = kind("Pod", "/api/v1", "pods");
pub(crate) const SERVICE: Kind = kind("Service", "/api/v1", "services");
pub(crate) const CLAIM: Kind = kind("PersistentVolumeClaim", "/api/v1", "persistentvolumeclaims");
pub(crate) const REPLICATION_CONTROLLER: Kind = kind("ReplicationController", "/api/v1", "replicationcontrollers");
pub(crate) const CONFIG_MAP: Kind = kind("ConfigMap", "/api/v1", "configmaps");
pub(crate) const SECRET: Kind = kind("Secret", "/api/v1", "secrets");
pub(crate) const ACCOUNT: Kind = kind("ServiceAccount", "/api/v1", "serviceaccounts");
pub(crate) const EVENT: Kind = kind("Event", "/api/v1", "events");
pub(crate) const QUOTA: Kind = kind("ResourceQuota", "/api/v1", "resourcequotas");
pub(crate) const LIMIT_RANGE: Kind = kind("LimitRange", "/api/v1", "limitranges");
pub(crate) const NODE: Kind = global("Node", "/api/v1", "nodes");
pub(crate) const NAMESPACE: Kind = global("Namespace", "/api/v1", "namespaces");
pub(crate) const VOLUME: Kind = global("PersistentVolume", "/api/v1", "persistentvolumes");
pub(crate) const DEPLOYMENT: Kind = kind("Deployment", APPS, "deployments");
pub(crate) const REPLICA_SET: Kind = kind("ReplicaSet", APPS, "replicasets");
pub(crate) const STATEFUL_SET: Kind = kind("StatefulSet", APPS, "statefulsets");
pub(crate) const DAEMON_SET: Kind = kind("DaemonSet", APPS, "daemonsets");
pub(crate) const JOB: Kind = kind("Job", "/apis/batch/v1", "jobs");
pub(crate) const CRON_JOB: Kind = kind("CronJob", "/apis/batch/v1", "cronjobs");
pub(crate) const AUTOSCALER: Kind = kind("HorizontalPodAutoscaler", "/apis/autoscaling/v2", "horizontalpodautoscalers");
pub(crate) const BUDGET: Kind = kind("PodDisruptionBudget", "/apis/policy/v1", "poddisruptionbudgets");
pub(crate) const SLICE: Kind = kind("EndpointSlice", "/apis/discovery.k8s.io/v1", "endpointslices");
pub(crate) const INGRESS: Kind = kind("Ingress", NETWORKING, "ingresses");
pub(crate) const INGRESS_CLASS: Kind = global("IngressClass", NETWORKING, "ingressclasses");
pub(crate) const NETWORK_POLICY: Kind = kind("NetworkPolicy", NETWORKING, "networkpolicies");
pub(crate) const STORAGE_CLASS: Kind = global("StorageClass", "/apis/storage.k8s.io/v1", "storageclasses");
pub(crate) const API_SERVICE: Kind = global("APIService", "/apis/apiregistration.k8s.io/v1", "apiservices");
pub(crate) const VALIDATING: Kind =
    global("ValidatingWebhookConfiguration", ADMISSION, "validatingwebhookconfigurations");
pub(crate) const MUTATING: Kind = global("MutatingWebhookConfiguration", ADMISSION, "mutatingwebhookconfigurations");
pub(crate) const ROUTE: Kind = kind("Route", "/apis/route.openshift.io/v1", "routes");
pub(crate) const DEPLOYMENT_CONFIG: Kind = kind("DeploymentConfig", "/apis/apps.openshift.io/v1", "deploymentconfigs");
pub(crate) const BUILD: Kind = kind("Build", "/apis/build.openshift.io/v1", "builds");
pub(crate) const BUILD_CONFIG: Kind = kind("BuildConfig", "/apis/build.openshift.io/v1", "buildconfigs");
pub(crate) const IMAGE_STREAM: Kind = kind("ImageStream", "/apis/image.openshift.io/v1", "imagestreams");
pub(crate) const IMAGE_TAG: Kind = kind("ImageStreamTag", "/apis/image.openshift.io/v1", "imagestreamtags");
pub(crate) const PROJECT: Kind = global("Project", "/apis/project.openshift.io/v1", "projects");
pub(crate) const OPERATOR: Kind = global("ClusterOperator", "/apis/config.openshift.io/v1", "clusteroperators");
pub(crate) const VERSION: Kind = global("ClusterVersion", "/apis/config.openshift.io/v1", "clusterversions");
pub(crate) const CHECK: Kind = kind("PodNetworkConnectivityCheck", CHECKS, "podnetworkconnectivitychecks");
pub(crate) const CLUSTER_BROKER: Kind = global("ClusterServiceBroker", CATALOG, "clusterservicebrokers");
pub(crate) const CLUSTER_CLASS: Kind = global("ClusterServiceClass", CATALOG, "clusterserviceclasses");
pub(crate) const BROKER: Kind = kind("ServiceBroker", CATALOG, "servicebrokers");
pub(crate) const CLASS: Kind = kind("ServiceClass", CATALOG, "serviceclasses");
pub(crate) const INSTANCE: Kind = kind("ServiceInstance", CATALOG, "serviceinstances");
pub(crate) const BINDING: Kind = kind("ServiceBinding", CATALOG, "servicebindings");
pub(crate) const TEMPLATE_INSTANCE: Kind =
    kind("TemplateInstance", "/apis/template.openshift.io/v1", "templateinstances");

/// Those that make pods, without an owner of their own.
pub(crate) const WORKLOADS: [Kind; 7] =
    [DEPLOYMENT, DEPLOYMENT_CONFIG, STATEFUL_SET, DAEMON_SET, REPLICA_SET, REPLICATION_CONTROLLER, JOB];

/// Those that can be asked about, with their other names.
pub(crate) const SUBJECTS: &[(Kind, &str)] = &[
    (POD, "po"),
    (SERVICE, "svc"),
    (CLAIM, "pvc claim"),
    (REPLICATION_CONTROLLER, "rc"),
    (CONFIG_MAP, "cm"),
    (SECRET, ""),
    (NODE, "no"),
    (NAMESPACE, "ns project projects"),
    (VOLUME, "pv"),
    (DEPLOYMENT, "deploy"),
    (REPLICA_SET, "rs"),
    (STATEFUL_SET, "sts"),
    (DAEMON_SET, "ds"),
    (JOB, ""),
    (CRON_JOB, "cj"),
    (AUTOSCALER, "hpa"),
    (BUDGET, "pdb"),
    (INGRESS, "ing"),
    (API_SERVICE, ""),
    (VALIDATING, ""),
    (MUTATING, ""),
    (ROUTE, ""),
    (DEPLOYMENT_CONFIG, "dc"),
    (BUILD, ""),
    (BUILD_CONFIG, "bc"),
    (IMAGE_STREAM, "is"),
    (IMAGE_TAG, "istag"),
    (OPERATOR, "co"),
    (VERSION, ""),
    (CHECK, ""),
    (CLUSTER_BROKER, ""),
    (BROKER, ""),
    (INSTANCE, ""),
    (BINDING, ""),
    (TEMPLATE_INSTANCE, ""),
];

const fn kind(name: &'static str, root: &'static str, plural: &'static str) -> Kind {
    Kind { name, root, plural, is_namespaced: true }
}

const fn global(name: &'static str, root: &'static str, plural: &'static str) -> Kind {
    Kind { is_namespaced: false, ..kind(name, root, plural) }
}

/// From the kind in a cause's object, such as `deployment`, the resource `deployments.apps`.
pub fn resource_of(kind: &str) -> Option<String> {
    let Kind { root, plural, .. } = Kind::named(kind)?;
    let group = root.strip_prefix("/apis/").and_then(|it| it.split('/').next());
    Some(group.map_or(plural.into(), |group| format!("{plural}.{group}")))
}

impl Kind {
    /// As `oc` takes it: in any case, singular, plural or short, and with or without its group.
    pub(crate) fn named(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let (word, group) = text.split_once('.').unwrap_or((&text, ""));
        let is_it = |(kind, others): &&(Self, &str)| {
            (kind.name.eq_ignore_ascii_case(word)
                || kind.plural == word
                || others.split_whitespace().any(|it| it == word))
                && (kind.root.contains(group) || (*kind == NAMESPACE && group == "project.openshift.io"))
        };
        SUBJECTS.iter().find(is_it).map(|(kind, _)| *kind)
    }

    /// As `deployment/web`.
    pub(crate) fn id(self, name: &str) -> String {
        format!("{}/{name}", self.name.to_lowercase())
    }

    /// An empty `namespace` is all of them.
    pub(crate) fn collection(self, namespace: &str) -> String {
        match self.is_namespaced && !namespace.is_empty() {
            true => format!("{}/namespaces/{}/{}", self.root, escaped(namespace), self.plural),
            false => format!("{}/{}", self.root, self.plural),
        }
    }

    pub(crate) fn path(self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escaped(name))
    }
}
