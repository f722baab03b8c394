//! Every route, asked by a stranger and by a user who has no role. The API's resources come from its discovery, so a new
//! one is walked by itself.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{backend, root, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, file, pod, same, with_evenkeel};
use crate::people::{SERVER, between};

const CONSOLE: &str = "https://webconsole.openshift-web-console.svc:6443";
const REGISTRY: &str = "https://image-registry.openshift-image-registry.svc:6443";
const BROKER: &str = "https://apiserver.openshift-template-service-broker.svc:6443";
const DIGEST: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

/// All that a user may ask of the API's resources without a role. `docs/access.md` gives the reasons.
const FOR_EVERY_USER: &str = "
    buildconfigs/webhooks.build.openshift.io: create
    clusterroles.authorization.openshift.io: get list
    clusterroles.rbac.authorization.k8s.io: get list watch
    clusterserviceclasses.servicecatalog.k8s.io: get list watch
    clusterserviceplans.servicecatalog.k8s.io: get list watch
    localsubjectaccessreviews.authorization.openshift.io: create
    projectrequests.project.openshift.io: create list
    projects.project.openshift.io: list watch
    selfsubjectaccessreviews.authorization.k8s.io: create
    selfsubjectreviews.authentication.k8s.io: create
    selfsubjectrulesreviews.authorization.k8s.io: create
    selfsubjectrulesreviews.authorization.openshift.io: create
    storageclasses.storage.k8s.io: get list
    subjectaccessreviews.authorization.openshift.io: create
    useroauthaccesstokens.oauth.openshift.io: delete get list watch";

/// In these tables a row has the status for a stranger, that for the user, the methods, the path, and perhaps a body.
/// Only the rows with 200 are meant to be open.
const API: &str = r#"
    200 200 GET /healthz
    200 200 GET /livez
    200 200 GET /readyz
    200 200 GET /version
    200 200 GET /evenkeel/v1/authority
    200 200 GET /.well-known/oauth-authorization-server
    200 200 GET /oauth/token/implicit
    403 200 GET /api
    403 200 GET /apis
    403 200 GET /openapi/v2
    403 200 GET /openapi/v3
    403 403 GET /
    403 403 GET /readyz/etcd
    403 403 GET /metrics
    403 403 GET /.well-known/openid-configuration
    403 403 GET /openid/v1/jwks
    403 403 GET,POST /evenkeel/acknowledgements
    403 403 POST /evenkeel/parts
    403 400 POST /evenkeel/examinations 0
    403 403 POST /evenkeel/v1/snapshot
    403 403 GET,POST /evenkeel/v1/keys
    403 403 GET /evenkeel/v1/releases/node1/DIGEST/evenkeel
    403 403 GET,PUT /evenkeel/v1/guest/DIGEST
    403 403 POST /evenkeel/v1/renew
    401 401 POST /evenkeel/v1/settings "TOKEN"
    401 401 POST /evenkeel/v1/join {"token":"TOKEN","name":"a","address":"192.0.2.9","keys":KEYS}
    401 401 POST /evenkeel/v1/join-as-server {"token_id":"abcdef","token_hash":"0"}
    401 401 POST /evenkeel/v1/revive {"certificate":"","keys":KEYS,"signature":[]}
    302 302 GET /oauth/token/request
    400 400 GET /oauth/token/display?code=guessed
    401 401 GET /oauth/authorize?client_id=openshift-challenging-client&response_type=token
    403 403 POST /oauth/authorize/approve?client_id=openshift-challenging-client&response_type=token
    400 400 POST /oauth/token grant_type=authorization_code&client_id=openshift-challenging-client&code=guessed
    403 403 GET /oauth2callback/any"#;

const OF_REGISTRY: &str = "
    200 200 GET /openshift/token
    401 200 GET /v2/
    401 403 GET /v2/_catalog
    401 403 GET /v2/default/a/tags/list
    401 403 GET,PUT,DELETE /v2/default/a/manifests/latest
    401 403 GET,DELETE /v2/default/a/blobs/DIGEST
    401 403 POST /v2/default/a/blobs/uploads/
    401 403 GET,PATCH,PUT,DELETE /v2/default/a/blobs/uploads/00000000-0000-4000-8000-000000000000";

