use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::registry;

use super::constraints::ALICE;
use super::*;

const SHOP: &str = "/apis/image.openshift.io/v1/namespaces/shop";
const OTHER: &str = "/apis/image.openshift.io/v1/namespaces/default";

fn digest(number: u8) -> String {
    format!("sha256:{number:064}")
}

async fn with_editor() -> Api {
    let api = Api::with_shop().await;
    for role in ["system:evenkeel:edit-images", "system:evenkeel:view-images"] {
        api.bind_in_shop(role, json!({"kind": "User", "name": "alice"})).await;
    }
    for project in [SHOP, OTHER] {
        api.create(&format!("{project}/imagestreams"), named("web")).await;
    }
    api
}

/// As the registry tells of a push.
async fn push(api: &Api, project: &str, tag: &str, number: u8) {
    let reference = format!("{}/{}/web@{}", registry::NAME, project.rsplit('/').next().unwrap(), digest(number));
    let image = json!({"metadata": {"name": digest(number)}, "dockerImageReference": reference});
    api.create(
        &format!("{project}/imagestreammappings"),
        json!({"metadata": {"name": "web"}, "tag": tag, "image": image}),
    )
    .await;
}

fn tag(name: &str, kind: &str, namespace: &str, from: &str) -> Value {
    json!({"metadata": {"name": name}, "tag": {"from": {"kind": kind, "namespace": namespace, "name": from}}})
}

/// Each tag with the last digit of each of its images.
async fn histories(api: &Api, stream: &str) -> String {
    let stream = api.get(&format!("{SHOP}/imagestreams/{stream}")).await;
    let show = |tag: &Value| {
        let digits = tag["items"].items().iter().filter_map(|it| it["image"].text().chars().last());
        format!("{}={}", tag["tag"].text(), String::from_iter(digits))
    };
    Vec::from_iter(stream["status"]["tags"].items().iter().map(show)).join(" ")
}

#[tokio::test]
async fn an_alias_follows_its_tag_and_a_copy_does_not() {
    let (api, create) = (with_editor().await, format!("POST {SHOP}/imagestreamtags"));
    api.ok(&create, ALICE, &tag("web:far", "ImageStreamTag", "", "near")).await;
    api.ok(&create, ALICE, &tag("web:near", "ImageStreamTag", "", "web:1")).await;
    push(&api, SHOP, "1", 1).await;
    let copy = api.ok(&create, ALICE, &tag("copy:1", "ImageStreamTag", "", "web:1")).await;
    assert_eq!(copy["image"]["dockerImageReference"], format!("{}/shop/copy@{}", registry::NAME, digest(1)));
    for number in [2, 2] {
        push(&api, SHOP, "1", number).await;
    }
    assert_eq!(
        (histories(&api, "web").await, histories(&api, "copy").await),
        ("1=21 far=21 near=21".into(), "1=1".into())
    );

    assert_eq!(api.ask(&create, ALICE, &tag("copy:1", "ImageStreamTag", "", "web:1")).await.0, 409);
    api.ok(&format!("PUT {SHOP}/imagestreamtags/copy:1"), ALICE, &tag("copy:1", "ImageStreamTag", "", "web:1")).await;
    api.ok(&format!("DELETE {SHOP}/imagestreamtags/web:far"), ALICE, &Value::Null).await;
    assert_eq!((histories(&api, "web").await, histories(&api, "copy").await), ("1=21 near=21".into(), "1=21".into()));
    for (path, code) in [
        ("imagestreamtags/web:far".into(), 404),
        ("imagestreamtags/web".into(), 400),
        (format!("imagestreamimages/web@{}", digest(1)), 200),
        ("imagestreamimages/web@000".into(), 400),
    ] {
        assert_eq!(api.code(&format!("GET {SHOP}/{path}"), ALICE).await, code, "{path}");
    }
    assert_eq!(api.code(&format!("DELETE {SHOP}/imagestreamtags/absent:1"), ALICE).await, 404);
    assert_eq!(api.get(&format!("{SHOP}/imagestreams")).await["items"].items().len(), 2);
}

#[tokio::test]
async fn no_write_of_an_editors_gets_another_projects_image_into_a_history() {
    let api = with_editor().await;
    push(&api, OTHER, "1", 7).await;
    let (theirs, pinned) = (api.get(&format!("{OTHER}/imagestreams/web")).await, format!("web@{}", digest(7)));
    let forged = |name: &str| json!({"metadata": {"name": name}, "status": theirs["status"]});
    let mut plain = tag("web:plain", "DockerImage", "", &format!("{}/default/{pinned}", registry::NAME));
    plain["tag"]["reference"] = true.into();
    for (line, body, code) in [
        ("POST imagestreams", forged("new"), 201),
        ("PUT imagestreams/web", forged("web"), 200),
        ("PUT imagestreams/web/status", forged("web"), 403),
        ("POST imagestreammappings", named("web"), 403),
        ("POST imagestreamtags", tag("web:a", "ImageStreamTag", "default", "web:1"), 403),
        ("POST imagestreamtags", tag("web:a", "ImageStreamImage", "default", &pinned), 403),
        ("POST imagestreamtags", tag("web:a", "ImageStreamImage", "", &pinned), 422),
        ("POST imagetags", json!({"metadata": {"name": "web:b"}, "status": theirs["status"]["tags"][0]}), 201),
        ("POST imagestreamtags", plain, 201),
    ] {
        assert_eq!(api.ask(&line.replacen(' ', &format!(" {SHOP}/"), 1), ALICE, &body).await.0, code, "{line} {body}");
    }
    assert_eq!((histories(&api, "web").await, histories(&api, "new").await), ("plain=".into(), String::new()));
    assert_eq!(api.code(&format!("GET {SHOP}/imagestreamimages/{pinned}"), ALICE).await, 404);
}

#[tokio::test]
async fn settings_that_could_mean_nothing_are_refused() {
    let (api, line) = (Api::start().await, "PATCH /apis/config.openshift.io/v1/images/cluster?dryRun=All");
    for (sources, code) in [
        (json!({"blockedRegistries": ["quay.io", "*.example.com", "[::1]:5000", "a.example:5000/b/c:1"]}), 200),
        (json!({"blockedRegistries": ["https://quay.io"]}), 422),
        (json!({"blockedRegistries": ["quay.io/"]}), 422),
        (json!({"blockedRegistries": ["*"]}), 422),
        (json!({"blockedRegistries": ["quay.io"], "allowedRegistries": ["docker.io"]}), 422),
        (json!({"containerRuntimeSearchRegistries": ["quay.io/team"]}), 422),
    ] {
        assert_eq!(api.ask(line, &[MERGE], &json!({"spec": {"registrySources": sources}})).await.0, code, "{sources}");
    }
}
