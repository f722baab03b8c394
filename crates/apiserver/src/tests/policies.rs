use evenkeel_schema::patch::merge;

use super::*;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// A policy `p` for everything, and its binding `b`, each with edits to its spec.
fn pair(of_policy: &Value, of_binding: &Value) -> [Value; 2] {
    let rule = json!({"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let mut policy = json!({"metadata": {"name": "p"}, "spec": spec});
    let mut binding = json!({"metadata": {"name": "b"}, "spec": {"policyName": "p", "validationActions": ["Deny"]}});
    merge(&mut policy["spec"], of_policy);
    merge(&mut binding["spec"], of_binding);
    [policy, binding]
}

/// Each case edits the policy and the binding, and says how the creation of a ConfigMap ends.
async fn check(api: &Api, cases: &[(Value, Value, u16, &str)]) {
    for (of_policy, of_binding, code, text) in cases {
        let [policy, binding] = pair(of_policy, of_binding);
        api.create(POLICIES, policy).await;
        api.create(BINDINGS, binding).await;
        let map = json!({"metadata": {"name": "m"}, "data": {"size": "3"}});
        let told = api.told(&format!("POST {MAPS}"), &[], &map).await;
        assert!(told.0 == *code && told.1.ends_with(text), "{of_policy} {of_binding}: {told:?}");
        for path in [format!("{POLICIES}/p"), format!("{BINDINGS}/b"), format!("{MAPS}/m")] {
            api.code(&format!("DELETE {path}"), &[]).await;
        }
    }
}

#[tokio::test]
async fn validations_deny_warn_or_audit() {
    let (api, none) = (Api::start().await, || json!({}));
    let one = |validation: Value| json!({"validations": [validation]});
    let broken = |policy: &str| json!({"failurePolicy": policy, "validations": [{"expression": "object.no == 1"}]});
    let computed = json!({
        "variables": [{"name": "n", "expression": "int(object.data.size)"}, {"name": "twice", "expression": "variables.n * 2"}],
        "validations": [{"expression": "variables.twice < 5", "messageExpression": "'%d in %s'.format([variables.twice, namespaceObject.metadata.name])"}],
    });
    let named = json!([{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["*"], "resourceNames": ["m"]}]);
    let audited = json!({"auditAnnotations": [{"key": "size", "valueExpression": "string(object.data.size)"}]});
    let endless = "lists.range(999).all(a, lists.range(999).all(b, true))";
    let denial = "configmaps \"m\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: failed expression: false";
    let cases = [
        (none(), none(), 422, denial),
        (none(), json!({"validationActions": ["Warn"]}), 201, "with binding 'b': failed expression: false"),
        (audited, json!({"validationActions": ["Audit"]}), 201, ""),
        (none(), json!({"policyName": "absent"}), 201, ""),
        (none(), json!({"matchResources": {"excludeResourceRules": named}}), 201, ""),
        (none(), json!({"matchResources": {"resourceRules": named}}), 422, ""),
        (none(), json!({"matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}), 201, ""),
        (json!({"matchConditions": [{"name": "c", "expression": "request.dryRun"}]}), none(), 201, ""),
        (
            one(json!({"expression": "false", "reason": "Forbidden", "message": "no", "messageExpression": "''"})),
            none(),
            403,
            ": no",
        ),
        (one(json!({"expression": endless})), none(), 422, "may cost at most 1000000"),
        (computed, none(), 422, ": 6 in default"),
        (broken("Fail"), none(), 422, "resulted in error: no such key: no"),
        (broken("Ignore"), none(), 201, ""),
        (
            json!({"auditAnnotations": [{"key": "k", "valueExpression": "string(object.no)"}]}),
            json!({"validationActions": ["Warn"]}),
            422,
            "no such key: no",
        ),
    ];
    check(&api, &cases).await;
    api.server.stop().await;
    let log = std::fs::read_to_string(api.folder.path().join("audit.log")).unwrap();
    assert!(log.contains(r#""p/size":"3""#) && log.contains("validation.policy.admission.k8s.io/validation_failure"));
}

#[tokio::test]
async fn params_are_found_by_name_or_label() {
    let api = Api::start().await;
    for (name, most) in [("loose", "5"), ("tight", "2")] {
        api.create(MAPS, json!({"metadata": {"name": name, "labels": {"limit": "yes"}}, "data": {"most": most}})).await;
    }
    let policy = |kind: &str| {
        let validation = json!({"expression": "params == null || object.data.size <= params.data.most", "messageExpression": "string(params.metadata.name)"});
        json!({"paramKind": {"apiVersion": "v1", "kind": kind}, "validations": [validation]})
    };
    let taking = |mut reference: Value, missing: &str| {
        reference["parameterNotFoundAction"] = missing.into();
        json!({"paramRef": reference})
    };
    let cases = [
        (policy("ConfigMap"), json!({}), 201, ""),
        (policy("ConfigMap"), taking(json!({"name": "loose"}), "Deny"), 201, ""),
        (policy("ConfigMap"), taking(json!({"selector": {"matchLabels": {"limit": "yes"}}}), "Deny"), 422, ": tight"),
        (policy("ConfigMap"), taking(json!({"name": "tight", "namespace": "other"}), "Allow"), 201, ""),
        (policy("ConfigMap"), taking(json!({"name": "absent"}), "Deny"), 422, "`Deny` parameterNotFoundAction"),
        (policy("Node"), taking(json!({"name": "n", "namespace": "a"}), "Allow"), 422, "cluster-scoped `paramKind`"),
        (policy("Unheard"), json!({}), 422, "'v1, Kind=Unheard'"),
    ];
    check(&api, &cases).await;
}

#[tokio::test]
async fn params_are_chosen_only_by_those_who_may_read_them() {
    let (api, rbac) = (Api::start().await, "/apis/rbac.authorization.k8s.io/v1");
    let rules = json!([
        {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]},
    ]);
    api.create(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": "r"}, "rules": rules})).await;
    let (role, subjects) = (json!({"kind": "ClusterRole", "name": "r"}), json!([{"kind": "User", "name": "ann"}]));
    let binding = json!({"metadata": {"name": "r"}, "roleRef": role, "subjects": subjects});
    api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
    let try_as_ann = async |path: &str, object: &Value| {
        api.ask(&format!("POST {path}?dryRun=All"), &[("impersonate-user", "ann")], object).await.0
    };
    for (kind, code) in [("ConfigMap", 201), ("Secret", 422)] {
        let reference = json!({"paramRef": {"name": "x", "parameterNotFoundAction": "Allow"}});
        let [policy, binding] = pair(&json!({"paramKind": {"apiVersion": "v1", "kind": kind}}), &reference);
        assert_eq!((try_as_ann(POLICIES, &policy).await, try_as_ann(BINDINGS, &binding).await), (code, 422), "{kind}");
        api.create(POLICIES, policy).await;
        assert_eq!(try_as_ann(BINDINGS, &binding).await, code, "{kind}");
        api.code(&format!("DELETE {POLICIES}/p"), &[]).await;
    }
}
