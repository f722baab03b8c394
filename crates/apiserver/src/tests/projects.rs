use evenkeel_kinds::json::Json;

use super::constraints::SHOP;
use super::login::USERS;
use super::reads::{events, summary};
use super::*;

const PROJECTS: &str = "/apis/project.openshift.io/v1/projects";
const REQUEST: &str = "POST /apis/project.openshift.io/v1/projectrequests";
const SETTINGS: &str = "/apis/config.openshift.io/v1/projects/cluster";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const OLDER: &str = "/apis/authorization.openshift.io/v1";
const ALICE: &[(&str, &str)] = &[("impersonate-user", "alice"), ("impersonate-group", "system:authenticated:oauth")];
const BOB: &[(&str, &str)] = &[("impersonate-user", "bob")];

impl Api {
    /// With alice's project `shop`, and `admin` and `view` filled as the controllers would.
    async fn with_project() -> Self {
        let api = Self::start().await;
        let roles = api.get(&format!("{RBAC}/clusterroles")).await;
        for (name, parts) in [("view", &["view"][..]), ("admin", &["admin", "edit", "view"])] {
            let is_part = |role: &&Value| {
                parts.iter().any(|it| {
                    role["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{it}")] == "true"
                })
            };
            let rules: Vec<_> =
                roles["items"].items().iter().filter(is_part).flat_map(|it| it["rules"].items()).collect();
            api.patch(&format!("{RBAC}/clusterroles/{name}"), json!({"rules": rules})).await;
        }
        api.ok(REQUEST, ALICE, &json!({"metadata": {"name": "shop"}, "displayName": "The Shop"})).await;
        api
    }

    async fn projects(&self, query: &str, headers: &[(&str, &str)]) -> Vec<String> {
        let list = self.ok(&format!("GET {PROJECTS}?{query}"), headers, &Value::Null).await;
        assert!(list["metadata"]["continue"].is_null(), "no page hints at what is hidden");
        list["items"].items().iter().map(|it| it["metadata"]["name"].text().into()).collect()
    }

    async fn let_view(&self, project: &str, kind: &str, name: &str) {
        let (role, subject) = (json!({"kind": "ClusterRole", "name": "view"}), json!({"kind": kind, "name": name}));
        let binding = json!({"metadata": {"name": "view"}, "roleRef": role, "subjects": [subject]});
        self.create(&format!("{RBAC}/namespaces/{project}/rolebindings"), binding).await;
    }
}

#[tokio::test]
async fn a_request_gives_nothing_but_a_new_project() {
    let api = Api::with_project().await;
    for (name, expected) in
        [("shop", 409), ("default", 409), ("openshift-infra", 403), ("kube", 403), ("Shop", 422), ("kubed", 201)]
    {
        assert_eq!(api.ask(&format!("{REQUEST}?dryRun=All"), ALICE, &named(name)).await.0, expected, "{name}");
    }
    assert_eq!(api.ask(REQUEST, BOB, &named("bank")).await.0, 403, "only those who have logged in may ask");
    api.patch(SETTINGS, json!({"spec": {"projectRequestMessage": "Ask the desk."}})).await;
    assert_eq!(api.told(&REQUEST.replace("POST", "GET"), BOB, &Value::Null).await, (403, "Ask the desk.".into()));

    let annotations = json!({"openshift.io/sa.scc.uid-range": "0/10", "openshift.io/node-selector": ""});
    let sly =
        json!({"metadata": {"name": "sly", "labels": {"openshift.io/run-level": "0"}, "annotations": annotations}});
    let (code, warnings) = api.told(REQUEST, ALICE, &sly).await;
    assert!(
        code == 201 && warnings.contains("metadata.labels") && warnings.contains("metadata.annotations"),
        "{warnings}"
    );
    let made = api.get("/api/v1/namespaces/sly").await["metadata"].to_string();
    assert!(
        ["run-level", "\"0/10", "node-selector"].iter().all(|it| !made.contains(it)) && made.contains("alice"),
        "{made}"
    );
    assert_eq!(api.projects("limit=2", ALICE).await, ["shop", "sly"]);
    assert_eq!(api.ask(&format!("POST {PROJECTS}"), ALICE, &named("direct")).await.0, 403);
    assert_eq!(api.create(PROJECTS, named("direct")).await["status"]["phase"], "Active");
}

