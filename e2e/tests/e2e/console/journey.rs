//! What a developer does, from the first login on.

use anyhow::{Result, ensure};
use evenkeel_e2e::browser::{Browser, ENTER};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::json;

use super::{MARKUP, URL, edit, log_in, review};
use crate::builds::PYTHON;
use crate::cluster::{Cluster, SHELL, holds, same, with_evenkeel};
use crate::git::{self, Repository};

const SITE: &str = "https://web-shop.apps.localhost";

fn deploy(browser: &Browser) -> Result<()> {
    browser.shows("main", &["You have no project yet"])?;
    review(browser, "overview-empty")?;
    browser.press("Create a project")?;
    browser.fill("name", "kube-shop")?;
    browser.press("Create")?;
    browser.shows("#notice", &["kube-"])?;
    review(browser, "projects")?;
    browser.fill("name", &format!("shop{ENTER}"))?;
    browser.shows("main", &["Nothing runs here yet"])?;
    review(browser, "topology-empty")?;
    browser.press("Add an application")?;
    browser.fill("image", SHELL)?;
    browser.fill("name", "web")?;
    review(browser, "add-image")?;
    browser.press("Deploy")?;
    browser.shows("main", &["1 of 1 ready", "No problems found", SITE])?;
    review(browser, "topology")?;
    let link = browser.run("return document.querySelector('a.outside').href")?;
    browser.open(link.as_str().unwrap_or_default())?;
    browser.shows("body", &["web-"])
}

fn follow_logs_and_use_the_terminal(cluster: &Cluster, browser: &Browser) -> Result<()> {
    browser.open(&format!("{URL}/projects/shop"))?;
    browser.click("a.pod")?;
    browser.shows("main", &["Containers"])?;
    cluster.command("oc annotate pods --all").arg(format!("note={MARKUP}")).succeeds()?;
    browser.shows(".facts", &[MARKUP])?;
    review(browser, "pod")?;
    browser.press("Logs")?;
    browser.shows("#state", &["Following"])?;
    cluster.shell("deployment/web", &format!("echo '{MARKUP} é' >/proc/1/fd/1")).succeeds()?;
    browser.shows(".log", &[&format!("{MARKUP} é")])?;
    same(browser.run("return document.querySelectorAll('main img, .log *').length")?, 0)?;
    review(browser, "logs")?;
    browser.press("Terminal")?;
    browser.shows("#state", &["Connected"])?;
    browser.type_in(
        ".terminal textarea",
        &format!("echo $((6 * 7)) '{MARKUP}'; printf 'wrong\\r\\033[K\\033[32mri''ght\\033[m\\n'; ls /{ENTER}"),
    )?;
    browser.shows(".terminal", &[&format!("42 {MARKUP}\nright\n")])?;
    review(browser, "terminal")?;
    browser.type_in(".terminal textarea", &format!("exit{ENTER}"))?;
    browser.shows("form", &["The shell has ended", "Reconnect"])?;
    browser.click("//nav[@class='tabs']/a[.='Events']")?;
    browser.shows("main", &["Started"])?;
    review(browser, "events")
}

