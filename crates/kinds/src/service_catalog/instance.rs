//! ServiceInstance: a request for a service.

use serde_json::Value;

use super::{Scope, asked_for};
use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

/// The ends of the fields that can name a class or a plan.
const WAYS: [&str; 3] = ["ExternalName", "ExternalID", "Name"];

/// How an instance names its class or its plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice<'s> {
    pub scope: Scope,
    way: &'static str,
    pub text: &'s str,
}

impl<'s> Choice<'s> {
    /// `noun` is `Class` or `Plan`.
    pub fn of(spec: &'s Value, noun: &str) -> Option<Self> {
        Self::all(spec, noun).into_iter().next()
    }

    fn all(spec: &'s Value, noun: &str) -> Vec<Self> {
        let choice = |scope: Scope, way| Some(Self { scope, way, text: spec[scope.field(noun) + way].as_str()? });
        Scope::BOTH.into_iter().flat_map(|scope| WAYS.map(|way| choice(scope, way))).flatten().collect()
    }

    pub fn field(&self, noun: &str) -> String {
        self.scope.field(noun) + self.way
    }

    /// What a class or plan with this name and spec is called, in this way.
    pub fn name_of<'o>(&self, name: &'o str, spec: &'o Value) -> &'o str {
        match self.way {
            "ExternalName" => spec["externalName"].text(),
            "ExternalID" => spec["externalID"].text(),
            _ => name,
        }
    }
}

pub(super) struct Instance;

impl Rules for Instance {
    fn prepare(&self, instance: &mut Value, old: Option<&Value>, _: &mut Context) {
        super::identify(instance, old);
        super::hold(instance, old);
        // The controller sets the references. They last as long as the choices that they follow from.
        for (scope, noun) in Scope::BOTH.into_iter().flat_map(|scope| [(scope, "Class"), (scope, "Plan")]) {
            let field = scope.field(noun) + "Ref";
            match old.filter(|old| Choice::of(&old["spec"], noun) == Choice::of(&instance["spec"], noun)) {
                Some(old) => instance["spec"].default_to(&field, old["spec"][&field].clone()),
                None => drop(instance["spec"].unset(&field)),
            }
        }
    }

    fn validate(&self, instance: &At) {
        let spec = instance.get("spec");
        super::validate_request(&spec);
        spec.non_negative(&["updateRequests"]);
        let [classes, plans] = ["Class", "Plan"].map(|noun| Choice::all(spec.value(), noun));
        let Some(class) = classes.first() else {
            return spec.get("clusterServiceClassExternalName").required("a class must be named, in one of six ways");
        };
        for (noun, all) in [("Class", &classes), ("Plan", &plans)] {
            all.iter().skip(1).for_each(|it| spec.get(&it.field(noun)).forbidden("it is named in another way already"));
        }
        if let Some(plan) = plans.first().filter(|plan| plan.scope != class.scope) {
            spec.get(&plan.field("Plan")).forbidden(format!("doesn't go with spec.{}", class.field("Class")));
        }
    }

    fn validate_update(&self, instance: &At, old: &Value) {
        instance.immutable(old, &["spec.externalID"]);
        // Until a broker has been asked, a mistyped class can be corrected.
        if let Some(class) =
            Choice::of(&old["spec"], "Class").filter(|_| old["status"]["deprovisionStatus"] == "Required")
        {
            let fields = [class.field("Class"), class.scope.field("ClassRef")].map(|it| format!("spec.{it}"));
            instance.immutable(old, &fields.each_ref().map(String::as_str));
        }
    }

    fn is_new_generation(&self, instance: &Value, old: &Value) -> bool {
        asked_for(instance) != asked_for(old)
    }

    fn columns(&self) -> Vec<Column> {
        let class =
            |it: &Value| Choice::of(&it["spec"], "Class").map(|it| format!("{}/{}", it.scope.kind("Class"), it.text));
        let plan = |it: &Value| {
            Choice::of(&it["spec"], "Plan").map_or(it["status"]["userSpecifiedPlanName"].text(), |it| it.text).into()
        };
        let class = Column::text("Class", move |it| class(it).unwrap_or_default());
        vec![class, Column::text("Plan", plan), super::status_column(), Column::age()]
    }
}
