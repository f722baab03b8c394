use super::*;

fn size(storage: &str) -> Value {
    spec(json!({"resources": {"requests": {"storage": storage}}}))
}

#[test]
fn volumes() {
    let valid = with_spec(
        json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "nfs": {"server": "s", "path": "/"}}),
    );
    let source = |sort: &str, source: Value| spec(json!({"nfs": null, sort: source}));
    let cases = [
        (spec(json!({"nfs": null})), "spec"),
        (spec(json!({"capacity": {"cpu": 1}})), "spec.capacity"),
        (spec(json!({"accessModes": ["ReadWriteOncePod", "ReadOnlyMany"]})), "spec.accessModes"),
        (spec(json!({"hostPath": {"path": "/a"}})), "spec.nfs"),
        (source("local", json!({"path": "/a"})), "spec.nodeAffinity"),
        (
            source("csi", json!({"driver": "d", "volumeHandle": "h", "nodeExpandSecretRef": {"name": "s"}})),
            "spec.csi.nodeExpandSecretRef.namespace",
        ),
        (source("iscsi", json!({"targetPortal": "p", "iqn": "iqn.2001-04.com.example:disk"})), ""),
        (source("iscsi", json!({"targetPortal": "p", "iqn": "iqn.example:disk"})), "spec.iscsi.iqn"),
    ];
    check_creates("PersistentVolume", &valid, &cases);
    let cases = [
        (spec(json!({"capacity": {"storage": "2Gi"}})), ""),
        (spec(json!({"nfs": {"path": "/b"}})), "spec.persistentvolumesource"),
        (spec(json!({"volumeMode": "Block"})), "volumeMode"),
    ];
    check_updates("PersistentVolume", &valid, &cases);
}

#[test]
fn claims() {
    let (kind, valid) =
        (kind("PersistentVolumeClaim"), edited(&with_spec(json!({"accessModes": ["ReadWriteOnce"]})), &size("3Gi")));
    let cases = [(size("4Gi"), "spec"), (spec(json!({"volumeName": "v", "storageClassName": "s"})), "")];
    check_updates("PersistentVolumeClaim", &valid, &cases);
    let bound = edited(
        &prepared(&kind, valid.clone(), None),
        &json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}}),
    );
    for (storage, expected) in [("4Gi", ""), ("2Gi", ""), ("1Gi", "spec.resources.requests.storage")] {
        assert_eq!(blamed(&kind, edited(&bound, &size(storage)), Some(&bound)), expected, "{storage}");
    }
    for (sort, kept) in [("PersistentVolumeClaim", true), ("Other", false)] {
        let claim = prepared(&kind, edited(&valid, &spec(json!({"dataSource": {"kind": sort, "name": "o"}}))), None);
        assert_eq!(["dataSource", "dataSourceRef"].map(|field| claim["spec"][field]["name"] == "o"), [kept; 2]);
    }
}

#[test]
fn classes_and_drivers() {
    let valid = json!({"metadata": {"name": "x"}, "provisioner": "example.com/p"});
    let term = json!({"matchLabelExpressions": [{"key": "k", "values": ["v"]}]});
    let cases = [
        (json!({"reclaimPolicy": "Recycle"}), "reclaimPolicy"),
        (json!({"allowedTopologies": [term, term]}), "allowedTopologies[1].matchLabelExpressions"),
    ];
    check_creates("StorageClass", &valid, &cases);
    check_updates(
        "StorageClass",
        &valid,
        &[(json!({"allowVolumeExpansion": true}), ""), (json!({"parameters": {"a": "b"}}), "parameters")],
    );
    let cases = [
        (spec(json!({"podInfoOnMount": true})), ""),
        (spec(json!({"attachRequired": false})), "spec.attachedRequired"),
    ];
    check_updates("CSIDriver", &with_spec(json!({})), &cases);
    let drivers = |id| json!({"drivers": [{"name": "d", "nodeID": id}]});
    check_updates(
        "CSINode",
        &with_spec(drivers("a")),
        &[(spec(json!({"drivers": null})), ""), (spec(drivers("b")), "spec.drivers")],
    );
    let valid = with_spec(json!({"attacher": "d", "nodeName": "n", "source": {"persistentVolumeName": "v"}}));
    check_creates("VolumeAttachment", &valid, &[(spec(json!({"source": {"inlineVolumeSpec": {}}})), "spec.source")]);
}
