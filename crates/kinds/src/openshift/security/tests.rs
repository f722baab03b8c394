use evenkeel_schema::patch;
use serde_json::{Value, json};

use super::*;

const FIRST: i64 = 1_000_650_000;

fn stored() -> Vec<Value> {
    let (kind, mut all) = (kinds().remove(0), defaults::all());
    for constraints in &mut all {
        assert_eq!(kind.normalize(constraints), Ok(vec![]));
        assert_eq!(kind.validate(constraints, None, None), []);
    }
    in_order(&mut all);
    all
}

fn spec(of_pod: &Value, of_container: &Value) -> Value {
    let mut container = json!({"name": "a"});
    patch::merge(&mut container, of_container);
    let mut spec = json!({"securityContext": {}, "containers": [container]});
    patch::merge(&mut spec, of_pod);
    spec
}

fn admit(usable: &str, spec: &Value, scope: Scope) -> Result<(String, Value), String> {
    let namespace = json!({"metadata": {"annotations": ranges::annotations(65)}});
    let is_usable = |it: &Value| usable == "*" || usable.split(' ').any(|name| it["metadata"]["name"] == name);
    let all = stored();
    choose(&all, is_usable, &namespace, spec, scope)
        .map(|(chosen, spec)| (chosen["metadata"]["name"].text().into(), spec))
        .map_err(|it| it.to_string())
}

fn context(fields: Value) -> Value {
    Value::from_iter([("securityContext", fields)])
}

/// What a pod asks for, the field that restricted-v2 objects to, and what admits it if all but anyuid can be used.
fn requests() -> Vec<(Value, &'static str, &'static str)> {
    let of_pod = |fields: Value| spec(&fields, &json!({}));
    let of_container = |fields: Value| spec(&json!({}), &fields);
    let aimed = json!({"httpGet": {"host": "127.0.0.1", "port": 1}});
    vec![
        (of_pod(json!({"hostNetwork": true})), "spec.hostNetwork", "hostnetwork-v2"),
        (of_pod(json!({"hostPID": true})), "spec.hostPID", "hostaccess"),
        (of_pod(json!({"hostIPC": true})), "spec.hostIPC", "hostaccess"),
        (of_pod(json!({"volumes": [{"name": "v", "hostPath": {}}]})), "spec.volumes[0]", "hostmount-anyuid"),
        (of_pod(json!({"volumes": [{"name": "v", "iscsi": {}}]})), "spec.volumes[0]", "privileged"),
        (of_pod(context(json!({"runAsUser": 1001}))), "spec.securityContext.runAsUser", "nonroot-v2"),
        (of_pod(context(json!({"runAsUser": FIRST + 10_000}))), "spec.securityContext.runAsUser", "nonroot-v2"),
        (of_pod(context(json!({"fsGroup": FIRST + 1}))), "spec.securityContext.fsGroup", "nonroot-v2"),
        (of_pod(context(json!({"sysctls": [{"name": "kernel/msgmax"}]}))), "sysctls[0].name", "privileged"),
        (of_pod(context(json!({"seLinuxOptions": {"type": "spc_t"}}))), "seLinuxOptions.type", "privileged"),
        (of_pod(context(json!({"seccompProfile": {"type": "Unconfined"}}))), "Context.seccompProfile", "privileged"),
        (of_pod(json!({"initContainers": [context(json!({"privileged": true}))]})), "initContainers[0]", "privileged"),
        (of_container(context(json!({"runAsUser": 0}))), "[0].securityContext.runAsUser", "hostmount-anyuid"),
        (of_container(context(json!({"privileged": true}))), "[0].securityContext.privileged", "privileged"),
        (of_container(context(json!({"allowPrivilegeEscalation": true}))), "allowPrivilegeEscalation", "restricted"),
        (of_container(context(json!({"capabilities": {"add": ["ALL"]}}))), "capabilities.add[0]", "privileged"),
        (of_container(json!({"ports": [{"hostPort": 80}]})), "ports[0].hostPort", "hostnetwork-v2"),
        (of_container(json!({"startupProbe": aimed})), "startupProbe.httpGet.host", "hostnetwork-v2"),
        (of_container(json!({"lifecycle": {"preStop": aimed}})), "preStop.httpGet.host", "hostnetwork-v2"),
        (of_container(json!({"livenessProbe": {"tcpSocket": {"host": "a"}}})), "tcpSocket.host", "hostnetwork-v2"),
    ]
}