fn break_and_mend_the_service(cluster: &Cluster, browser: &Browser) -> Result<()> {
    browser.open(&format!("{URL}/projects/shop"))?;
    browser.shows("main", &["No problems found"])?;
    cluster.run(r#"oc patch service/web -p {"spec":{"ports":[{"port":8080,"targetPort":9090}]}}"#)?;
    browser.shows(".lane .cause", &["port-not-listening", "9090", "It listens on 0.0.0.0:8080"])?;
    same(
        browser.run("return [...document.querySelectorAll('.wire')].map(it => it.matches('.broken'))")?,
        json!([false, true, false]),
    )?;
    review(browser, "topology-broken")?;
    browser.press("service/web")?;
    browser.shows("main", &["port-not-listening"])?;
    review(browser, "service")?;
    browser.press("YAML")?;
    edit(browser, "targetPort: 9090", "targetPort: 99999")?;
    browser.press("Save")?;
    browser.shows(".alert", &["spec.ports[0].targetPort", "65535"])?;
    browser.click("[data-line]")?;
    holds(
        &browser
            .run("const it = document.activeElement; return it.value.slice(it.selectionStart, it.selectionEnd)")?
            .to_string(),
        &["targetPort: 99999"],
    )?;
    review(browser, "editor-error")?;
    edit(browser, "targetPort: 99999", "targetPort: 8080")?;

    // Neither an expired login nor somebody else's change loses the edit.
    cluster.run("oc delete oauthaccesstokens --field-selector=userName=ada")?;
    cluster.run("oc label service/web team=blue")?;
    browser.press("Save")?;
    log_in(browser, "ada")?;
    browser.press("Save")?;
    browser.shows(".alert", &["It has changed since you opened it", "metadata.labels.team", "blue"])?;
    review(browser, "editor-conflict")?;
    browser.press("Save")?;
    browser.shows(".alert", &["Saved"])?;
    same(cluster.field("service/web", ".spec.ports[0].targetPort}/{.metadata.labels.team")?, "8080/blue")?;
    browser.press("Topology")?;
    browser.shows("main", &["No problems found"])
}

fn provision(cluster: &Cluster, browser: &Browser) -> Result<()> {
    browser.press("Add")?;
    browser.press("The catalog")?;
    browser.shows("main", &["PostgreSQL", "Redis"])?;
    review(browser, "catalog")?;
    browser.press("PostgreSQL")?;
    browser.fill("name", "db")?;
    browser.fill("parameter.PASSWORD", "typed-in-a-form")?;
    browser.fill("parameter.IMAGE", "127.0.0.1:5000/postgresql:1")?;
    review(browser, "catalog-form")?;
    browser.press("Create")?;
    browser.shows("main", &["ProvisionedSuccessfully"])?;
    review(browser, "instance")?;
    ensure!(!cluster.run("oc get serviceinstances,templateinstances -o json")?.contains("typed-in-a-form"));
    browser.press("Secrets")?;
    browser.press("db-credentials")?;
    browser.click("//summary[.='password']")?;
    browser.shows("main", &["typed-in-a-form"])?;
    review(browser, "secret")
}

#[test]
fn a_developer_deploys_debugs_and_provisions_and_another_sees_none_of_it() -> Result<()> {
    with_evenkeel(|cluster| {
        let browser = cluster.browser_of("ada", 0, "/")?;
        deploy(&browser)?;
        cluster.run("oc project shop")?;
        follow_logs_and_use_the_terminal(cluster, &browser)?;
        break_and_mend_the_service(cluster, &browser)?;
        provision(cluster, &browser)?;
        browser.press("Log out")?;
        browser.shows("main", &["You have logged out"])?;
        cluster.await_none("oauthaccesstokens")?;
        drop(browser);

        let other = cluster.browser_of("bob", 1, "/projects/shop")?;
        review(&other, "forbidden")?;
        let pod = cluster.field("pods -l app=web", ".items[0].metadata.name")?;
        let within = [
            "",
            "/pods",
            "/secrets/db-credentials",
            "/services/web/yaml",
            &format!("/pods/{pod}/logs"),
            &format!("/pods/{pod}/terminal"),
        ];
        for path in within
            .map(|it| format!("/projects/shop{it}"))
            .into_iter()
            .chain(["/cluster/pods".into(), "/admin/nodes".into()])
        {
            other.open(&format!("{URL}{path}"))?;
            other.shows("main", &["That isn't allowed", "bob"])?;
        }
        for path in ["/", "/projects"] {
            other.open(&format!("{URL}{path}"))?;
            review(&other, "stranger")?;
            ensure!(!other.text("body")?.contains("shop") && !other.text("body")?.contains("Administration"));
        }
        Ok(())
    })
}

const WIDGETS: &str = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: gear}\nspec: {teeth: 12}\n---\n\
    apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: cog}\nspec: {teeth: many}\n";

