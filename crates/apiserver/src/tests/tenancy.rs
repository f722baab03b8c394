use super::constraints::{ALICE, SHOP};
use super::*;

const CONFIG: &str = "/apis/config.openshift.io/v1";

#[tokio::test]
async fn only_some_may_point_endpoints_into_the_cluster() {
    let api = Api::with_shop().await;
    for (ip, expected) in [("192.0.2.9", 201), ("10.131.0.9", 403), ("172.30.0.1", 403)] {
        let plain = json!({"metadata": {"generateName": "e-"}, "subsets": [{"notReadyAddresses": [{"ip": ip}]}]});
        let slice =
            json!({"metadata": {"generateName": "e-"}, "addressType": "IPv4", "endpoints": [{"addresses": [ip]}]});
        for (path, object) in [
            (format!("{SHOP}/endpoints"), plain),
            ("/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices".into(), slice),
        ] {
            assert_eq!(api.ask(&format!("POST {path}"), ALICE, &object).await.0, expected, "{object}");
            let made = api.create(&path, object).await;
            let line = format!("PATCH {path}/{}", made["metadata"]["name"].as_str().unwrap());
            api.ok(&line, &[ALICE[0], MERGE], &json!({"metadata": {"labels": {"a": "b"}}})).await;
        }
    }
}

#[tokio::test]
async fn external_ips_need_a_policy_that_allows_them() {
    let api = Api::with_shop().await;
    let claim = async |headers, ip: &str| {
        let service = json!({"metadata": {"name": "s"}, "spec": {"externalIPs": [ip], "ports": [{"port": 80}]}});
        api.ask(&format!("POST {SHOP}/services?dryRun=All"), headers, &service).await.0
    };
    assert_eq!([claim(ALICE, "192.0.2.9").await, claim(&[], "192.0.2.9").await], [403, 201]);
    let policy = json!({"allowedCIDRs": ["192.0.2.0/24"], "rejectedCIDRs": ["192.0.2.0/29"]});
    api.patch(&format!("{CONFIG}/networks/cluster"), json!({"spec": {"externalIP": {"policy": policy}}})).await;
    for (ip, expected) in [("192.0.2.9", 201), ("192.0.2.1", 403), ("198.51.100.1", 403)] {
        assert_eq!(claim(ALICE, ip).await, expected, "{ip}");
    }
}

#[tokio::test]
async fn a_pod_gets_its_projects_node_selector_or_else_the_clusters() {
    let api = Api::with_shop().await;
    api.patch(&format!("{CONFIG}/schedulers/cluster"), json!({"spec": {"defaultNodeSelector": "zone=a"}})).await;
    for (annotation, own, expected) in [
        (Value::Null, Value::Null, Some(json!({"zone": "a"}))),
        (json!(""), Value::Null, Some(Value::Null)),
        (json!("zone=b"), json!({"disk": "fast"}), Some(json!({"zone": "b", "disk": "fast"}))),
        (json!("zone=b"), json!({"zone": "a"}), None),
    ] {
        api.patch(SHOP, json!({"metadata": {"annotations": {"openshift.io/node-selector": annotation}}})).await;
        let mut pod = pod("p");
        pod["spec"]["nodeSelector"] = own;
        let (code, answer) = api.ask(&format!("POST {SHOP}/pods?dryRun=All"), ALICE, &pod).await;
        assert_eq!((code != 403).then(|| answer["spec"]["nodeSelector"].clone()), expected, "{answer}");
    }
}

#[tokio::test]
async fn the_configuration_describes_the_cluster_and_refuses_what_would_have_no_effect() {
    let api = Api::start().await;
    let network = api.get(&format!("{CONFIG}/networks/cluster")).await;
    assert_eq!(network["status"]["clusterNetwork"], json!([{"cidr": "10.128.0.0/14", "hostPrefix": 23}]));
    for (path, spec, expected) in [
        ("ingresses/cluster", json!({"domain": "apps.example.com"}), 200),
        ("ingresses/cluster", json!({"domain": "*.example.com"}), 422),
        ("ingresses/cluster", json!({"requiredHSTSPolicies": [{"domainPatterns": ["*"]}]}), 422),
        ("networks/cluster", json!({"serviceNetwork": ["10.0.0.0/16"]}), 422),
        ("schedulers/cluster", json!({"profile": "NoScoring"}), 422),
        ("schedulers/cluster", json!({"defaultNodeSelector": "a"}), 422),
        ("schedulers/cluster", json!({"mastersSchedulable": false}), 422),
        ("clusterversions/version", json!({"desiredUpdate": {"force": true}}), 422),
        ("clusterversions/version", json!({"desiredUpdate": {"version": "9", "architecture": "Multi"}}), 422),
        ("clusterversions/version", json!({"upstream": "https://example.org/graph"}), 422),
        (
            "clusterversions/version",
            json!({"upstream": "example.org:5000/release", "desiredUpdate": {"version": "9"}}),
            200,
        ),
    ] {
        assert_eq!(
            api.ask(&format!("PATCH {CONFIG}/{path}"), &[MERGE], &json!({"spec": spec})).await.0,
            expected,
            "{spec}"
        );
    }
    assert_eq!(api.code(&format!("DELETE {CONFIG}/ingresses/cluster"), &[]).await, 403);

    let api = api.restart().await;
    assert_eq!(api.get(&format!("{CONFIG}/dnses/cluster")).await["spec"]["baseDomain"], "example.com");
    assert_eq!(api.get(&format!("{CONFIG}/networks/cluster")).await, network);
}
