//! Builds from Dockerfiles, and what their steps can't reach.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::sandbox;
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, file, holds, same, with_evenkeel};
use crate::git::{self, Repository};

const STAGES: &str = r#"
ARG BASE=127.0.0.1:5000/shell:1
FROM $BASE AS maker
ARG WORD=default
WORKDIR /work
COPY . .
ADD bundle.tar.gz unpacked/
RUN echo "$WORD $(ls | xargs)" >made && ln made twin && cat /proc/sys/kernel/random/uuid >/dev/stdout

FROM absent.example/never-pulled

FROM $BASE
ENV PLACE=/srv
COPY --from=maker --chown=1234:5678 /work/made /work/unpacked/inner $PLACE/
RUN rm /bin/vi && rm -r /tmp && mkdir /tmp
USER 1234
CMD cat $PLACE/made $PLACE/inner; stat -c %u:%g $PLACE/made; stat -c %a /tmp; ls /bin/vi 2>&1; id -u
"#;

fn inline(cluster: &Cluster, name: &str, steps: &str, resources: &Value) -> Result<()> {
    let source = json!({"dockerfile": format!("FROM 127.0.0.1:5000/curl:1\n{steps}")});
    cluster.build_config(name, json!({"source": source, "strategy": {"dockerStrategy": {}}, "resources": resources}))
}

#[test]
fn stages_are_built_and_cached_and_the_image_runs_under_runc() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository) = (git::serve()?, Repository::new("stages")?);
        file("inner", "from an archive\n")?;
        words("tar -czf git/stages/bundle.tar.gz inner").current_dir(sandbox::scratch("")?).succeeds()?;
        repository.commit(&[("Dockerfile", STAGES), (".dockerignore", "*.log\n"), ("a.log", ""), ("kept", "")])?;
        cluster.enter_namespace("store")?;
        let strategy = json!({"dockerStrategy": {"buildArgs": [{"name": "WORD", "value": "given"}]}});
        cluster.build_config("app", json!({"source": {"git": {"uri": repository.url()}}, "strategy": strategy}))?;
        let cached = |arguments: &str| Ok::<_, anyhow::Error>(cluster.build(arguments)?.matches("Using cache").count());
        same(cached("app")?, 0)?;
        repository.commit(&[("b.log", "")])?;
        same((cached("app")?, cached("app --no-cache")?), (6, 0))?;
        // The last two steps get other content, and the first three the same.
        same(cached("app --build-arg=WORD=again")?, 3)?;

        let (layout, bundle) = (sandbox::scratch("layout")?, sandbox::scratch("bundle")?);
        let (registry, login) = cluster.registry_from_outside("builder")?;
        words(&format!(
            "skopeo --insecure-policy copy {login} docker://{registry}/store/app oci:{}:1",
            layout.display()
        ))
        .succeeds()?;
        words(&format!("umoci unpack --image {}:1 {}", layout.display(), bundle.display())).succeeds()?;
        let mut config: Value = serde_json::from_slice(&fs::read(bundle.join("config.json"))?)?;
        config["process"]["terminal"] = json!(false);
        fs::write(bundle.join("config.json"), config.to_string())?;
        let expected = "again Dockerfile bundle.tar.gz kept unpacked\nfrom an archive\n1234:5678\n755\n\
                        ls: /bin/vi: No such file or directory\n1234";
        same(words("runc run --no-new-keyring built").current_dir(bundle).succeeds()?, expected)
    })
}