const OF_BROKER: &str = "
    200 200 GET /healthz
    401 403 GET /brokers/template.openshift.io/v2/catalog
    401 403 PUT,PATCH,DELETE /brokers/template.openshift.io/v2/service_instances/a
    401 403 GET /brokers/template.openshift.io/v2/service_instances/a/last_operation
    401 403 PUT,DELETE /brokers/template.openshift.io/v2/service_instances/a/service_bindings/b";

/// A stranger is sent to log in. The user may view the project `shown`, so that its forms are tried and not only its pages.
/// The last row shows that they are genuine, and that only the lack of a right stops the others.
const OF_CONSOLE: &str = r#"
    200 200 GET /healthz
    200 200 GET /assets/any/console.css
    200 200 GET /auth/logged-out
    200 200 GET /auth/link
    400 400 POST /auth/link code=guessed
    400 400 GET /auth/callback?code=guessed
    303 200 GET /
    303 200 GET /projects
    303 200 GET /cluster/kinds
    303 200 GET /cluster/add
    303 403 GET /projects/default
    303 403 GET /projects/default/secrets
    303 403 GET /projects/default/pods/web
    303 403 GET /projects/default/pods/web/yaml
    303 403 GET /projects/default/pods/web/events
    303 403 GET /projects/default/pods/web/logs
    303 403 GET /projects/default/pods/web/terminal
    303 403 GET /cluster/nodes/node1
    303 403 GET /admin/nodes
    303 403 GET /admin/nodes/node1/drain
    303 403 GET /admin/network
    303 403 GET /admin/upgrade
    303 200 GET /projects/shown/pods/web
    303 403 GET /projects/shown/secrets
    303 200 GET /projects/default/add/git
    303 200 GET /projects/default/add/catalog
    303 303 GET /projects/shown/find?version=v1&kind=Pod&name=web
    401 403 POST /projects/shown/pods/web/delete CSRF
    401 403 POST /projects/shown/deployments.apps/web/scale CSRF&replicas=1
    401 403 POST /projects/shown/deployments.apps/web/restart CSRF
    401 403 POST /projects/shown/deployments.apps/web/rollback CSRF&revision=1
    401 403 POST /projects/shown/builds.build.openshift.io/web-1/cancel CSRF
    401 403 POST /projects/shown/buildconfigs.build.openshift.io/web/build CSRF
    401 403 POST /projects/default/pods/web/yaml CSRF
    401 403 POST /projects/default/add/git CSRF&name=a&repository=https://example.com/a
    401 403 POST /projects/default/add CSRF&image=a&name=a&port=80
    401 403 POST /projects/default/add/yaml CSRF&yaml={"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"}}
    401 403 POST /cluster/add CSRF&yaml={"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}
    401 403 POST /admin/nodes/node1/cordon CSRF
    401 403 POST /admin/nodes/node1/uncordon CSRF
    401 403 POST /admin/nodes/node1/drain CSRF
    401 403 POST /admin/upgrade CSRF&version=1
    401 303 POST /projects CSRF&name=own"#;

/// With the headers that ask for a terminal.
const OF_TERMINAL: &str = "
    401 403 GET /projects/shown/pods/web/terminal";
const UPGRADE: [&str; 4] = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
];

struct Ask {
    /// What to call it in a failure.
    name: String,
    method: String,
    url: String,
    body: String,
}

/// The status of each, over one connection.
fn statuses(asks: &[Ask], headers: &[String]) -> Result<Vec<String>> {
    let one = |ask: &Ask| {
        let mut lines = vec![format!("url = {:?}\nrequest = {}", ask.url, ask.method)];
        lines.extend(headers.iter().map(|header| format!("header = {header:?}")));
        lines.extend((!ask.body.is_empty()).then(|| format!("data-raw = {:?}", ask.body)));
        lines.join("\n")
            + "\ninsecure\nhttp1.1\nconnect-to = \"::127.0.0.1:\"\noutput = /dev/null\nwrite-out = \"%{http_code} \"\n"
    };
    let config = file("requests", &Vec::from_iter(asks.iter().map(one)).join("next\n"))?;
    let found = Vec::from_iter(words("curl -sS -K").arg(config).succeeds()?.split(' ').map(String::from));
    same(found.len(), asks.len()).map(|()| found)
}

