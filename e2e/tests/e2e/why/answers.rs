//! What is said of a healthy cluster, of the past, to a user with few rights, and on a terminal.

use anyhow::{Result, ensure};
use evenkeel_e2e::platform::{binary, evenkeel};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{backend, wait};
use serde_json::{Value, json};

use super::{app, first, merged, object, report, route, running, service, web};
use crate::cluster::{Cluster, SHELL, holds, same, with_cluster, with_evenkeel, with_nodes};

/// Asks without a pause until the rollout is over.
fn stays_healthy_while_rolling(cluster: &Cluster, subjects: &[&str]) -> Result<()> {
    subjects.iter().try_for_each(|subject| cluster.await_healthy(subject))?;
    let mut saw_it_change = false;
    for round in 0..2 {
        cluster.run(&format!("oc set env deployment/web ROUND={round}"))?;
        let mut rollout = Running::start(&mut cluster.command("oc rollout status deployment/web --timeout=100s"))?;
        while !rollout.has_ended()? {
            for subject in subjects {
                let report = cluster.why(subject)?;
                same(&report["causes"], &json!([]))?;
                saw_it_change |= report["chain"].to_string().contains("waiting");
            }
        }
    }
    ensure!(saw_it_change, "no answer came in mid-rollout");
    Ok(())
}

fn slow_starter() -> Value {
    let probe = json!({"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}});
    merged(web(merged(running("sleep 2; exec app 1"), probe)), json!({"spec": {"replicas": 3}}))
}

#[test]
fn a_healthy_cluster_has_no_cause_even_in_mid_rollout() -> Result<()> {
    let done = json!({"restartPolicy": "Never", "containers": [{"name": "once", "image": SHELL, "command": ["true"]}]});
    with_cluster(|cluster| {
        let idle = merged(app("idle", json!({}), json!({})), json!({"spec": {"replicas": 0}}));
        let job = object("batch/v1/Job", "once", json!({"spec": {"template": {"spec": done}}}));
        cluster
            .apply_in("default", &[slow_starter(), service(json!({})), idle, backend::service("idle", "idle"), job])?;
        stays_healthy_while_rolling(cluster, &["service/web", "", "deployment/web"])
    })
}

#[test]
fn nor_has_a_route_over_several_nodes() -> Result<()> {
    with_nodes(2, |cluster, _| {
        cluster.apply_in(
            "default",
            &[slow_starter(), service(json!({})), route(json!({"tls": {"termination": "edge"}}))],
        )?;
        stays_healthy_while_rolling(cluster, &["route/web", ""])?;
        wait::until("the whole chain", || {
            holds(
                &cluster.asking("route/web")?.succeeds()?,
                &["is healthy", "answers 200", "on 2 nodes", "listens on port 8080"],
            )
        })
    })
}

/// Incident 1d.
#[test]
fn an_outage_is_told_apart_from_flushed_rules_and_is_remembered() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.apply_in(
            "default",
            &[merged(web(json!({})), json!({"spec": {"strategy": {"type": "Recreate"}}})), service(json!({}))],
        )?;
        cluster.await_healthy("service/web")?;
        words("nft flush ruleset").succeeds()?;
        cluster.await_healthy("service/web")?;
        wait::until("the repair", || {
            holds(&cluster.why("service/web")?["timeline"].to_string(), &["node/node1", "Restored"])
        })?;

        cluster.run("oc set image deployment/web app=127.0.0.1:5000/console:1")?;
        cluster.blames("service/web", "image-not-found pod/web-", &["console:1"])?;
        cluster.run("oc rollout undo deployment/web")?;
        cluster.await_healthy("service/web")?;
        wait::until("the outage", || {
            holds(&cluster.asking("service/web")?.succeeds()?, &["outage began", "outage ended"])
        })?;

        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        let timeline = cluster.why("service/web --since 1h")?["timeline"].to_string();
        // With `Recreate`, the new revision is made only once the old pods are gone.
        let revision = "with the image 127.0.0.1:5000/console:1";
        for story in [["shell:1", "outage began", "outage ended"], ["shell:1", revision, "outage ended"]] {
            let places = story.map(|it| timeline.find(it));
            ensure!(places[0].is_some() && places.is_sorted(), "{timeline}");
        }
        Ok(())
    })
}

#[test]
fn a_user_is_shown_nothing_beyond_their_rights() -> Result<()> {
    with_evenkeel(|cluster| {
        let (ada, vic) = (cluster.person("ada", "")?, cluster.person("vic", "")?);
        let why = |person: &crate::people::Person, arguments: &str| {
            Ok::<_, anyhow::Error>(person.command(&format!("{} why {arguments}", binary()?.display())))
        };
        ada.run("oc new-project shop")?;
        ada.run("oc policy add-role-to-user view vic")?;
        cluster.apply_in("vault", &[app("hidden", running("echo classified; exit 1"), json!({}))])?;
        cluster.apply_in("shop", &[web(json!({})), service(json!({"ports": [{"port": 80, "targetPort": 9090}]}))])?;
        ada.run(&format!("oc run client --image={SHELL}"))?;
        cluster.blames("-n vault", "crash pod/hidden-", &["classified"])?;
        for (person, subject, says) in [
            (&ada, "", "It listens on 0.0.0.0:8080"),
            (&ada, "svc/web --from client", "can't connect"),
            (&vic, "svc/web -n shop", "refused"),
        ] {
            let seen = wait::until("the cause", || {
                let seen = report(&mut why(person, subject)?)?;
                first(&seen, "port-not-listening service/web", &[says]).map(|_| seen.to_string())
            })?;
            ensure!(!["vault", "hidden", "classified"].iter().any(|it| seen.contains(it)), "{seen}");
        }
        for (person, arguments, says) in [
            (&vic, "svc/web -n shop --from client", "you may not"),
            (&ada, "deployment/hidden -n vault", "you may not read them"),
            (&ada, "deployment/hiden -n vault", "you may not read them"),
            (&ada, "node/node1", "you may not read them"),
            (&ada, "-n vault", "you may not read them"),
        ] {
            let outcome = why(person, arguments)?.outcome()?;
            same(outcome.status.code(), Some(2))?;
            holds(&(outcome.stdout + &outcome.stderr), &[says])?;
        }
        Ok(())
    })
}

#[test]
fn bad_questions_get_help_and_colour_is_only_for_a_terminal() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.serve("web", 1)?;
        for (arguments, says) in [
            ("service/wbe", "the nearest: service/web"),
            ("route/web", "service/web, deployment/web"),
            ("servce/web", "the nearest: service"),
            ("web", "KIND/NAME"),
            ("-n defualt", "the nearest: namespace/default"),
            ("service/web --since soon", "such as 90s"),
            ("service/web --from nobody", "there is no pod/nobody"),
            ("--kubeconfig /nowhere", "/nowhere"),
        ] {
            let outcome = evenkeel(&format!("why {arguments}"))?.outcome()?;
            same((arguments, outcome.status.code()), (arguments, Some(2)))?;
            holds(&outcome.stderr, &[says])?;
        }
        let line = format!("{} why service web", binary()?.display());
        let on_terminal = |no_colour| {
            words("script --quiet /dev/null --command")
                .arg(&line)
                .env("TERM", "xterm")
                .env("NO_COLOR", no_colour)
                .succeeds()
        };
        let has_colour =
            [on_terminal("")?, on_terminal("1")?, words(&line).succeeds()?].map(|it| it.contains('\u{1b}'));
        same(has_colour, [true, false, false])?;
        cluster.platform.stop()?;
        same(evenkeel("why")?.outcome()?.status.code(), Some(2))
    })
}
