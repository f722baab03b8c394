use super::*;

#[test]
fn ingresses() {
    let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
    let route = |sort, path| {
        spec(json!({"rules": [{"http": {"paths": [{"pathType": sort, "path": path, "backend": backend}]}}]}))
    };
    let cases = [
        (spec(json!({"defaultBackend": null})), "spec"),
        (spec(json!({"defaultBackend": {"service": {"port": {"name": "p"}}}})), "spec.defaultBackend"),
        (
            spec(json!({"rules": [{"host": "*.example.com"}, {"host": "10.0.0.1"}, {"host": "a.*.b"}]})),
            "spec.rules[1].host spec.rules[2].host",
        ),
        (route("Prefix", "/a/../b"), "spec.rules[0].http.paths[0].path"),
        (route("Exact", ""), "spec.rules[0].http.paths[0].path"),
        (route("ImplementationSpecific", ""), ""),
    ];
    check_creates("Ingress", &with_spec(json!({"defaultBackend": backend})), &cases);
    let cases = [
        (spec(json!({"controller": "plain"})), "spec.controller"),
        (spec(json!({"parameters": {"kind": "K", "name": "n", "namespace": "n"}})), "spec.parameters.namespace"),
    ];
    check_creates("IngressClass", &with_spec(json!({"controller": "example.com/c"})), &cases);
}

#[test]
fn network_policies() {
    let block = |except| spec(json!({"egress": [{"to": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": [except]}}]}]}));
    let port = |port| spec(json!({"ingress": [{"ports": [port]}]}));
    let cases = [
        (block("10.1.0.0/16"), ""),
        (block("10.0.0.0/8"), "spec.egress[0].to[0].ipBlock.except[0]"),
        (block("11.0.0.0/16"), "spec.egress[0].to[0].ipBlock.except[0]"),
        (port(json!({"port": 9, "endPort": 8})), "spec.ingress[0].ports[0].endPort"),
        (port(json!({"port": "http", "endPort": 8})), "spec.ingress[0].ports[0].endPort"),
        (spec(json!({"ingress": [{"from": [{}]}]})), "spec.ingress[0].from[0]"),
    ];
    check_creates("NetworkPolicy", &with_spec(json!({})), &cases);
}

#[test]
fn addresses() {
    let valid = json!({"metadata": {"name": "fd00::1"}, "spec": {"parentRef": {"resource": "services", "name": "s"}}});
    check_creates("IPAddress", &valid, &[(json!({"metadata": {"name": "fd00:0::1"}}), "metadata.name")]);
    let ranges = |ranges: &[&str]| spec(json!({"cidrs": ranges}));
    let cases = [
        (ranges(&["10.0.0.0/24", "fd00::/112"]), ""),
        (ranges(&["10.0.0.0/24", "fd00::1/112"]), "spec.cidrs[1]"),
        (ranges(&["10.0.0.0/24", "10.1.0.0/24"]), "spec.cidrs"),
        (ranges(&["10.1.0.0/24"]), "spec.cidrs[0]"),
    ];
    check_updates("ServiceCIDR", &with_spec(json!({"cidrs": ["10.0.0.0/24"]})), &cases);
}
