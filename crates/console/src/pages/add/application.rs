//! An application from an image, or from a Git repository.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::image::triggers;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{create_all, done};
use crate::fault::Fault;
use crate::pages::Outcome;
use crate::resource::collection;
use crate::view::parts::{field, name_input, proof, tick};
use crate::visit::{Fields, Visit};

const STREAMS: &str = "imagestreams.image.openshift.io";

fn form(visit: &Visit, source: Markup) -> Markup {
    html! {
        form.card.form method="post" {
            (proof(visit))
            (source)
            (field("Name", "Taken from the above if left empty.", name_input("", false)))
            (field("Port", "Where it listens. Leave it empty if it serves nothing.", html! { input type="number" name="port" min="1" max="65535" value="8080"; }))
            (field("Environment", "A NAME=value on each line.", html! { textarea name="environment" rows="3" spellcheck="false" {} }))
            (tick("route", "Give it a public address", true))
            div { button.primary { "Deploy" } }
        }
    }
}

fn address(name: &str, hint: &str) -> Markup {
    html! { input name=(name) placeholder=(hint) required autofocus autocapitalize="none" spellcheck="false"; }
}

pub(super) fn image_form(visit: &Visit) -> Markup {
    form(
        visit,
        field(
            "Image",
            "It runs as a user that the project assigns, not as root.",
            address("image", "registry.example.com/shop/web:1"),
        ),
    )
}

pub(super) async fn git_form(visit: &Visit) -> Result<Markup, Fault> {
    let streams = visit.api.visible(&collection(STREAMS, "openshift")).await?;
    let builders = streams
        .iter()
        .flat_map(|it| it["spec"]["tags"].items().iter().map(|tag| format!("{}:{}", it.name(), tag["name"].text())));
    let source = html! {
        (field("Repository", "", address("repository", "https://git.example.com/shop/web.git")))
        div.pair {
            (field("Branch, tag or commit", "", html! { input name="reference" placeholder="The default branch"; }))
            (field("Folder", "", html! { input name="folder" placeholder="The top"; }))
        }
        (field("Builder", "A source-to-image builder, or any such image's name. Leave it empty to use the repository's Dockerfile.", html! {
            input name="builder" list="builders" placeholder="Dockerfile" autocapitalize="none" spellcheck="false";
            datalist #builders { @for builder in builders { option value=(builder) {} } }
        }))
    };
    Ok(form(visit, source))
}

/// The given name, or else the last part of an image's or a repository's.
fn name(form: &Fields, source: &str) -> String {
    let last = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let last = last.split([':', '@']).next().unwrap_or_default().trim_end_matches(".git").to_lowercase();
    let derived = last.replace(|it: char| !it.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned();
    Some(form.text("name").to_owned()).filter(|it| !it.is_empty()).unwrap_or(derived)
}

fn environment(text: &str) -> Result<Value, Fault> {
    let lines =
        text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let variable = |(number, line): (usize, &str)| {
        let (name, value) = line
            .split_once('=')
            .ok_or_else(|| Fault::Input(format!("Line {} of the environment has no “=”.", number + 1)))?;
        Ok(json!({"name": name.trim(), "value": value}))
    };
    lines.map(variable).collect()
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"app": name}})
}

/// The Deployment, then its Service and its Route.
fn objects(project: &str, name: &str, image: &str, form: &Fields) -> Result<Vec<(String, Value)>, Fault> {
    let port = Some(form.text("port")).filter(|it| !it.is_empty()).map(str::parse::<u16>).transpose();
    let port = port.map_err(|_| Fault::Input("The port must be a number up to 65535.".into()))?;
    let (labels, metadata) = (json!({"app": name}), metadata(name));
    let mut container = json!({"name": name, "image": image, "env": environment(form.raw("environment"))?});
    container.set("ports", port.map(|port| json!([{"containerPort": port}])));
    container.set("readinessProbe", port.map(|port| json!({"tcpSocket": {"port": port}})));
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}});
    let mut all = vec![("deployments.apps", spec)];
    all.extend(port.map(|port| ("services", json!({"selector": labels, "ports": [{"name": "http", "port": port}]}))));
    if port.is_some() && form.has("route") {
        let tls = json!({"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"});
        all.push(("routes.route.openshift.io", json!({"to": {"kind": "Service", "name": name}, "tls": tls})));
    }
    Ok(all
        .into_iter()
        .map(|(resource, spec)| (collection(resource, project), json!({"metadata": metadata, "spec": spec})))
        .collect())
}

pub(super) async fn from_image(visit: &Visit, project: &str, form: &Fields) -> Outcome {
    create_all(visit, &objects(project, &name(form, form.text("image")), form.text("image"), form)?).await?;
    done(project)
}

pub(super) async fn from_git(visit: &Visit, project: &str, form: &Fields) -> Outcome {
    let name = name(form, form.text("repository"));
    let tag = json!({"kind": "ImageStreamTag", "name": format!("{name}:latest")});
    let strategy = match form.text("builder") {
        "" => json!({"dockerStrategy": {}}),
        image if image.contains('/') => json!({"sourceStrategy": {"from": {"kind": "DockerImage", "name": image}}}),
        shared => {
            let name = if shared.contains(':') { shared.into() } else { format!("{shared}:latest") };
            json!({"sourceStrategy": {"from": {"kind": "ImageStreamTag", "namespace": "openshift", "name": name}}})
        }
    };
    let source = json!({"git": {"uri": form.text("repository"), "ref": form.text("reference")}, "contextDir": form.text("folder")});
    let build =
        json!({"source": source, "strategy": strategy, "output": {"to": tag}, "triggers": [{"type": "ConfigChange"}]});
    // The trigger fills the image in.
    let mut all = objects(project, &name, " ", form)?;
    let trigger = json!([{"from": tag, "fieldPath": "spec.template.spec.containers[0].image"}]);
    all[0].1["metadata"].set("annotations", json!({triggers::ANNOTATION: trigger.to_string()}));
    all.push((collection(STREAMS, project), json!({"metadata": metadata(&name)})));
    all.push((
        collection("buildconfigs.build.openshift.io", project),
        json!({"metadata": metadata(&name), "spec": build}),
    ));
    create_all(visit, &all).await?;
    done(project)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_derived_from_its_source() {
        let sources =
            ["r.example:5000/shop/web:1", "nginx@sha256:0", "https://git.example/Shop/My_App.git/", "git@host:a/b.git"];
        assert_eq!(sources.map(|it| name(&Fields::default(), it)), ["web", "nginx", "my-app", "b"]);
    }
}
