//! What keeps others from acting as a user of the console.

use anyhow::{Result, ensure};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::json;

use super::{URL, log_in};
use crate::cluster::{STAY, holds, pod, same, with_evenkeel};
use crate::people::between;

/// The head and the body of an answer.
fn ask(path: &str, headers: &[&str], form: Option<&str>) -> Result<String> {
    let mut curl = words(&format!("curl -sSki --http1.1 --max-time 20 {URL}{path}"));
    headers.iter().for_each(|header| _ = curl.args(["-H", header]));
    curl.args(form.map(|form| ["-d", form]).into_iter().flatten()).succeeds()
}

/// An application's page tries a form, a read, a frame and a terminal. It returns those that got anywhere.
const SIBLING: &str = r#"
    const attempts = {
        read: () => fetch(CONSOLE + "/projects/default/pods", {credentials: "include"}),
        post: () => fetch(CONSOLE + "/projects/default/pods/web/delete", {method: "POST", mode: "no-cors", credentials: "include"}),
        terminal: () => new Promise((onopen, onerror) =>
            Object.assign(new WebSocket(CONSOLE.replace("https", "wss") + "/projects/default/pods/web/terminal", "v4.channel.k8s.io"), {onopen, onerror})),
    };
    return Promise.all(Object.entries(attempts).map(([name, attempt]) => attempt().then(() => name, () => ""))).then(all => all.join(""));
"#;

#[test]
fn only_the_consoles_own_pages_act_for_a_user() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("web", STAY, json!({})))?;
        cluster.run("oc expose pod web --port=8080")?;
        cluster.run("oc create route edge --service=web")?;
        cluster.run("oc create rolebinding ada --clusterrole=admin --user=ada")?;
        let browser = cluster.browser_of("ada", 0, "/projects/default/pods?q=web")?;
        let address = cluster.field("-n openshift-web-console service/webconsole", ".spec.clusterIP")?;
        same(
            words(&format!("curl -sSk --connect-to ::{address}: https://webconsole.openshift-web-console.svc/healthz"))
                .succeeds()?,
            "ok",
        )?;
        same(browser.run("return document.cookie")?, "")?;

        // A live page notices by itself that its login has ended.
        cluster.run("oc delete oauthaccesstokens --all")?;
        log_in(&browser, "ada")?;
        same(browser.run("return location.pathname + location.search")?, "/projects/default/pods?q=web")?;

        wait::until("the application", || {
            browser.open("https://web-default.apps.localhost").and_then(|()| holds(&browser.text("body")?, &["web"]))
        })?;
        same(browser.run(&format!("const CONSOLE = {URL:?}; {SIBLING}"))?, "")?;

        let cookie = format!("Cookie: __Host-console={}", cluster.person("ada", "")?.run("oc whoami -t")?);
        let page = ask("/projects/default/pods/web/delete", &[&cookie], None)?;
        holds(&page, &["default-src 'none'; script-src 'self'", "frame-ancestors 'none'", "nosniff", "no-store"])?;
        ensure!(!page.contains("unsafe") && !page.contains("=\"http"), "{page}");
        holds(&ask("/", &[], None)?, &["303", "__Host-console-login=", "Secure; HttpOnly; SameSite=Lax"])?;
        let (own, sibling) = (format!("Origin: {URL}"), "Origin: https://web-default.apps.localhost");
        let proof = format!("csrf={}", between(&page, "name=\"csrf\" value=\"", "\"")?);
        let delete = |headers: &[&str], form: &str| ask("/projects/default/pods/web/delete", headers, Some(form));
        for (headers, form, status) in [
            (&[&*cookie, sibling][..], &*proof, "403"),
            (&[&cookie], &proof, "403"),
            (&[&cookie, &own], "csrf=guessed", "403"),
            (&[&cookie, &own], "", "403"),
            (&[&own], &proof, "401"),
        ] {
            holds(&delete(headers, form)?, &[&format!("HTTP/1.1 {status}")])?;
        }
        let socket = [
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
        ];
        holds(
            &ask("/projects/default/pods/web/terminal", &[&socket[..], &[&cookie, sibling]].concat(), None)?,
            &["HTTP/1.1 403"],
        )?;
        same(cluster.field("pod/web", ".metadata.deletionTimestamp")?, "")?;
        holds(&delete(&[&cookie, &own], &proof)?, &["HTTP/1.1 303"])?;
        cluster.await_none("pod/web")
    })
}