#[test]
fn a_step_is_root_only_in_its_namespace_and_is_held_to_its_pods_limits_and_policies() -> Result<()> {
    with_evenkeel(|cluster| {
        let (_server, repository) = (git::serve()?, Repository::new("near")?);
        repository.commit(&[("Dockerfile", &format!("FROM {SHELL}"))])?;
        cluster.enter_namespace("store")?;
        cluster.serve("web", 1)?;
        let look = "RUN id -u; cat /proc/self/uid_map; grep -E 'CapEff|Seccomp:' /proc/self/status; \
                    ls /var/run/secrets; mount -t tmpfs t /tmp; mknod /tmp/disk b 8 0; env | grep -c ^BUILD; curl -sSm 2 web";
        inline(cluster, "look", look, &json!({}))?;
        let log = cluster.build("look --no-cache")?;
        let absent =
            ["/var/run/secrets: No such file", "mount: permission denied", "/tmp/disk: Operation not permitted"];
        holds(&log, &["\n0\n", " 2100000000 ", "CapEff:\t00000000800405fb", "Seccomp:\t2", "\n0\nweb-"])?;
        holds(&log, &absent)?;

        inline(cluster, "greedy", "RUN head -c 300m /dev/zero | tail", &json!({"limits": {"memory": "150Mi"}}))?;
        holds(&cluster.failed_build("greedy")?, &["OutOfMemoryKilled"])?;

        let dns = json!([{"ports": [{"port": 53, "protocol": "UDP"}]}]);
        let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": dns});
        cluster.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "shut"}, "spec": spec}))?;
        holds(&cluster.failed_build("look --no-cache")?, &["curl: (28)", "DockerBuildFailed"])?;
        let source = json!({"git": {"uri": repository.url()}});
        cluster.build_config("near", json!({"source": source, "strategy": {"dockerStrategy": {}}}))?;
        holds(&cluster.failed_build("near")?, &["FetchSourceFailed"])
    })
}

#[test]
fn an_upload_is_built_and_nothing_in_it_reaches_outside_its_context() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("store")?;
        cluster.run("oc new-build --binary --strategy=docker --name=up")?;
        cluster.run(r#"oc patch bc/up -p {"spec":{"source":{"contextDir":"context"}}}"#)?;
        let (top, of_machine) = (sandbox::scratch("upload")?, file("of-machine", "not the build's")?);
        fs::create_dir_all(top.join("context"))?;
        fs::write(top.join("beside"), "outside the context")?;
        symlink("../beside", top.join("context/up"))?;
        fs::write(top.join("context/.dockerignore"), "ignored")?;
        fs::write(top.join("context/ignored"), "")?;
        symlink("ignored", top.join("context/alias"))?;
        symlink(&of_machine, top.join("context/out"))?;
        let with = |steps: &str| {
            fs::write(top.join("context/Dockerfile"), format!("FROM {SHELL}\n{steps}"))?;
            Ok::<_, anyhow::Error>(format!("up --from-dir={}", top.display()))
        };
        for (steps, why) in [
            ("COPY ../beside /", "line 2 of the Dockerfile: \"../beside\" leads outside"),
            ("COPY up /", "no file matches \"up\""),
            ("COPY alias /", "no file matches \"alias\""),
            ("COPY out /", "no file matches \"out\""),
            ("RUN true\nRUN --mount=type=ssh true", "line 3 of the Dockerfile: RUN --mount is not supported"),
            ("RUN echo last words; exit 3", "line 2 of the Dockerfile: its command exited with status 3"),
        ] {
            holds(&cluster.failed_build(&with(steps)?)?, &["DockerBuildFailed", why])?;
        }
        words("tar -cf climbing.tar --absolute-names --transform=s,^,../../, beside").current_dir(&top).succeeds()?;
        holds(
            &cluster.failed_build(&format!("up --from-archive={}/climbing.tar", top.display()))?,
            &["leads outside"],
        )?;
        same(cluster.field("is/up", ".status.tags")?, "")?;

        cluster.build(&with(&format!(
            "COPY . /c\nRUN mkdir -p {of_machine}.d && ln -s {of_machine}.d /l\nCOPY Dockerfile /l/"
        ))?)?;
        ensure!(!fs::exists(format!("{of_machine}.d"))?);
        same(cluster.run_in("up:latest", "readlink /c/up; ls /l/")?, "../beside\nDockerfile")?;
        // A name that begins as a zip archive does, and a stage that inherits an argument.
        words("python3 -m zipfile -c context/PKI.jar beside").current_dir(&top).succeeds()?;
        with(&format!(
            "FROM {SHELL} AS first\nARG WORD=zipped\nFROM first\nCOPY PKI.jar /\nRUN ls /PKI.jar && echo $WORD"
        ))?;
        words("python3 -m zipfile -c source.zip context/").current_dir(&top).succeeds()?;
        holds(&cluster.build(&format!("up --from-archive={}/source.zip", top.display()))?, &["\nzipped"])
    })
}
