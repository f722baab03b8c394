//! Routes and Ingresses, made with `oc` and asked with `curl`.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use evenkeel_e2e::platform::{Platform, evenkeel};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, file, holds, isolated, pod, same, with_evenkeel, with_nodes};

const CURL: &str = "127.0.0.1:5000/curl:1";
/// Sends a request for any host to the server's router.
const ASK: &str = "curl -sSi --connect-to ::127.0.0.1:";

fn await_verdict(cluster: &Cluster, route: &str, expected: &str) -> Result<()> {
    cluster.await_field(&format!("route {route}"), ".status.ingress[0].conditions[0]['status','reason']", expected)
}

/// A certificate that signs itself, and its key. Returns their paths.
fn own_certificate(host: &str) -> Result<(String, String)> {
    let (certificate, key) = (file(&format!("{host}.crt"), "")?, file(&format!("{host}.key"), "")?);
    let subject = format!("-subj /CN={host} -addext subjectAltName=DNS:{host}");
    words(&format!("openssl req -x509 -newkey rsa:2048 -nodes {subject} -out {certificate} -keyout {key}"))
        .succeeds()?;
    Ok((certificate, key))
}

#[test]
fn routes_serve_each_kind_of_tls_and_their_hosts_resolve_from_pods() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("shop")?;
        cluster.serve("web", 1)?;
        cluster.run("oc create service clusterip inner --tcp=443:8443")?;
        cluster.run("oc annotate service inner service.beta.openshift.io/serving-cert-secret-name=tls")?;
        let script = "exec openssl s_server -www -accept 8443 -cert /tls/tls.crt -key /tls/tls.key";
        let mounts = json!([{"name": "tls", "mountPath": "/tls"}]);
        let mut inner = pod("inner", script, json!({"image": CURL, "volumeMounts": mounts}));
        inner["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
        cluster.start(&inner)?;
        let (certificate, key) = own_certificate("own.test")?;
        for line in [
            "expose service web",
            "create route edge edge --service=web --insecure-policy=Redirect",
            &format!("create route edge own --service=web --hostname=own.test --cert={certificate} --key={key}"),
            "create route reencrypt again --service=inner",
            "create route passthrough pass --service=inner --hostname=inner.shop.svc",
        ] {
            cluster.run(&format!("oc {line}"))?;
        }
        let published = "configmap/default-ingress-cert -n openshift-ingress --as=anybody";
        let usual = file("router.crt", &cluster.field(published, r".data.ca-bundle\.crt")?)?;
        let services = file("services.crt", &cluster.field("cm/openshift-service-ca.crt", r".data.service-ca\.crt")?)?;
        for (request, expected) in [
            ("http://web-shop.apps.localhost".into(), &["HTTP/1.1 200", "set-cookie", "web-"][..]),
            (format!("--cacert {usual} -L http://edge-shop.apps.localhost"), &["302 Found", "HTTP/2 200", "web-"]),
            (format!("--cacert {certificate} https://own.test"), &["HTTP/2 200"]),
            (format!("--cacert {usual} https://again-shop.apps.localhost"), &["HTTP/2 200", "s_server"]),
            (format!("--cacert {services} https://inner.shop.svc"), &["HTTP/1.0 200", "s_server"]),
            ("http://none.test".into(), &["503", "evenkeel-error: no-route"]),
        ] {
            cluster.await_output(&format!("{ASK} {request}"), expected)?;
        }
        holds(&cluster.run("oc get all")?, &["edge-shop.apps.localhost", "edge/Redirect"])?;
        holds(&cluster.run("oc describe route own")?, &["exposed on router default"])?;
        let from_pod = || cluster.shell("inner", "wget -qO- http://web-shop.apps.localhost").succeeds();
        holds(&wait::until("the host to resolve", from_pod)?, &["web-"])
    })
}

#[test]
fn a_route_that_is_refused_says_why_and_disturbs_no_other() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.run("oc create namespace rival")?;
        cluster.run("oc create route edge old -n rival --service=none --port=80 --hostname=old.test")?;
        cluster.serve("web", 1)?;
        cluster.run("oc expose service web --hostname=shop.test")?;
        await_verdict(cluster, "web", "True")?;
        cluster.run(r#"oc patch route old -n rival -p {"spec":{"host":"shop.test"}}"#)?;
        await_verdict(cluster, "old -n rival", "False HostAlreadyClaimed")?;

        let ((certificate, _), (_, key)) = (own_certificate("shop.test")?, own_certificate("other.test")?);
        let place = "--service=web --hostname=shop.test --path=/a";
        cluster.run(&format!("oc create route edge broken {place} --cert={certificate} --key={key}"))?;
        await_verdict(cluster, "broken", "False ExtendedValidationFailed")?;
        holds(&cluster.run("oc describe route broken")?, &["the key doesn't belong to the first certificate"])?;
        cluster.await_output(&format!("{ASK} http://shop.test/a"), &["200 OK", "web-"])?;

        let unknown = "oc annotate route web haproxy.router.openshift.io/pod-concurrent-connections=1";
        holds(&cluster.command(unknown).outcome()?.stderr, &["Warning", "has no effect"])?;
        holds(&cluster.refused("oc annotate route web haproxy.router.openshift.io/timeout=soon")?, &["as in 90s"])?;
        cluster.run("oc delete route web")?;
        await_verdict(cluster, "old -n rival", "True")
    })
}