fn use_a_custom_kind(cluster: &Cluster, browser: &Browser) -> Result<()> {
    let spec = json!({"type": "object", "properties": {"teeth": {"type": "integer"}}});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        "additionalPrinterColumns": [{"name": "Teeth", "type": "integer", "jsonPath": ".spec.teeth"}],
    });
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    cluster.apply(crate::why::object(
        "apiextensions.k8s.io/v1/CustomResourceDefinition",
        "widgets.example.com",
        json!({"spec": spec}),
    ))?;
    cluster.run("oc create role widgets --verb=* --resource=widgets")?;
    cluster.run("oc create rolebinding widgets --role=widgets --user=ada")?;
    browser.press("All kinds")?;
    review(browser, "kinds")?;
    browser.press("Widgets")?;
    browser.shows("main", &["There are no Widgets"])?;
    browser.press("Create…")?;
    browser.fill("yaml", WIDGETS)?;
    browser.press("Create")?;
    browser.shows("#notice", &["spec.teeth"])?;
    same(cluster.run("oc get widgets -o name")?, "")?;
    review(browser, "add-yaml")?;
    edit(browser, "many", "31")?;
    browser.press("Create")?;
    browser.shows("h1", &["shop"])?;
    browser.open(&format!("{URL}/projects/shop/widgets.example.com"))?;
    browser.shows("table", &["Teeth", "gear", "cog"])?;
    browser.fill("q", &format!("31{ENTER}"))?;
    wait::until("the search", || same(browser.text("td a")?, "cog"))?;
    browser.press("cog")?;
    browser.press("Delete…")?;
    review(browser, "delete")?;
    browser.press("Delete")?;
    wait::until("the list", || same(browser.text("td a")?, "gear"))
}

#[test]
fn a_repository_is_built_scaled_restarted_and_rolled_back_and_any_kind_has_its_pages() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository) = (git::serve()?, Repository::new("web")?);
        let server = "import http.server, os, signal\nsignal.signal(15, lambda *_: os._exit(0))\n\
            http.server.test(http.server.SimpleHTTPRequestHandler, port=8080, bind='0.0.0.0')\n";
        repository.commit(&[("app.py", server), ("index.html", "welcome")])?;
        cluster.enter_namespace("shop")?;
        cluster.run("oc create rolebinding ada --clusterrole=admin --user=ada")?;
        let browser = cluster.browser_of("ada", 0, "/projects/shop/add/git")?;
        browser.fill("repository", &repository.url())?;
        browser.fill("builder", PYTHON)?;
        review(&browser, "add-git")?;
        browser.press("Deploy")?;
        browser.shows("h1", &["shop"])?;
        browser.press("Builds")?;
        browser.press("web-1")?;
        browser.press("Logs")?;
        browser.shows(".log", &["Cloning", "Push successful"])?;
        review(&browser, "build-log")?;
        wait::until("the page", || same(words(&format!("curl -sSk {SITE}")).succeeds()?, "welcome"))?;

        browser.open(&format!("{URL}/projects/shop/deployments.apps/web"))?;
        browser.fill("replicas", &format!("2{ENTER}"))?;
        browser.shows(".facts", &["2/2"])?;
        let restarted = ".spec.template.metadata.annotations";
        browser.press("Restart")?;
        wait::until("the restart", || holds(&cluster.field("deployment/web", restarted)?, &["restartedAt"]))?;
        cluster.run("oc rollout status deployment/web")?;
        browser.shows("main", &["Revisions", "No problems found"])?;
        review(&browser, "deployment")?;
        browser.press("Roll back")?;
        cluster.await_field("deployment/web", restarted, "")?;
        cluster.run("oc rollout status deployment/web")?;
        browser.press("Pods")?;
        review(&browser, "list")?;
        use_a_custom_kind(cluster, &browser)
    })
}
