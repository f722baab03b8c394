use super::*;

fn route() -> Value {
    with_spec(json!({"host": "a.example.com", "to": {"kind": "", "name": "web", "weight": null}}))
}

#[test]
fn routes() {
    let tls = |fields: Value| spec(json!({"tls": fields}));
    let header = |name: &str, value: &str| {
        let action = json!({"name": name, "action": {"type": "Set", "set": {"value": value}}});
        spec(json!({"httpHeaders": {"actions": {"request": [action]}}}))
    };
    let cases = [
        (spec(json!({"host": "A_b"})), "spec.host"),
        (spec(json!({"host": format!("{}.com", "a".repeat(64))})), "spec.host"),
        (spec(json!({"path": "api"})), "spec.path"),
        (spec(json!({"path": "/a b"})), "spec.path"),
        (spec(json!({"to": {"kind": "Pod", "weight": 257}})), "spec.to.kind spec.to.weight"),
        (spec(json!({"port": {"targetPort": 0}})), "spec.port.targetPort"),
        (spec(json!({"port": {"targetPort": "web"}, "wildcardPolicy": "Subdomain"})), ""),
        (spec(json!({"host": null, "wildcardPolicy": "Subdomain"})), "spec.wildcardPolicy"),
        (tls(json!({"termination": "Edge", "insecureEdgeTerminationPolicy": "Allow"})), ""),
        (tls(json!({"termination": "edge", "destinationCACertificate": "x"})), "spec.tls.destinationCACertificate"),
        (tls(json!({"termination": "edge", "externalCertificate": {"name": "x"}})), "spec.tls.externalCertificate"),
        (spec(json!({"path": "/", "tls": {"termination": "passthrough", "key": "x"}})), "spec.tls.key spec.path"),
        (header("X-Share", "100%%"), ""),
        (header("X-Port", "%[src_port]"), "spec.httpHeaders.actions.request[0].action.set.value"),
        (header("X-Split", "a\r\nb: c"), "spec.httpHeaders.actions.request[0].action.set.value"),
        (header("Content-Length", "1"), "spec.httpHeaders.actions.request[0].name"),
        (
            json!({"metadata": {"annotations": {"haproxy.router.openshift.io/ip_allowlist": "10.0.0.0/8,::1"}}}),
            "metadata.annotations[haproxy.router.openshift.io/ip_allowlist]",
        ),
    ];
    check_creates("Route", &route(), &cases);
    check_updates("Route", &route(), &[(spec(json!({"wildcardPolicy": "Subdomain"})), "spec.wildcardPolicy")]);
}

#[test]
fn a_routes_row_shows_shares_and_a_refusal() {
    let more = json!({"alternateBackends": [{"name": "next", "weight": 25}], "tls": {"termination": ""}});
    let (kind, refused) = (kind("Route"), json!({"type": "Admitted", "status": "False", "reason": "Taken"}));
    let mut route = prepared(&kind, edited(&route(), &spec(more)), None);
    route["status"] = json!({"ingress": [{"conditions": [refused]}]});
    let row = Value::from_iter(kind.rules.columns().iter().map(|it| it.cell(&route, Timestamp::UNIX_EPOCH)));
    assert_eq!(row, json!(["Taken", "", "web(80%),next(20%)", "<all>", "edge", "None"]));
}