fn resources(cluster: &Cluster) -> Result<Vec<Ask>> {
    let mut all = Vec::new();
    for root in ["/api", "/apis"] {
        let accept = "Accept: application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let token = cluster.run("oc create token default")?;
        let mut curl = words(&format!("curl -sSfk --oauth2-bearer {token} {SERVER}{root} -H"));
        let groups: Value = serde_json::from_str(&curl.arg(accept).succeeds()?)?;
        for group in items(&groups["items"]) {
            let name = text(&group["metadata"]["name"]);
            for (version, resource) in
                items(&group["versions"]).iter().flat_map(|it| items(&it["resources"]).iter().map(move |one| (it, one)))
            {
                let root = format!("{root}/{name}/{}", text(&version["version"])).replace("//", "/");
                all.extend(asks_of(&root, name, resource));
            }
        }
    }
    Ok(all)
}

fn asks_of(root: &str, group: &str, resource: &Value) -> Vec<Ask> {
    let (plural, within) =
        (text(&resource["resource"]), if resource["scope"] == "Namespaced" { "/namespaces/default" } else { "" });
    let mut all = Vec::new();
    for part in [resource].into_iter().chain(items(&resource["subresources"])) {
        let below = part["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
        for verb in items(&part["verbs"]).iter().map(text) {
            let (method, rest) = match verb {
                "create" if below.is_empty() => ("POST", String::new()),
                "list" => ("GET", String::new()),
                "watch" => ("GET", "?watch=1&timeoutSeconds=1".into()),
                "deletecollection" => ("DELETE", String::new()),
                "create" => ("POST", format!("/some{below}")),
                "update" => ("PUT", format!("/some{below}")),
                other => (other, format!("/some{below}")),
            };
            let mut urls = vec![format!("{SERVER}{root}{within}/{plural}{rest}")];
            urls.extend(
                (["list", "watch"].contains(&verb) && !within.is_empty())
                    .then(|| format!("{SERVER}{root}/{plural}{rest}")),
            );
            let name = format!("{plural}{below}.{group}: {verb}");
            all.extend(urls.into_iter().map(|url| Ask {
                name: name.clone(),
                method: method.to_uppercase(),
                url,
                body: String::new(),
            }));
        }
    }
    all
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `headers` are a stranger's and the user's. Returns the rows that don't hold.
fn walk(site: &str, table: &str, headers: [&[String]; 2]) -> Result<Vec<String>> {
    let (mut asks, mut expected) = (Vec::new(), Vec::new());
    for row in table.replace("DIGEST", DIGEST).lines().skip(1) {
        let [stranger, user, methods, path, body @ ..] = &Vec::from_iter(row.split_whitespace())[..] else { continue };
        for method in methods.split(',') {
            let url = format!("{site}{path}");
            asks.push(Ask { name: format!("{method} {url}"), method: method.into(), url, body: body.concat() });
            expected.push([stranger.to_string(), user.to_string()]);
        }
    }
    let found = statuses(&asks, headers[0])?.into_iter().zip(statuses(&asks, headers[1])?).map(<[String; 2]>::from);
    let wrong = asks.iter().zip(found.zip(expected)).filter(|(_, (found, expected))| found != expected);
    Ok(wrong.map(|(ask, (found, expected))| format!("{}: {found:?}, not {expected:?}", ask.name)).collect())
}

fn walk_console(cluster: &Cluster, token: &str) -> Result<Vec<String>> {
    cluster.enter_namespace("shown")?;
    cluster.run("oc create rolebinding ada --clusterrole=view --user=ada")?;
    cluster.apply(pod("web", STAY, json!({})))?;
    cluster.apply(backend::deployment("web", 0))?;
    cluster.run("oc set env deployment/web A=1")?;
    let never = json!({"source": {"dockerfile": "FROM scratch"}, "strategy": {"dockerStrategy": {}}, "nodeSelector": {"a": "b"}});
    cluster.build_config("web", never)?;
    cluster.run("oc start-build web")?;
    let cookie = [format!("Origin: {CONSOLE}"), format!("Cookie: __Host-console={token}")];
    let page = wait::until("the console", || {
        words(&format!("curl -sSfk --connect-to ::127.0.0.1: {CONSOLE}/cluster/add -H")).arg(&cookie[1]).succeeds()
    })?;
    let proof = format!("csrf={}", between(&page, "name=\"csrf\" value=\"", "\"")?);
    let mut wrong = walk(CONSOLE, &OF_CONSOLE.replace("CSRF", &proof), [&cookie[..1], &cookie])?;
    let terminal = [&UPGRADE.map(String::from)[..], &cookie].concat();
    wrong.extend(walk(CONSOLE, OF_TERMINAL, [&terminal[..terminal.len() - 1], &terminal])?);
    let stream = |wish| [format!("X-Console: {wish}")];
    for wish in ["live", "log"] {
        wrong.extend(walk(CONSOLE, "\n401 401 GET /projects/shown/pods/web/logs", [&stream(wish), &stream(wish)])?);
    }
    Ok(wrong)
}

#[test]
fn every_route_is_guarded() -> Result<()> {
    with_evenkeel(|cluster| {
        let token = cluster.person("ada", "")?.run("oc whoami -t")?;
        let (stranger, user) =
            (["X-CSRF-Token: 1".to_owned()], ["X-CSRF-Token: 1".into(), format!("Authorization: Bearer {token}")]);
        let asks = resources(cluster)?;
        ensure!(asks.len() > 1000, "discovery lists only {} routes", asks.len());
        let open_to = |headers: &[String]| {
            let open = asks.iter().zip(statuses(&asks, headers)?).filter(|(_, status)| status != "403");
            anyhow::Ok(BTreeSet::from_iter(open.map(|(ask, _)| ask.name.clone())))
        };
        let rows = FOR_EVERY_USER.lines().filter_map(|row| row.trim().split_once(": "));
        let granted =
            rows.flat_map(|(resource, verbs)| verbs.split(' ').map(move |verb| format!("{resource}: {verb}")));
        // A webhook's secret is its guard.
        same(Vec::from_iter(open_to(&stranger)?), ["buildconfigs/webhooks.build.openshift.io: create"])?;
        same(Vec::from_iter(open_to(&user)?.symmetric_difference(&granted.collect())), Vec::<&String>::new())?;

        let revoked = evenkeel_e2e::worker::token()?;
        evenkeel_e2e::platform::evenkeel(&format!("token --revoke {revoked}"))?.succeeds()?;
        let keys = json!({"client": "", "edge": "", "serving": ""}).to_string();
        let mut wrong = walk(SERVER, &API.replace("TOKEN", &revoked).replace("KEYS", &keys), [&stranger, &user])?;
        wrong.extend(walk_console(cluster, &token)?);
        for (site, table) in [(REGISTRY, OF_REGISTRY), (BROKER, OF_BROKER)] {
            // Each answers once it has its certificate.
            wrong.extend(wait::until(site, || {
                walk(site, table, [&stranger, &user]).and_then(|it| same(it.clone(), [""; 0]).map(|()| it))
            })?);
        }
        same(wrong, [""; 0])?;

        // The node's port has one guard for all its paths: a certificate that only the API server has.
        cluster.await_field("node/node1", ".spec.taints", "")?;
        same(cluster.run("oc get --raw /api/v1/nodes/node1/proxy/healthz")?, "ok")?;
        for headers in [&stranger[..], &user] {
            let mut curl = words("curl -sSk https://127.0.0.1:10250/healthz");
            headers.iter().for_each(|header| _ = curl.args(["-H", header]));
            ensure!(
                curl.outcome()?.status.code().is_some_and(|code| [35, 55, 56].contains(&code)),
                "the node's port is open"
            );
        }
        Ok(())
    })
}

#[test]
fn the_walk_knows_every_path_that_the_code_names() -> Result<()> {
    let mut search = std::process::Command::new("grep");
    search
        .args(["-rhoE", r#"const [A-Z_]+: &str = "/(evenkeel|oauth|openid|\.well-known)[^"]*"#])
        .arg(root().join("crates"));
    // The store has keys that look the same.
    search.arg("--exclude-dir=store");
    let found = String::from_utf8(search.output()?.stdout)?;
    let paths: Vec<_> = found.lines().map(|line| line.split('"').nth(1).context("no path")).collect::<Result<_>>()?;
    ensure!(paths.len() > 10, "the search finds only {paths:?}");
    same(
        Vec::from_iter(paths.into_iter().filter(|path| !API.split([' ', '?', '\n']).any(|it| is_below(it, path)))),
        [""; 0],
    )
}

/// A constant may be only the start of paths.
fn is_below(asked: &str, path: &str) -> bool {
    asked.strip_prefix(path.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
