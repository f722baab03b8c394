//! From a Git repository to a page behind a Route, and what else starts or ends a build.

use anyhow::{Result, ensure};
use evenkeel_e2e::load::{Connections, Load};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, holds, same, with_evenkeel};
use crate::git::{self, Repository};
use crate::people::{SERVER, all_of_a_failure};

pub(crate) const PYTHON: &str = "127.0.0.1:5000/python:1";

/// It is slow to start, and ends its answer with the request's body.
fn application(page: &str) -> String {
    format!(
        r#"
import http.server, os, signal, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        body = b"{page} " + os.environ["GREETING"].encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    do_POST = do_GET
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
time.sleep(1)
http.server.ThreadingHTTPServer.request_queue_size = 128
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"#
    )
}

impl Cluster {
    /// Applies a BuildConfig without triggers, and the stream of the same name that it pushes to.
    pub(crate) fn build_config(&self, name: &str, mut spec: Value) -> Result<()> {
        spec["output"] = json!({"to": {"kind": "ImageStreamTag", "name": format!("{name}:latest")}});
        let metadata = json!({"name": name});
        self.apply(json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": metadata}))?;
        self.apply(
            json!({"apiVersion": "build.openshift.io/v1", "kind": "BuildConfig", "metadata": metadata, "spec": spec}),
        )
        .map(drop)
    }

    /// The log of a build that must succeed.
    pub(crate) fn build(&self, arguments: &str) -> Result<String> {
        self.run(&format!("oc start-build --follow --wait {arguments}"))
    }

    /// The log of a build that must fail, and then its status.
    pub(crate) fn failed_build(&self, arguments: &str) -> Result<String> {
        let log = all_of_a_failure(&mut self.command(&format!("oc start-build --follow --wait {arguments}")))?;
        Ok(log + &self.field("builds --sort-by=.metadata.resourceVersion", ".items[-1].status")?)
    }

    /// What a script prints in a tag's image.
    pub(crate) fn run_in(&self, tag: &str, script: &str) -> Result<String> {
        let image = self.field(&format!("istag/{tag}"), ".image.dockerImageReference")?;
        // Not attached, as that misses what is written first.
        let line = format!("oc run look --image={image} --restart=Never --command -- sh -c");
        self.command(&line).arg(script).succeeds()?;
        self.await_field("pod/look", ".status.phase", "Succeeded")?;
        self.run("oc logs look")
    }
}

fn await_page(host: &str, expected: &str) -> Result<()> {
    wait::until("the page", || {
        same(words(&format!("curl -sS --connect-to ::127.0.0.1: http://{host}")).succeeds()?, expected)
    })
}

#[test]
fn new_app_takes_a_repository_to_a_url_and_a_push_redeploys_it_without_a_failed_request() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository) = (git::serve()?, Repository::new("shop")?);
        repository.commit(&[("app.py", &application("first")), (".s2i/environment", "GREETING=hello\n")])?;
        cluster.run(&format!("oc import-image -n openshift snake --from={PYTHON} --confirm"))?;
        let ada = cluster.person("ada", "")?;
        ada.run("oc new-project store")?;
        let new_app = format!("oc new-app snake~{}", repository.url_at("127.0.0.1"));
        holds(&ada.refused(&format!("{new_app} --name=early"))?, &["the right to create builds/loopback"])?;
        cluster.run("oc adm policy add-role-to-user system:evenkeel:build-from-loopback ada -n store")?;
        ada.run(&new_app)?;
        let log = wait::until("the first build", || ada.run("oc logs -f bc/shop"))?;
        holds(&log, &["Cloning", "---> Installing the application as 1001", "Push successful"])?;
        ada.run("oc expose service/shop")?;
        await_page("shop-store.apps.localhost", "first hello")?;
        ada.run("oc rollout status deployment/shop")?;

        let load = Load::through_route(&Machine::server(), "shop-store.apps.localhost", Connections::Both, 50)?;
        let commit = repository.commit(&[("app.py", &application("second"))])?;
        let secret = cluster.field("-n store bc/shop", ".spec.triggers[*].generic.secret")?;
        let hook =
            format!("{SERVER}/apis/build.openshift.io/v1/namespaces/store/buildconfigs/shop/webhooks/{secret}/generic");
        words(&format!("curl -sS --fail -X POST --cacert {} {hook}", ada.authority)).succeeds()?;
        await_page("shop-store.apps.localhost", "second hello")?;
        wait::until("the old pod to go", || {
            same(ada.run("oc get pods -l deployment=shop -o name")?.lines().count(), 1)
        })?;
        let tally = load.finish()?;
        ensure!(tally.failed() == 0 && tally.answered > 50, "{tally:?}");

        cluster.await_field("-n store builds", ".items[*].status.phase", "Complete Complete")?;
        same(ada.run("oc get events --field-selector=type=Warning,involvedObject.kind=ReplicaSet -o name")?, "")?;
        same(cluster.field("-n store build/shop-2", ".spec.revision.git.commit")?, commit)?;
        holds(&ada.run("oc status")?, &["deployment/shop deploys istag/shop:latest", "bc/shop source builds"])
    })
}

