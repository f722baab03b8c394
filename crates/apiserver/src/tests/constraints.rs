use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security::ranges::{ANNOTATIONS, USERS};
use evenkeel_schema::patch;

use super::*;

pub(super) const ALICE: &[(&str, &str)] = &[("impersonate-user", "alice")];
pub(super) const SHOP: &str = "/api/v1/namespaces/shop";
const SHOP_PODS: &str = "/api/v1/namespaces/shop/pods";
const STRATEGIC: (&str, &str) = ("content-type", "application/strategic-merge-patch+json");

impl Api {
    /// With the namespace `shop`, in which alice may do anything but use further constraints.
    pub(super) async fn with_shop() -> Self {
        let api = Self::start().await;
        api.create("/api/v1/namespaces", named("shop")).await;
        api.create(&format!("{SHOP}/serviceaccounts"), named("default")).await;
        let resources = "pods pods/exec pods/ephemeralcontainers services endpoints endpointslices";
        let rule = json!({"verbs": ["*"], "apiGroups": ["", "discovery.k8s.io"], "resources": Vec::from_iter(resources.split(' '))});
        let role = json!({"metadata": {"name": "tenant"}, "rules": [rule]});
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await;
        api.bind_in_shop("tenant", json!({"kind": "User", "name": "alice"})).await;
        api
    }

    pub(super) async fn bind_in_shop(&self, role: &str, subject: Value) {
        let reference = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let binding = json!({"metadata": {"generateName": "b-"}, "roleRef": reference, "subjects": [subject]});
        self.create("/apis/rbac.authorization.k8s.io/v1/namespaces/shop/rolebindings", binding).await;
    }

    /// The constraints that admit the pod, or the refusal.
    async fn admitted(&self, headers: &[(&str, &str)], pod: &Value) -> String {
        let (code, answer) = self.ask(&format!("POST {SHOP_PODS}?dryRun=All"), headers, pod).await;
        assert!(matches!(code, 201 | 403), "{answer}");
        answer["message"].as_str().unwrap_or(answer["metadata"]["annotations"]["openshift.io/scc"].text()).into()
    }
}

fn pod_with(name: &str, change: Value) -> Value {
    let mut pod = pod(name);
    patch::merge(&mut pod, &change);
    pod
}

fn on_host(name: &str) -> Value {
    pod_with(name, json!({"spec": {"hostPID": true}}))
}

#[tokio::test]
async fn the_rights_of_the_author_or_the_account_choose_but_never_those_of_the_controllers() {
    let api = Api::with_shop().await;
    let controllers = &[("impersonate-user", crate::CONTROLLERS_USER), ("impersonate-group", "system:masters")][..];
    for (author, plain, powerful) in [
        (ALICE, "restricted-v2", "spec.hostPID"),
        (controllers, "restricted-v2", "spec.hostPID"),
        (&[], "anyuid", "hostaccess"),
    ] {
        assert_eq!(api.admitted(author, &pod("p")).await, plain);
        assert!(api.admitted(author, &on_host("p")).await.contains(powerful), "{author:?}");
    }
    let pinned = |name: &str| pod_with("p", json!({"metadata": {"annotations": {"openshift.io/required-scc": name}}}));
    assert_eq!(api.admitted(&[], &pinned("nonroot-v2")).await, "nonroot-v2");
    assert!(api.admitted(ALICE, &pinned("anyuid")).await.contains("not usable by user or serviceaccount"));
    assert!(api.admitted(&[], &pinned("none")).await.contains("doesn't exist"));

    api.bind_in_shop("system:openshift:scc:hostaccess", json!({"kind": "ServiceAccount", "name": "default"})).await;
    assert_eq!(api.admitted(controllers, &on_host("p")).await, "hostaccess");
    api.patch("/apis/security.openshift.io/v1/securitycontextconstraints/anyuid", json!({"users": ["alice"]})).await;
    assert_eq!(api.admitted(ALICE, &pod("p")).await, "anyuid");

    api.patch(SHOP, json!({"metadata": {"labels": {"openshift.io/run-level": "1"}}})).await;
    assert_eq!(api.admitted(ALICE, &pod_with("p", json!({"spec": {"hostNetwork": true}}))).await, "");
}

#[tokio::test]
async fn a_pod_that_one_could_not_make_cannot_be_entered_or_given_other_code() {
    let api = Api::with_shop().await;
    api.create(SHOP_PODS, on_host("powerful")).await;
    api.ok(&format!("POST {SHOP_PODS}"), ALICE, &pod("plain")).await;
    let headers = [ALICE[0], STRATEGIC];
    let debugger =
        |context| json!({"spec": {"ephemeralContainers": [{"name": "d", "image": "d", "securityContext": context}]}});
    // Without an upgrade, a request to enter that is admitted is a bad one.
    for (line, body, plain, powerful) in [
        ("POST /exec?command=sh", json!({}), 400, 403),
        ("PATCH ", json!({"spec": {"containers": [{"name": "a", "image": "b"}]}}), 200, 403),
        ("PATCH ", json!({"metadata": {"labels": {"a": "b"}}}), 200, 200),
        ("PATCH ", json!({"metadata": {"annotations": {"openshift.io/required-scc": "restricted-v2"}}}), 403, 403),
        ("PATCH /ephemeralcontainers", debugger(json!({"runAsUser": 0})), 403, 403),
        ("PATCH /ephemeralcontainers", debugger(json!({})), 200, 403),
    ] {
        let (method, rest) = line.split_once(' ').unwrap();
        for (name, expected) in [("plain", plain), ("powerful", powerful)] {
            let (code, answer) = api.ask(&format!("{method} {SHOP_PODS}/{name}{rest}"), &headers, &body).await;
            assert_eq!(code, expected, "{line} {body} on {name}: {answer}");
        }
    }
    let spec = api.get(&format!("{SHOP_PODS}/plain")).await["spec"].take();
    assert_eq!(spec["ephemeralContainers"][0]["securityContext"], spec["containers"][0]["securityContext"]);
}

