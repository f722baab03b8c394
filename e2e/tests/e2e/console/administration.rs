//! What an administrator sees and does.

use anyhow::{Context, Result};
use evenkeel_e2e::browser::Browser;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use super::{URL, review};
use crate::cluster::{Cluster, STAY, holds, pod, same, with_nodes, with_spec};

impl Cluster {
    /// A browser that has followed the link that `evenkeel console` prints.
    pub(crate) fn administrators_browser(&self) -> Result<Browser> {
        self.await_console()?;
        let browser = Browser::start(0)?;
        browser.open(&evenkeel("console")?.succeeds()?)?;
        browser.press("Log in as kube:admin")?;
        browser.shows(".user", &["kube:admin"]).map(|()| browser)
    }
}

fn use_the_first_link(cluster: &mut Cluster) -> Result<Browser> {
    cluster.await_console()?;
    let printed = cluster.platform.supervisor.prints("/auth/link")?;
    holds(&printed, &[&format!("The web console is at {URL}")])?;
    let (link, browser) =
        (printed.split_whitespace().find(|it| it.contains("/auth/link")).context("no link")?, Browser::start(0)?);
    for expected in ["Overview", "This link has been used"] {
        browser.open(link)?;
        review(&browser, "link")?;
        browser.press("Log in as kube:admin")?;
        browser.shows("body", &[expected])?;
    }
    browser.open(URL).map(|()| browser)
}

fn drain(cluster: &Cluster, browser: &Browser) -> Result<()> {
    browser.press("Nodes")?;
    browser.click("//*[@data-key='node1']//button[.='Cordon']")?;
    browser.shows("[data-key=node1]", &["Cordoned"])?;
    review(browser, "nodes")?;
    cluster.serve("web", 2)?;
    cluster.start(&pod("bare", STAY, json!({})))?;
    cluster.run("oc create pdb web --selector=app=web --min-available=2")?;
    browser.open(&format!("{URL}/admin/nodes/node2/drain"))?;
    browser.press("Drain")?;
    browser.shows("#notice", &["default/bare", "nothing will replace"])?;
    same(cluster.field("node/node2", ".spec.unschedulable")?, "")?;
    browser.click("[name=bare]")?;
    browser.press("Drain")?;
    browser.shows("main", &["Draining", "1 of 3 pods moved", "budget-blocks-drain"])?;
    review(browser, "drain")?;
    // The drain goes on without its page, once the pods have somewhere to go.
    browser.press("Nodes")?;
    browser.click("//*[@data-key='node1']//button[.='Uncordon']")?;
    cluster.await_field("pods", ".items[*].spec.nodeName", "node1 node1")?;
    browser.click("//*[@data-key='node2']//a[.='Drain…']")?;
    browser.shows("main", &["The node is drained"])
}

#[test]
fn the_first_administrator_sees_what_is_wrong_and_drains_a_node() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let browser = use_the_first_link(cluster)?;
        browser.shows("main", &["No problems found", "template-broker", "console", "node2", "Memory"])?;
        cluster.apply(with_spec(pod("lost", STAY, json!({})), json!({"nodeSelector": {"disk": "fast"}})))?;
        browser.shows(".cause", &["no-node-fits", "pod/lost"])?;
        review(&browser, "overview")?;
        cluster.run("oc delete pod/lost")?;
        drain(cluster, &browser)?;

        browser.press("Connectivity")?;
        browser.shows("main", &["From node1", "From node2", "Reachable"])?;
        workers[0].machine.cut()?;
        browser.shows("main", &["Unreachable", "so far"])?;
        review(&browser, "connectivity")?;
        workers[0].machine.reconnect()?;
        browser.press("Upgrade")?;
        browser.shows("main", &["No update is available", "Completed"])?;
        review(&browser, "upgrade-none")?;
        browser.open(&format!("{URL}/cluster/nodes/node1"))?;
        review(&browser, "node")?;

        cluster.platform.stop()?;
        browser.shows("#connection", &["The connection to the cluster is lost"])?;
        review(&browser, "lost")?;
        cluster.platform.resume("")?;
        cluster.run("oc label node/node1 rack=seven")?;
        browser.shows(".facts", &["rack=seven"])?;
        wait::until("the notice to go", || {
            same(browser.run("return document.getElementById('connection').hidden")?, true)
        })
    })
}