#[test]
fn a_bare_url_finds_its_builder_and_a_new_builder_image_builds_again() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository) = (git::serve()?, Repository::new("bare")?);
        repository.commit(&[("app.py", &application("bare")), ("requirements.txt", "")])?;
        let source =
            cluster.field("is -A --field-selector=metadata.name=python", ".items[0].spec.tags[0].from.name")?;
        same(cluster.field("is -A", ".items[*].status.tags")?, "")?;
        let mirrors = json!({"imageTagMirrors": [{"source": source, "mirrors": [PYTHON]}]});
        cluster.mirror_set("ImageTagMirrorSet", mirrors)?;
        let pinned = json!({"source": source.trim_end_matches(":latest"), "mirrors": ["127.0.0.1:5000/python"]});
        cluster.mirror_set("ImageDigestMirrorSet", json!({"imageDigestMirrors": [pinned]}))?;
        cluster.enter_namespace("store")?;
        cluster.run(&format!("oc new-app {} --env=GREETING=there", repository.url()))?;
        cluster.run("oc expose service/bare")?;
        await_page("bare-store.apps.localhost", "bare there")?;

        let followed = cluster.field("bc/bare", ".spec.strategy.sourceStrategy.from.name")?;
        cluster.run(&format!("oc tag 127.0.0.1:5000/shell:1 openshift/{followed}"))?;
        cluster.await_field("builds", ".items[*].status.phase", "Complete Failed")?;
        holds(&cluster.field("build/bare-2", ".status.message")?, &["there is no assemble script"])
    })
}

#[test]
fn source_comes_from_a_ref_a_folder_submodules_and_secrets_and_can_be_built_on() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, library, repository) =
            (git::serve()?, Repository::new("private-library")?, Repository::new("private")?);
        library.commit(&[("shared", "from the library\n")])?;
        repository.git("-c protocol.file.allow=always submodule add ../private-library web/library")?;
        library.commit(&[("shared", "too new\n")])?;
        let assemble =
            "#!/bin/sh -e\n/usr/libexec/s2i/assemble\necho $ROUND $(cat keys/token) >>kept\nchmod -R g+w .\n";
        let files =
            [("web/app.py", ""), ("web/.s2i/bin/assemble", assemble), ("web/.s2iignore", "*.md"), ("web/a.md", "")];
        let first = repository.commit(&files)?;
        // Its name could be the start of a commit's.
        repository.git("tag --annotate --message=One 20240101")?;
        repository.commit(&[("web/app.py", "no Python")])?;
        cluster.enter_namespace("store")?;
        cluster.run("oc create secret generic token --from-literal=token=hush")?;
        cluster.run("oc create secret generic login --from-literal=username=ada --from-literal=password=sesame")?;
        let secrets = json!([{"secret": {"name": "token"}, "destinationDir": "keys"}]);
        let source =
            json!({"git": {"uri": repository.url(), "ref": "20240101"}, "contextDir": "web", "secrets": secrets});
        let strategy =
            json!({"sourceStrategy": {"from": {"kind": "DockerImage", "name": PYTHON}, "incremental": true}});
        cluster.build_config(
            "web",
            json!({"source": source, "strategy": strategy, "postCommit": {"script": "wc -l kept"}}),
        )?;
        holds(&cluster.failed_build("web")?, &["FetchSourceFailed", "wants other credentials"])?;

        cluster.run("oc set build-secret --source bc/web login")?;
        holds(&cluster.build("web --env=ROUND=one")?, &["Building without artifacts", "1 kept"])?;
        holds(&cluster.build(&format!("web --env=ROUND=two --commit={}", &first[..10]))?, &["2 kept"])?;
        let seen =
            cluster.run_in("web:latest", "cat kept library/shared; ls; ls keys; echo $OPENSHIFT_BUILD_COMMIT")?;
        same(seen, format!("one hush\ntwo hush\nfrom the library\n__pycache__\napp.py\nkept\nkeys\nlibrary\n{first}"))?;

        let image = cluster.field("istag/web:latest", ".image.metadata.name")?;
        holds(
            &cluster.failed_build("web --commit=main")?,
            &["AssembleFailed", "exited with status 1", "\"logSnippet\"", "no Python"],
        )?;
        holds(&cluster.failed_build("web --commit=absent")?, &["has no branch, tag or commit \"absent\""])?;
        same(cluster.field("istag/web:latest", ".image.metadata.name")?, image)
    })
}

#[test]
fn builds_take_turns_and_end_by_request_deadline_or_quota() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("store")?;
        let source = json!({"dockerfile": "FROM 127.0.0.1:5000/shell:1\nRUN echo waiting && sleep 600"});
        let mut spec = json!({"source": source, "strategy": {"dockerStrategy": {}}, "failedBuildsHistoryLimit": 1});
        cluster.build_config("slow", spec.clone())?;
        cluster.run("oc start-build slow")?;
        spec["completionDeadlineSeconds"] = json!(2);
        cluster.build_config("slow", spec)?;
        cluster.run("oc start-build slow")?;
        cluster.await_output("oc logs build/slow-1", &["\nwaiting"])?;
        same(cluster.field("builds", ".items[*].status.phase")?, "Running New")?;
        holds(&cluster.refused("oc exec slow-1-build -- true")?, &["can't be entered"])?;

        cluster.run("oc create quota none --hard=pods=0")?;
        cluster.await_field("quota/none", ".status.hard.pods", "0")?;
        cluster.run("oc cancel-build slow-1")?;
        cluster.await_output("oc get builds -o yaml", &["phase: Cancelled", "exceeded quota"])?;
        cluster.run("oc delete quota none")?;
        cluster.await_field("builds", ".items[*]['metadata.name','status.reason']", "slow-2 DeadlineExceeded")?;
        same(cluster.field("is/slow", ".status.tags")?, "")
    })
}