#[tokio::test]
async fn a_projects_admin_can_describe_it_and_delete_it_and_no_more() {
    let (api, project) = (Api::with_project().await, format!("{PROJECTS}/shop"));
    let before = api.get(SHOP).await;
    let patch = async |path: &str, metadata: &Value| {
        api.ask(&format!("PATCH {path}"), &[ALICE[0], MERGE], &json!({"metadata": metadata})).await.0
    };
    for metadata in [
        json!({"labels": {"openshift.io/run-level": "0"}}),
        json!({"annotations": {"openshift.io/node-selector": ""}}),
        json!({"annotations": {"openshift.io/sa.scc.uid-range": "0/10"}}),
        json!({"annotations": {"openshift.io/requester": null}}),
        json!({"finalizers": ["example.com/for-ever"]}),
    ] {
        assert_eq!(patch(&project, &metadata).await, 422, "{metadata}");
        assert_eq!([patch(SHOP, &metadata).await, patch(&format!("{SHOP}/status"), &metadata).await], [403; 2]);
    }
    assert_eq!(patch(&project, &json!({"managedFields": [{}]})).await, 200);
    assert_eq!(api.get(SHOP).await, before);
    assert_eq!(patch(&project, &json!({"annotations": {"openshift.io/display-name": "Ours"}})).await, 200);
    assert_eq!(api.get(SHOP).await["metadata"]["annotations"]["openshift.io/display-name"], "Ours");
    assert_eq!(patch(&project, &json!({"resourceVersion": before["metadata"]["resourceVersion"]})).await, 409);
    for (line, user, expected) in [("GET", BOB, 403), ("DELETE", BOB, 403), ("GET", ALICE, 200), ("DELETE", ALICE, 200)]
    {
        assert_eq!(api.code(&format!("{line} {project}"), user).await, expected, "{line} {user:?}");
    }
    assert_eq!(api.projects("fieldSelector=status.phase=Terminating", ALICE).await, ["shop"]);
}