#[tokio::test]
async fn an_ephemeral_container_is_held_to_its_pods_constraints_even_if_its_author_has_looser_ones() {
    let api = Api::with_shop().await;
    api.bind_in_shop("system:openshift:scc:restricted", json!({"kind": "User", "name": "alice"})).await;
    let escalating = json!([{"name": "a", "image": "a", "securityContext": {"allowPrivilegeEscalation": true}}]);
    let pod = pod_with("p", json!({"spec": {"containers": escalating}}));
    let made = api.ok(&format!("POST {SHOP_PODS}"), ALICE, &pod).await;
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "d", "image": "d"}]}});
    let debugged = api.ok(&format!("PATCH {SHOP_PODS}/p/ephemeralcontainers"), &[STRATEGIC], &debugger).await;
    let user = &made["spec"]["containers"][0]["securityContext"]["runAsUser"];
    assert!(user.is_i64() && debugged["spec"]["ephemeralContainers"][0]["securityContext"]["runAsUser"] == *user);
}

#[tokio::test]
async fn reviews_tell_what_would_admit_a_pod() {
    let api = Api::with_shop().await;
    api.create(&format!("{SHOP}/serviceaccounts"), named("agent")).await;
    api.bind_in_shop("system:evenkeel:review-constraints", json!({"kind": "User", "name": "alice"})).await;
    api.bind_in_shop("system:openshift:scc:hostaccess", json!({"kind": "ServiceAccount", "name": "agent"})).await;
    api.bind_in_shop("system:openshift:scc:anyuid", json!({"kind": "Group", "name": "ops"})).await;
    api.bind_in_shop("system:openshift:scc:nonroot", json!({"kind": "ServiceAccount", "name": "agent"})).await;
    let (plain, powerful) = (pod("p"), on_host("p"));
    let agents = pod_with("p", json!({"spec": {"hostPID": true, "serviceAccountName": "agent"}}));
    let both = || json!({"serviceAccountNames": ["default", "agent"]});
    for (kind, template, mut spec, expected) in [
        ("selfsubject", &plain, json!({}), Ok("restricted-v2")),
        ("selfsubject", &powerful, json!({}), Ok("")),
        ("selfsubject", &agents, json!({}), Ok("hostaccess")),
        ("selfsubject", &json!({}), json!({}), Err(422)),
        ("subject", &plain, json!({"user": "bob"}), Ok("restricted-v2")),
        ("subject", &plain, json!({"groups": ["ops"]}), Ok("anyuid")),
        ("subject", &plain, json!({}), Err(422)),
        ("", &plain, json!({}), Ok("default/restricted-v2")),
        ("", &plain, both(), Ok("default/restricted-v2 agent/restricted-v2 agent/nonroot agent/hostaccess")),
        ("", &powerful, both(), Ok("agent/hostaccess")),
        ("", &plain, json!({"serviceAccountNames": ["absent"]}), Err(400)),
    ] {
        spec["template"] = template.clone();
        let line = format!("POST /apis/security.openshift.io/v1/namespaces/shop/podsecuritypolicy{kind}reviews");
        let (code, answer) = api.ask(&line, ALICE, &json!({"spec": spec})).await;
        let named = |it: &Value| format!("{}/{}", it["name"].text(), it["allowedBy"]["name"].text());
        let listed = Vec::from_iter(answer["status"]["allowedServiceAccounts"].items().iter().map(named)).join(" ");
        let found = answer["status"]["allowedBy"]["name"].as_str().unwrap_or(&listed);
        assert_eq!(if code == 201 { Ok(found) } else { Err(code) }, expected, "{kind} {spec}: {answer}");
    }
}

#[tokio::test]
async fn a_namespace_keeps_ids_that_no_other_has_and_an_older_one_gets_some() {
    let api = Api::with_shop().await;
    let first = api.get(SHOP).await["metadata"]["annotations"].take();
    assert!(ANNOTATIONS.iter().all(|key| first[key].is_string()), "{first}");
    assert_eq!(api.ok(&format!("PUT {SHOP}"), &[], &named("shop")).await["metadata"]["annotations"], first);
    let broken = json!({"metadata": {"annotations": {USERS: "many"}}});
    assert_eq!(api.ask(&format!("PATCH {SHOP}"), &[MERGE], &broken).await.0, 422);

    // All blocks but the last are taken.
    api.patch(SHOP, json!({"metadata": {"annotations": {USERS: "1000000000-1999989999"}}})).await;
    let old = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "old", "uid": "u"}, "status": {"phase": "Active"}});
    let (collection, key, value) = ("namespaces".into(), "old".into(), crate::stored::encode(&old).unwrap());
    let write = evenkeel_store::Write { collection, key, expected: None, value, delete: false };
    api.server.0.store.write(write).await.unwrap();
    let api = api.restart().await;
    assert_eq!(api.get("/api/v1/namespaces/old").await["metadata"]["annotations"][USERS], "1999990000/10000");
    assert_eq!(api.ask("POST /api/v1/namespaces", &[], &named("more")).await.0, 403);
}