#[test]
fn an_answer_that_comes_before_the_body_is_sent_reaches_the_client() -> Result<()> {
    const PUT: &str = "curl -sSk -X PUT -o /dev/null -w '%{http_version} %{http_code}'";
    with_evenkeel(|cluster| {
        let registry = cluster.registry_from_outside("default")?.0;
        for (url, expected) in [
            ("https://nobody.apps.localhost/".into(), "2 503"),
            ("https://127.0.0.1:6443/api/v1/namespaces/default".into(), "2 403"),
            (format!("https://{registry}/v2/default/a/manifests/1"), "2 401"),
        ] {
            let put = |script: &str| same(words("sh -c").args([script, &url]).succeeds()?.as_str(), expected);
            // The answer, and a reset if there is one, arrive while curl waits for its input.
            put(&format!("(sleep 0.5; echo body) | {PUT} -T - $0"))?;
            (0..20).try_for_each(|_| put(&format!("{PUT} -d body $0")))?;
        }
        Ok(())
    })
}

#[test]
fn an_ingress_is_served_through_routes() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.serve("web", 1)?;
        let (certificate, key) = own_certificate("shop.test")?;
        cluster.run("oc create ingress shop --rule=shop.test/api*=web:80,tls=own --rule=plain.test/one=web:80")?;
        cluster.run("oc create ingress foreign --class=nginx --rule=foreign.test/*=web:80")?;
        cluster.await_output("oc get events", &["There is no TLS Secret own"])?;
        cluster.run(&format!("oc create secret tls own --cert={certificate} --key={key}"))?;
        cluster.await_output(&format!("{ASK} --cacert {certificate} -L http://shop.test/api/x"), &["HTTP/2 200"])?;
        cluster.await_output(&format!("{ASK} http://plain.test/one"), &["200 OK"])?;
        holds(&cluster.run(&format!("{ASK} http://plain.test/one/more"))?, &["no-route"])?;
        cluster.await_output("oc get ingress shop", &["router-default.apps.localhost"])?;
        let moved = r#"[{"op":"replace","path":"/spec/rules/1/http/paths/0/path","value":"/two"}]"#;
        cluster.run(&format!("oc patch ingress shop --type=json -p {moved}"))?;
        cluster.await_output(&format!("{ASK} http://plain.test/one"), &["no-route"])?;
        holds(&cluster.run(&format!("{ASK} http://plain.test/two"))?, &["200 OK"])?;
        same(cluster.run("oc get routes -o name")?.lines().count(), 2)?;
        cluster.run(r#"oc patch ingress shop -p {"spec":{"ingressClassName":"nginx"}}"#)?;
        cluster.await_none("routes")?;
        cluster.run("oc delete ingress shop")?;
        cluster.run("oc create ingress own --class=openshift-default --rule=*.wild.test/*=web:80")?;
        cluster.await_output(&format!("{ASK} http://any.wild.test"), &["200 OK"])?;
        cluster.run("oc delete ingress own")?;
        cluster.await_none("routes")
    })
}

#[test]
fn a_worker_listens_only_while_it_is_selected() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let worker = &workers[0].address;
        cluster.run("oc create route edge web --service=none --port=80 --hostname=web.test")?;
        let mut near = pod("near", STAY, json!({}));
        near["spec"]["nodeName"] = json!("node2");
        cluster.start(&near)?;
        let from_pod = || cluster.shell("near", "wget -qO- http://none.apps.localhost").fails();
        wait::until("the server's router", || holds(&from_pod()?, &["503"]))?;
        for _ in 0..2 {
            wait::until("the port to close", || same(TcpStream::connect(format!("{worker}:443")).is_ok(), false))?;
            cluster.run("oc label node node2 node-role.kubernetes.io/router=")?;
            cluster
                .await_output(&format!("curl -sSik --connect-to ::{worker}: https://web.test"), &["no-endpoints"])?;
            cluster.await_output("oc get endpointslices -n openshift-ingress", &[worker])?;
            cluster.run("oc label node node2 node-role.kubernetes.io/router-")?;
        }
        Ok(())
    })
}

#[test]
fn the_router_gives_way_to_a_program_on_its_port_unless_it_was_asked_for() -> Result<()> {
    isolated(|| {
        let _other = TcpListener::bind((sandbox::ADDRESS, 80))?;
        holds(&evenkeel("up --https-port 8443")?.fails()?, &["port 80 is already in use", "--http-port"])?;
        let mut cluster = Cluster { platform: Platform::up("")? };
        cluster.platform.supervisor.prints("starting without the router")?;
        same(cluster.field("node/node1", ".metadata.annotations")?.contains("router"), false)?;
        cluster.platform.stop()?;
        cluster.platform.resume("--http-port 8080")?;
        holds(&cluster.run("curl -sSi http://127.0.0.1:8080")?, &["evenkeel-error: no-route"])
    })
}
