use super::*;

fn rule(edit: Value) -> Value {
    json!([edited(&json!({"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["a"]}), &edit)])
}

#[test]
fn webhooks() {
    let hook = json!({"name": "a.b.c", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://a"}});
    let with = |edit| json!({"metadata": {"name": "c"}, "webhooks": [edited(&hook, &edit)]});
    let service = json!({"name": "s", "namespace": "n", "path": "/a//b"});
    let cases = [
        (with(json!({"name": "a.b"})), "webhooks[0].name"),
        (with(json!({"sideEffects": "Some"})), "webhooks[0].sideEffects"),
        (with(json!({"timeoutSeconds": 31})), "webhooks[0].timeoutSeconds"),
        (with(json!({"admissionReviewVersions": ["v2"]})), "webhooks[0].admissionReviewVersions"),
        (with(json!({"clientConfig": {"url": "http://a"}})), "webhooks[0].clientConfig.url"),
        (with(json!({"clientConfig": {"url": "https://a?b"}})), "webhooks[0].clientConfig.url"),
        (with(json!({"clientConfig": {"service": service}})), "webhooks[0].clientConfig"),
        (with(json!({"clientConfig": {"service": service, "url": null}})), "webhooks[0].clientConfig.service.path"),
        (with(json!({"rules": rule(json!({"operations": ["*", "CREATE"]}))})), "webhooks[0].rules[0].operations"),
        (with(json!({"rules": rule(json!({"resources": ["a/*", "a/b"]}))})), "webhooks[0].rules[0].resources[1]"),
        (
            with(json!({"matchConditions": [{"name": "c", "expression": "params == 1"}]})),
            "webhooks[0].matchConditions[0].expression",
        ),
        (json!({"webhooks": [hook, hook]}), "webhooks[1].name"),
    ];
    check_creates("MutatingWebhookConfiguration", &with(json!({})), &cases);
}

#[test]
fn policies() {
    let spec = |edit| json!({"spec": edit});
    let validating = |expression: &str| spec(json!({"validations": [{"expression": expression}]}));
    let variable = |name: &str, expression: &str| json!({"name": name, "expression": expression});
    let valid = json!({"metadata": {"name": "p"}, "spec": {
        "matchConstraints": {"resourceRules": rule(json!({}))},
        "variables": [variable("a", "1")],
        "validations": [{"expression": "variables.a == 1"}],
    }});
    let cases = [
        (validating("object.spec.on"), "spec.validations[0].expression"),
        (validating("variables.a == 'a'"), "spec.validations[0].expression"),
        (validating("request.nope == 1"), "spec.validations[0].expression"),
        (validating("params == null"), "spec.validations[0].expression"),
        (
            spec(json!({"variables": [variable("a", "variables.b"), variable("b", "1")]})),
            "spec.variables[0].expression",
        ),
        (spec(json!({"variables": [variable("a", "1"), variable("a-b", "1")]})), "spec.variables[1].name"),
        (spec(json!({"validations": null})), "spec.validations spec.auditAnnotations"),
        (
            spec(json!({"auditAnnotations": [{"key": "k", "valueExpression": "1"}]})),
            "spec.auditAnnotations[0].valueExpression",
        ),
        (spec(json!({"matchConstraints": {"resourceRules": null}})), "spec.matchConstraints.resourceRules"),
    ];
    check_creates("ValidatingAdmissionPolicy", &valid, &cases);
    let valid = json!({"metadata": {"name": "b"}, "spec": {"policyName": "p", "validationActions": ["Deny"]}});
    let cases = [
        (spec(json!({"validationActions": ["Deny", "Warn"]})), "spec.validationActions"),
        (spec(json!({"paramRef": {"name": "a"}})), "spec.paramRef.parameterNotFoundAction"),
        (spec(json!({"paramRef": {"parameterNotFoundAction": "Deny"}})), "spec.paramRef"),
    ];
    check_creates("ValidatingAdmissionPolicyBinding", &valid, &cases);
}
