//! Logging in with the real `oc`, and with curl for a browser.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{root, sandbox};
use serde_json::{Value, json};

use crate::cluster::{Cluster, file, holds, same};
use crate::people::{PASSWORD, SERVER, all_of_a_failure, between, with_control_plane};

fn configure(cluster: &Cluster, provider: &Value) -> Result<String> {
    let (metadata, spec) = (json!({"name": "cluster"}), json!({"identityProviders": [provider]}));
    cluster.apply(json!({"apiVersion": "config.openshift.io/v1", "kind": "OAuth", "metadata": metadata, "spec": spec}))
}

#[test]
fn an_added_user_logs_in_and_out() -> Result<()> {
    with_control_plane(|cluster| {
        let add = |name: &str, password: &str| -> Result<_> {
            let mut command = evenkeel(&format!("user add {name} --password-stdin"))?;
            command.input(password)?;
            Ok(command)
        };
        holds(&all_of_a_failure(&mut cluster.stranger("ada")?.log_in("-u admin -p admin"))?, &["evenkeel user add"])?;
        holds(&add("ada", "short")?.fails()?, &["at least 8 characters"])?;
        holds(&add("system:admin", PASSWORD)?.fails()?, &["may not contain ':'"])?;

        let (ada, boss) = (cluster.person("ada", "")?, cluster.person("boss", "--admin")?);
        same(ada.run("oc whoami")?, "ada")?;
        holds(&ada.refused("oc get users")?, &["Forbidden"])?;
        holds(&boss.run("oc get users,identities")?, &["evenkeel:ada", "evenkeel:boss"])?;
        holds(&ada.run("oc get useroauthaccesstokens")?, &["openshift-challenging-client", "user:full"])?;
        let token = ada.run("oc whoami -t")?;
        let stored = boss.run("oc get oauthaccesstokens,secrets -n openshift-config -o json")?;
        assert!(!stored.contains(&token) && !stored.contains(PASSWORD));
        ada.run("oc logout")?;
        holds(&ada.refused(&format!("oc whoami --token={token}"))?, &["Unauthorized"])?;

        // A login outlasts a restart, but not a new password.
        holds(&ada.log_in(&format!("-u ada -p {PASSWORD}")).succeeds()?, &["Login successful", "oc new-project"])?;
        cluster.platform.stop()?;
        cluster.platform.resume("--only api,controllers")?;
        same(ada.run("oc whoami")?, "ada")?;
        holds(&add("ada", "another one\r\n")?.succeeds()?, &["new password"])?;
        holds(&ada.refused("oc whoami")?, &["Unauthorized"])?;
        ada.log_in("-u ada").args(["-p", "another one"]).succeeds()?;
        for _ in 0..5 {
            holds(&all_of_a_failure(&mut ada.log_in(&format!("-u ada -p {PASSWORD}")))?, &["Login failed (401"])?;
        }
        holds(&all_of_a_failure(ada.log_in("-u ada").args(["-p", "another one"]))?, &["Too many logins have failed"])?;

        evenkeel("user remove boss")?.succeeds()?;
        holds(&boss.refused("oc whoami")?, &["Unauthorized"])?;
        holds(&cluster.person("boss", "")?.refused("oc get users")?, &["Forbidden"])?;
        cluster.person("boss", "--admin")?;
        cluster.run("oc delete user boss")?;
        cluster.await_none("clusterrolebinding/evenkeel:admin:boss")
    })
}

#[test]
fn a_browser_logs_in_with_a_password_file() -> Result<()> {
    with_control_plane(|cluster| {
        let hash = words(&format!("openssl passwd -apr1 {PASSWORD}")).succeeds()?;
        let passwords = file("htpasswd", &format!("bo:{hash}\n"))?;
        configure(cluster, &json!({"name": "staff", "type": "HTPasswd", "htpasswd": {"fileData": {"name": "staff"}}}))?;
        let (bo, request) = (cluster.stranger("bo")?, format!("{SERVER}/oauth/token/request"));
        holds(&bo.submit(&request, PASSWORD)?, &["can't be used at the moment"])?;
        cluster.run(&format!("oc create secret generic staff --from-file={passwords} -n openshift-config"))?;
        holds(&bo.submit(&request, "guess")?, &["the password is wrong"])?;
        let page = bo.submit(&request, PASSWORD)?;
        let command =
            format!("oc login {} --certificate-authority={}", between(&page, "oc login ", "<")?, bo.authority);
        holds(&bo.run(&command)?, &["as \"bo\""])?;
        bo.run("oc logout")?;

        // `oc` hands the address to this, and then waits for the browser on a port of its own.
        let opener = file("xdg-open", "#!/bin/sh\necho \"opened <$1>\"\n")?;
        fs::set_permissions(&opener, fs::Permissions::from_mode(0o755))?;
        let path = format!("{}:{}", sandbox::scratch("")?.display(), evenkeel_e2e::path());
        let mut login = Running::start(bo.log_in("--web").env("PATH", path))?;
        bo.submit(between(&login.prints(">")?, "opened <", ">")?, PASSWORD)?;
        holds(&login.finish()?.stdout, &["Login successful"])?;
        same(bo.run("oc whoami")?, "bo")?;
        same(cluster.field("user/bo", ".identities[*]")?, "staff:bo")
    })
}