#[test]
fn the_defaults_are_tried_by_priority_and_then_the_strictest_first() {
    let names: Vec<_> = stored().iter().map(|it| it["metadata"]["name"].text().to_owned()).collect();
    let expected = "anyuid restricted-v2 restricted-v3 restricted nonroot-v2 nonroot hostmount-anyuid hostnetwork-v2 \
                    hostnetwork hostaccess privileged";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn a_plain_pod_gets_the_projects_identity_and_no_powers() {
    let (name, completed) = admit("restricted-v2", &spec(&json!({}), &json!({})), Scope::Whole).unwrap();
    let of_pod = json!({"fsGroup": FIRST, "seLinuxOptions": {"level": "s0:c11,c10"}, "seccompProfile": {"type": "RuntimeDefault"}});
    let of_container = json!({
        "runAsUser": FIRST, "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
    });
    assert_eq!((&*name, completed), ("restricted-v2", spec(&context(of_pod), &context(of_container))));
}

#[test]
fn what_is_within_the_constraints_is_kept() {
    let of_pod = json!({
        "runAsUser": FIRST + 9999, "supplementalGroups": [5], "seLinuxOptions": {"level": "s0:c10,c11"},
        "sysctls": [{"name": "net.ipv4.tcp_syncookies"}],
    });
    let of_container = json!({"capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["NET_RAW"]}});
    let (_, completed) = admit("restricted-v2", &spec(&context(of_pod), &context(of_container)), Scope::Whole).unwrap();
    let own = &completed["containers"][0]["securityContext"];
    assert_eq!(own["capabilities"], json!({"add": ["NET_BIND_SERVICE"], "drop": ["ALL", "NET_RAW"]}));
    assert_eq!((&own["runAsUser"], &completed["securityContext"]["runAsUser"]), (&Value::Null, &json!(FIRST + 9999)));
}

#[test]
fn each_request_is_refused_by_field_and_admitted_by_the_strictest_that_allows_it() {
    let all: Vec<_> = stored()[1..].iter().map(|it| it["metadata"]["name"].text().to_owned()).collect();
    for (spec, field, admitted_by) in requests() {
        let refusal = admit("restricted-v2", &spec, Scope::Whole).unwrap_err();
        let objection = refusal.split("provider ").find(|it| it.starts_with("restricted-v2: ")).unwrap();
        assert!(objection.contains(field), "{field}: {refusal}");
        assert!(refusal.contains("provider \"privileged\": Forbidden: not usable"), "{refusal}");
        let (name, completed) = admit(&all.join(" "), &spec, Scope::Whole).unwrap();
        assert_eq!(name, admitted_by, "{spec}");
        // Admission runs again after webhooks, and last of all without changing anything.
        for scope in [Scope::Whole, Scope::Nothing] {
            assert_eq!(admit(&name, &completed, scope), Ok((name.clone(), completed.clone())));
        }
    }
}

#[test]
fn what_was_left_open_does_not_pass_once_nothing_may_be_filled_in() {
    let plain = spec(&json!({}), &json!({}));
    let refusal = admit("restricted-v2 nonroot", &plain, Scope::Nothing).unwrap_err();
    for field in ["runAsUser", "fsGroup", "seccompProfile", "capabilities.drop", "Escalation", "runAsNonRoot"] {
        assert!(refusal.contains(field), "{field}: {refusal}");
    }
    let (_, mut running) = admit("restricted-v2", &plain, Scope::Whole).unwrap();
    running["ephemeralContainers"] = json!([{"name": "debug"}]);
    let (_, debugged) = admit("restricted-v2", &running, Scope::EphemeralAfter(0)).unwrap();
    assert_eq!(debugged["ephemeralContainers"][0]["securityContext"], running["containers"][0]["securityContext"]);
    assert!(admit("restricted-v2", &running, Scope::EphemeralAfter(1)).is_err());
}

/// The spec as the default constraints of this name complete it, once they have been changed.
fn under(name: &str, change: Value, spec: &Value) -> Result<Value, String> {
    let mut own = stored().into_iter().find(|it| it["metadata"]["name"] == name).unwrap();
    patch::merge(&mut own, &change);
    let namespace = json!({"metadata": {"annotations": ranges::annotations(65)}});
    choose(&[own], |_| true, &namespace, spec, Scope::Whole).map(|(_, spec)| spec).map_err(|it| it.to_string())
}

#[test]
fn constraints_that_allow_secrets_allow_the_accounts_token_and_no_other_projection() {
    let mut pod = json!({"spec": spec(&json!({}), &json!({}))});
    crate::core::pod::admission::use_account(&mut pod, &json!({"metadata": {"name": "default"}}), "x", true);
    let admits = |volume: &str, spec: &Value| under("restricted", json!({"volumes": [volume]}), spec).is_ok();
    assert_eq!(["secret", "projected", "emptyDir"].map(|it| admits(it, &pod["spec"])), [true, true, false]);
    for source in [json!({"configMap": {"name": "other"}}), json!({"serviceAccountToken": {"audience": "other"}})] {
        let mut spec = pod["spec"].clone();
        spec["volumes"][0]["projected"]["sources"].push(source);
        assert_eq!(["secret", "projected"].map(|it| admits(it, &spec)), [false, true], "{spec}");
    }
}

#[test]
fn a_pods_own_settings_are_judged_once_whether_or_not_its_containers_inherit_them() {
    let asked = context(json!({"seccompProfile": {"type": "Unconfined"}, "seLinuxOptions": {"level": "s1"}}));
    let own = json!({"seccompProfile": {"type": "RuntimeDefault"}, "seLinuxOptions": {"level": "s0:c11,c10"}});
    for of_container in [json!({}), context(own)] {
        let refusal = under("restricted-v2", json!({}), &spec(&asked, &of_container)).unwrap_err();
        for field in ["spec.securityContext.seccompProfile", "spec.securityContext.seLinuxOptions.level"] {
            assert_eq!(refusal.matches(field).count(), 1, "{refusal}");
        }
    }
}

#[test]
fn defaults_follow_from_what_a_container_asks() {
    for (asked, field, expected) in [
        (json!({}), "allowPrivilegeEscalation", json!(false)),
        (json!({"privileged": true}), "allowPrivilegeEscalation", Value::Null),
        (json!({"capabilities": {"add": ["CAP_SYS_ADMIN"]}}), "allowPrivilegeEscalation", Value::Null),
        (json!({}), "runAsNonRoot", Value::Null),
        (json!({"runAsUser": 0}), "runAsNonRoot", Value::Null),
        (json!({"runAsUser": 5}), "runAsNonRoot", json!(true)),
    ] {
        let cautious = json!({"defaultAllowPrivilegeEscalation": false});
        let completed = under("privileged", cautious, &spec(&json!({}), &context(asked))).unwrap();
        assert_eq!(completed["containers"][0]["securityContext"][field], expected, "{completed}");
    }
}

#[test]
fn a_namespace_without_ranges_admits_only_what_needs_none() {
    let (all, plain) = (stored(), spec(&json!({}), &json!({})));
    assert_eq!(choose(&all, |_| true, &json!({}), &plain, Scope::Whole).unwrap().0["metadata"]["name"], "privileged");
    let refusal = choose(&all[1..2], |_| true, &json!({}), &plain, Scope::Whole).unwrap_err();
    assert!(refusal.to_string().contains(ranges::USERS), "{refusal}");
}

#[test]
fn constraints_that_contradict_themselves_are_refused() {
    let kind = kinds().remove(0);
    for (change, field) in [
        (json!({"runAsUser": {"type": "MustRunAs"}}), "runAsUser.uid"),
        (json!({"runAsUser": {"type": null}}), "runAsUser.type"),
        (json!({"runAsUser": {"uidRangeMin": 1}}), "runAsUser"),
        (json!({"fsGroup": {"ranges": [{"min": 2, "max": 1}]}}), "fsGroup.ranges[0].min"),
        (json!({"allowedCapabilities": ["ALL"]}), "allowedCapabilities[0]"),
        (json!({"defaultAllowPrivilegeEscalation": true}), "defaultAllowPrivilegeEscalation"),
        (json!({"volumes": ["none", "secret"]}), "volumes"),
        (json!({"forbiddenSysctls": ["*.a"]}), "forbiddenSysctls[0]"),
    ] {
        let mut constraints = stored().remove(1);
        patch::merge(&mut constraints, &change);
        kind.normalize(&mut constraints).unwrap();
        let fields: Vec<_> = kind.validate(&constraints, None, None).into_iter().map(|it| it.field).collect();
        assert_eq!(fields, [field]);
    }
}