#[tokio::test]
async fn lists_and_watches_follow_bindings_roles_and_groups() {
    let api = Api::with_project().await.with_staff().await;
    let token = api.log_in("bob", "").await;
    let bob = [("authorization", token.as_str())];
    let revision = api.get(PROJECTS).await["metadata"]["resourceVersion"].text().to_owned();
    let resume = format!("GET {PROJECTS}?watch=1&resourceVersion={revision}");
    api.ok(REQUEST, ALICE, &named("hidden")).await;
    let mut watches = [api.send(&resume, &bob, "").await, api.send(&format!("GET {PROJECTS}?watch=1"), &bob, "").await];
    let mut expect = async |event: &str| {
        for watch in &mut watches {
            assert_eq!(summary(&events(watch, 1).await), [event]);
        }
    };

    api.ok(REQUEST, &bob, &named("bank")).await;
    expect("ADDED bank").await;
    api.let_view("shop", "Group", "staff").await;
    api.create(&format!("{USERS}/groups"), json!({"metadata": {"name": "staff"}, "users": ["bob"]})).await;
    expect("ADDED shop").await;
    assert_eq!(api.projects("", &bob).await, ["bank", "shop"]);
    let scoped = api.log_in("bob", "user:list-scoped-projects+role:view:shop").await;
    assert_eq!(api.projects("", &[("authorization", &scoped)]).await, ["shop"]);
    for name in ["hidden", "shop"] {
        api.patch(&format!("/api/v1/namespaces/{name}"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    }
    expect("MODIFIED shop").await;
    api.patch(&format!("{RBAC}/clusterroles/view"), json!({"rules": null})).await;
    expect("DELETED shop").await;
    api.code(&format!("DELETE {RBAC}/namespaces/bank/rolebindings/admin"), &[]).await;
    expect("DELETED bank").await;
    assert_eq!(api.code(&resume, &bob).await, 410, "what it saw then can't be known");
}

#[tokio::test]
async fn the_template_decides_what_a_project_has_and_a_fault_in_it_leaves_none() {
    let api = Api::with_project().await;
    api.patch(SETTINGS, json!({"spec": {"projectRequestTemplate": {"name": "new"}}})).await;
    assert!(api.told(REQUEST, ALICE, &named("a")).await.1.contains("is not in the namespace openshift-config"));
    let metadata = json!({"name": "${PROJECT_NAME}", "labels": {"tier": "free"},
        "annotations": {"note": "${PROJECT_DESCRIPTION}"}});
    let mut objects = json!([
        {"apiVersion": "authorization.openshift.io/v1", "kind": "RoleBinding", "metadata": {"name": "viewer"},
         "roleRef": {"name": "view"}, "userNames": ["${PROJECT_ADMIN_USER}"]},
        {"apiVersion": "project.openshift.io/v1", "kind": "Project", "metadata": metadata},
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": {"pods": "2"}}},
        {"apiVersion": "authorization.openshift.io/v1", "kind": "RoleBindingRestriction",
         "metadata": {"name": "nobody"}, "spec": {"userrestriction": {}}},
    ]);
    let parameters = ["PROJECT_NAME", "PROJECT_DESCRIPTION", "PROJECT_ADMIN_USER"].map(|name| json!({"name": name}));
    let templates = "/apis/template.openshift.io/v1/namespaces/openshift-config/templates";
    api.create(templates, json!({"metadata": {"name": "new"}, "objects": objects, "parameters": parameters})).await;
    let text = "\", \"x\": \"${PROJECT_NAME}";
    let made = api.ok(REQUEST, ALICE, &json!({"metadata": {"name": "a"}, "description": text})).await;
    assert_eq!([&made["metadata"]["labels"]["tier"], &made["metadata"]["annotations"]["note"]], ["free", text]);
    api.ok("GET /api/v1/namespaces/a/resourcequotas/small", ALICE, &Value::Null).await;
    assert_eq!(api.code(&format!("DELETE {PROJECTS}/a"), ALICE).await, 403);

    objects[2]["metadata"]["name"] = "Not Valid".into();
    api.patch(&format!("{templates}/new"), json!({"objects": objects})).await;
    assert!(api.told(REQUEST, ALICE, &named("b")).await.1.contains("its ResourceQuota \"Not Valid\" was refused"));
    assert_eq!(api.get("/api/v1/namespaces/b").await["status"]["phase"], "Terminating");
    assert_eq!(api.projects("", ALICE).await, ["a", "shop"]);
}

#[tokio::test]
async fn the_older_bindings_and_roles_are_rbacs_and_allow_no_escalation() {
    let (api, older) = (Api::with_project().await, format!("{OLDER}/namespaces/shop"));
    let binding = |role: Value| {
        let subjects =
            json!([{"kind": "ServiceAccount", "name": "ci"}, {"kind": "SystemGroup", "name": "system:nodes"}]);
        json!({"metadata": {"name": "ci_view"}, "groupNames": null, "roleRef": role, "subjects": subjects})
    };
    let role = |resource| json!({"metadata": {"name": "r"}, "rules": [{"verbs": ["get"], "resources": [resource]}]});
    for (plural, object, expected) in [
        ("rolebindings", binding(json!({"name": "cluster-admin"})), 403),
        ("rolebindings", binding(json!({"name": "r", "namespace": "default"})), 422),
        ("rolebindings", binding(json!({"name": "view"})), 201),
        ("roles", role("nodes"), 403),
        ("roles", role("pods"), 201),
    ] {
        assert_eq!(api.ask(&format!("POST {older}/{plural}"), ALICE, &object).await.0, expected, "{object}");
    }
    assert_eq!(api.get(&format!("{RBAC}/namespaces/shop/roles/r")).await["rules"][0]["apiGroups"], json!([""]));
    let path = format!("{older}/rolebindings/ci_view");
    assert_eq!(api.get(&path).await["userNames"], json!(["system:serviceaccount:shop:ci"]));
    for (patch, expected) in [
        (json!({"userNames": ["bob"]}), "User bob, Group system:nodes"),
        (json!({"subjects": [{"kind": "User", "name": "cy"}]}), "User cy"),
        (json!({"subjects": null}), ""),
    ] {
        api.patch(&path, patch).await;
        let stored = api.get(&format!("{RBAC}/namespaces/shop/rolebindings/ci_view")).await;
        let subjects =
            stored["subjects"].items().iter().map(|it| format!("{} {}", it["kind"].text(), it["name"].text()));
        assert_eq!(subjects.collect::<Vec<_>>().join(", "), expected);
    }
}

#[tokio::test]
async fn restrictions_decide_who_can_be_given_a_role() {
    let (api, restrictions) = (Api::with_project().await, format!("{OLDER}/namespaces/shop/rolebindingrestrictions"));
    let labelled = |name: &str| json!({"metadata": {"name": name, "labels": {"paid": "yes"}}});
    api.create(&format!("{USERS}/users"), labelled("dee")).await;
    api.create(&format!("{USERS}/groups"), labelled("guests")).await;
    api.create(&format!("{USERS}/groups"), json!({"metadata": {"name": "staff"}, "users": ["cy"]})).await;
    let labels = json!([{"matchLabels": {"paid": "yes"}}]);
    let restriction = |spec: Value| json!({"metadata": {"generateName": "r-"}, "spec": spec});
    for spec in [
        json!({"userrestriction": {"users": ["bob"], "groups": ["staff"], "labels": labels}}),
        json!({"grouprestriction": {"groups": ["team"], "labels": labels}}),
        json!({"serviceaccountrestriction": {"serviceaccounts": [{"name": "ci"}], "namespaces": ["tools"]}}),
    ] {
        assert_eq!(api.ask(&format!("POST {restrictions}"), ALICE, &restriction(spec.clone())).await.0, 403);
        api.create(&restrictions, restriction(spec)).await;
    }
    for spec in [json!({}), json!({"userrestriction": {}, "grouprestriction": {}})] {
        assert_eq!(api.ask(&format!("POST {restrictions}"), &[], &restriction(spec)).await.0, 422);
    }
    for (kind, namespace, name, expected) in [
        ("User", "", "bob", 201),
        ("User", "", "cy", 201),
        ("User", "", "dee", 201),
        ("User", "", "eve", 403),
        ("User", "", "system:serviceaccount:tools:any", 201),
        ("Group", "", "team", 201),
        ("Group", "", "guests", 201),
        ("Group", "", "staff", 403),
        ("ServiceAccount", "", "ci", 201),
        ("ServiceAccount", "tools", "any", 201),
        ("ServiceAccount", "bank", "ci", 403),
    ] {
        let (role, subject) = (
            json!({"kind": "ClusterRole", "name": "view"}),
            json!({"kind": kind, "namespace": namespace, "name": name}),
        );
        let binding = json!({"metadata": {"name": "b"}, "roleRef": role, "subjects": [subject]});
        for root in [RBAC, OLDER] {
            let line = format!("POST {root}/namespaces/shop/rolebindings?dryRun=All");
            assert_eq!(api.ask(&line, ALICE, &binding).await.0, expected, "{root} {subject}");
        }
    }
    // Who is bound already may stay.
    let line = format!("PATCH {OLDER}/namespaces/shop/rolebindings/admin");
    for (name, expected) in [("eve", 403), ("bob", 200)] {
        assert_eq!(api.ask(&line, &[ALICE[0], MERGE], &json!({"userNames": ["alice", name]})).await.0, expected);
    }
}

#[tokio::test]
async fn anybody_may_ask_about_themselves_and_an_admin_about_their_project() {
    let api = Api::with_project().await;
    let (all, local, who) = (
        "subjectaccessreviews",
        "namespaces/shop/localsubjectaccessreviews",
        "namespaces/shop/localresourceaccessreviews",
    );
    for (path, user, more, expected) in [
        (all, ALICE, json!({"namespace": "shop"}), json!(true)),
        (all, BOB, json!({"namespace": "shop"}), json!(false)),
        (all, ALICE, json!({"namespace": "shop", "scopes": ["user:info"]}), json!(false)),
        (all, ALICE, json!({"user": "bob"}), json!(403)),
        (local, ALICE, json!({"user": "bob"}), json!(false)),
        (local, BOB, json!({"user": "alice"}), json!(403)),
        (local, ALICE, json!({"user": "bob", "namespace": "default"}), json!(422)),
        (who, BOB, json!({}), json!(403)),
        ("resourceaccessreviews", ALICE, json!({}), json!(403)),
    ] {
        let mut review = json!({"verb": "get", "resource": "pods/log"});
        evenkeel_schema::patch::merge(&mut review, &more);
        let answer = api.ask(&format!("POST {OLDER}/{path}"), user, &review).await.1;
        assert_eq!(*answer.get("allowed").unwrap_or(&answer["code"]), expected, "{path} {more}: {answer}");
    }
    api.let_view("shop", "Group", "staff").await;
    for (resource, staff_may) in [("pods", true), ("secrets", false)] {
        let answer = api.ok(&format!("POST {OLDER}/{who}"), ALICE, &json!({"verb": "get", "resource": resource})).await;
        assert!(answer["users"].texts().any(|it| it == "alice"));
        assert_eq!(answer["groups"].texts().any(|it| it == "staff"), staff_may);
    }
    let line = format!("POST {OLDER}/namespaces/shop/selfsubjectrulesreviews");
    assert!(api.ok(&line, ALICE, &json!({})).await["status"]["rules"].to_string().contains("secrets"));
    assert!(!api.ok(&line, BOB, &json!({})).await["status"]["rules"].to_string().contains("secrets"));
}