#[test]
fn an_open_id_provider_vouches_for_users_and_their_groups() -> Result<()> {
    with_control_plane(|cluster| {
        let (certificate, key, claims) = (file("id.crt", "")?, file("id.key", "")?, file("claims.json", "")?);
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=id";
        words(&format!("{make} -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}")).succeeds()?;
        let mut python = words("python3");
        python.arg(root().join("e2e/scripts/open_id.py")).args(["9443", &certificate, &key, &claims]);
        let mut provider = Running::server("open-id", &mut python)?;
        provider.prints("listening")?;
        let secret = file("clientSecret", "hush hush\n")?;
        cluster.run(&format!("oc -n openshift-config create secret generic id --from-file={secret}"))?;
        cluster.run(&format!("oc -n openshift-config create configmap id --from-file=ca.crt={certificate}"))?;
        let mut settings = json!({
            "issuer": "https://127.0.0.1:9443", "clientID": "cluster", "clientSecret": {"name": "id"},
            "extraScopes": ["profile"],
            "claims": {"preferredUsername": ["nick"], "name": ["name"], "groups": ["teams"]},
        });
        let cy = cluster.stranger("cy")?;
        fs::write(&cy.authority, fs::read_to_string(&cy.authority)? + &fs::read_to_string(&certificate)?)?;
        let request = format!("{SERVER}/oauth/token/request");
        let visit = |person: Value| -> Result<String> {
            fs::write(&claims, person.to_string())?;
            Ok(cy.browse(&request, &[])?.1)
        };
        let person = |teams: Value| json!({"sub": "id/7", "nick": "cy", "name": "Cy", "teams": teams});
        configure(cluster, &json!({"name": "id", "type": "OpenID", "openID": settings}))?;
        holds(&visit(person(json!([])))?, &["can't be used at the moment"])?;
        settings["ca"] = json!({"name": "id"});
        configure(cluster, &json!({"name": "id", "type": "OpenID", "openID": settings}))?;

        let page = visit(person(json!(["red", "blue", "system:masters"])))?;
        cy.log_in(&format!("--token={}", between(&page, "--token=", " ")?)).succeeds()?;
        let groups = || cy.run("oc auth whoami -o jsonpath={.status.userInfo.groups[*]}");
        same(groups()?, "blue red system:authenticated:oauth system:authenticated")?;
        same(cluster.field("user/cy", ".fullName")?, "Cy")?;
        fs::write(&claims, person(json!(["red"])).to_string())?;
        holds(&all_of_a_failure(&mut cy.log_in("-u cy -p guess"))?, &["Login failed"])?;
        cy.log_in(&format!("-u cy -p {PASSWORD}")).succeeds()?;
        same(cluster.field("groups", ".items[*].metadata.name")?, "red")?;

        fs::write(&claims, json!({"discovery": {"grant_types_supported": ["authorization_code"]}}).to_string())?;
        holds(&all_of_a_failure(&mut cy.log_in(&format!("-u cy -p {PASSWORD}")))?, &["oc login --web", &request])?;

        holds(&visit(json!({"sub": "8", "nick": "cy"}))?, &["belongs to another identity"])?;
        holds(&visit(json!({"sub": "8", "nick": "system:admin"}))?, &["can't be a user's name"])?;
        holds(&visit(json!({"sub": "8", "id_token": {"nonce": "replayed"}}))?, &["can't be used at the moment"])?;
        holds(&evenkeel("user add cy --password-stdin")?.input(PASSWORD)?.fails()?, &["logs in as id:"])?;

        // With a second provider there is a choice.
        cluster.person("ada", "")?;
        let choice = visit(person(json!([])))?;
        let link = between(&choice, "<a href=\"", "\"")?.replace("&amp;", "&");
        holds(&choice, &["type=\"password\"", "Log in with id"])?;
        holds(&cy.browse(&format!("{SERVER}{link}"), &[])?.1, &["a token for <b>cy</b>"])?;

        // A name that has passed to the provider can still lose its password.
        cluster.run("oc delete user ada")?;
        fs::write(&claims, json!({"sub": "9", "nick": "ada"}).to_string())?;
        holds(&cy.browse(&format!("{SERVER}{link}"), &[])?.1, &["a token for <b>ada</b>"])?;
        holds(&evenkeel("user remove ada")?.succeeds()?, &["has no password any more"])?;
        same(cluster.field("user/ada", ".identities[*]")?, "id:9")
    })
}
