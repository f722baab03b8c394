//! Ordering from the service catalog.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::service_catalog::{API_VERSION, GROUP, Scope, parameters as schema};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{create_all, parameters};
use crate::fault::Fault;
use crate::pages::{Outcome, Reply, still};
use crate::resource::{collection, home, item, page_of};
use crate::view::parts::{empty, field, heading, name_input, proof, tick};
use crate::visit::{Fields, Visit, escaped};

fn resource(scope: Scope, noun: &str) -> String {
    format!("{}.{GROUP}", scope.plural(noun))
}

fn shop(scope: Scope, project: &str) -> &str {
    if scope == Scope::Cluster { "" } else { project }
}

fn is_offered(offer: &Value) -> bool {
    offer["status"]["removedFromBrokerCatalog"] != true && !offer.is_deleted()
}

fn title(offer: &Value) -> &str {
    offer["spec"]["externalMetadata"]["displayName"].as_str().unwrap_or(offer["spec"]["externalName"].text())
}

pub(super) async fn offers(visit: &Visit, project: &str) -> Result<Markup, Fault> {
    let mut all = Vec::new();
    for scope in Scope::BOTH {
        all.extend(
            visit
                .api
                .visible(&collection(&resource(scope, "Class"), shop(scope, project)))
                .await?
                .into_iter()
                .filter(is_offered),
        );
    }
    all.sort_by_key(|it| title(it).to_lowercase());
    Ok(html! {
        @if all.is_empty() { (empty("The catalog is empty", html! { p { "It offers the Templates of the project " code { "openshift" } ", and what brokers add." } })) }
        div.cards {
            @for class in &all {
                @let scope = if class.namespace().is_empty() { "cluster" } else { "project" };
                a.card href={ (home(project)) "/add/catalog/" (scope) "/" (escaped(class.name())) } {
                    b { (title(class)) }
                    span { (class["spec"]["description"].text()) }
                    div { @for tag in class["spec"]["tags"].texts().take(5) { span.label { (tag) } " " } }
                }
            }
        }
    })
}

pub(super) async fn order(visit: &Visit, project: &str, is_shared: bool, name: &str) -> Outcome {
    let scope = if is_shared { Scope::Cluster } else { Scope::Namespace };
    let class = visit.api.get(&item(&resource(scope, "Class"), shop(scope, project), name)).await?;
    let selector = escaped(&format!("spec.{}.name={name}", scope.field("ClassRef")));
    let mut plans = visit
        .api
        .list(&format!("{}?fieldSelector={selector}", collection(&resource(scope, "Plan"), shop(scope, project))))
        .await?;
    plans.retain(is_offered);
    let asked = visit.form.as_ref().unwrap_or(&visit.query).text("plan");
    let plan = plans.iter().find(|it| it.name() == asked || asked.is_empty());
    let plan = plan.ok_or_else(|| Fault::Input("That plan is no longer offered.".into()))?;
    if let Some(form) = &visit.form {
        return place(visit, project, scope, [&class, plan], form).await;
    }
    let is_bindable = plan["spec"]["bindable"].as_bool().unwrap_or(class["spec"]["bindable"] == true);
    let body = html! {
        (heading(html! { a href={ (home(project)) "/add/catalog" } { "The catalog" } }, title(&class), html! {}))
        p.lead { (class["spec"]["description"].text()) }
        @if plans.len() > 1 {
            nav.tabs aria-label="Plans" {
                @for it in &plans { a href={ "?plan=" (escaped(it.name())) } aria-current=[(it == plan).then_some("page")] { (title(it)) } }
            }
            p.lead { (plan["spec"]["description"].text()) }
        }
        form.card.form method="post" {
            (proof(visit))
            input type="hidden" name="plan" value=(plan.name());
            (field("Instance", "What this order is called in your project.", name_input(class["spec"]["externalName"].text(), true)))
            (parameters::inputs(plan, &class))
            @if is_bindable { (tick("bind", "Put its credentials in a Secret", true)) }
            div { button.primary { "Create" } @if plan["spec"]["free"] != true { " " small { "This plan isn't free." } } }
        }
    };
    still(title(&class), body)
}

async fn place(visit: &Visit, project: &str, scope: Scope, [class, plan]: [&Value; 2], form: &Fields) -> Outcome {
    let (name, values) = (form.text("name"), parameters::read(plan, form)?);
    let faults = schema::faults(&values, &plan["spec"]["instanceCreateParameterSchema"]);
    if !faults.is_empty() {
        return Err(Fault::Input(faults.join("; ")));
    }
    // Whoever may view a project can read an instance, but not a Secret.
    let secret = format!("{name}-parameters");
    let spec = json!({
        scope.field("ClassExternalName"): class["spec"]["externalName"], scope.field("PlanExternalName"): plan["spec"]["externalName"],
        "parametersFrom": [{"secretKeyRef": {"name": secret, "key": "parameters"}}],
    });
    let [instances, bindings] = ["Instance", "Binding"].map(|noun| resource(Scope::Namespace, noun));
    let mut all = vec![
        (
            collection("secrets", project),
            json!({"metadata": {"name": secret}, "stringData": {"parameters": values.to_string()}}),
        ),
        (collection(&instances, project), json!({"metadata": {"name": name}, "spec": spec})),
    ];
    if form.has("bind") {
        let spec = json!({"instanceRef": {"name": name}, "secretName": format!("{name}-credentials")});
        all.push((collection(&bindings, project), json!({"metadata": {"name": name}, "spec": spec})));
    }
    let instance = create_all(visit, &all).await?.swap_remove(1);
    let owner =
        json!({"apiVersion": API_VERSION, "kind": "ServiceInstance", "name": name, "uid": instance["metadata"]["uid"]});
    visit.api.merge(&item("secrets", project, &secret), &json!({"metadata": {"ownerReferences": [owner]}})).await?;
    Ok(Reply::Go(page_of(&instances, &instance)))
}
