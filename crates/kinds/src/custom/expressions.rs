//! A schema's CEL rules, `x-kubernetes-validations`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use evenkeel_cel::{Budget, CompileError, Input, Program, Type};
use serde_json::Value;

use super::effort::Effort;
use super::field_names;
use super::identities::earlier_items;
use super::schema::{Identity, Schema};
use super::validate::{FAULT_STEPS, NO_FIELD, shown};
use crate::check::{At, Problem};
use crate::json::Json;

pub(crate) const OLD_SELF: &str = "oldSelf";
const SELF: &str = "self";
const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// The work of deciding whether a rule runs.
const RULE_STEPS: usize = 20;

/// The rules at one place in a schema. They are compiled when they are first needed.
pub(super) struct Expressions {
    declared: Value,
    compiled: OnceLock<Compiled>,
}

struct Compiled {
    own_type: Type,
    /// Each rule, with its `messageExpression`.
    programs: Vec<(Result<Program, CompileError>, Option<Program>)>,
}

impl Expressions {
    pub(super) fn new(rules: &Value) -> Self {
        Self { declared: rules.clone(), compiled: OnceLock::new() }
    }

    fn compiled(&self, schema: &Schema) -> &Compiled {
        self.compiled.get_or_init(|| {
            let both = |rule: &Value| {
                (compile(rule["rule"].text()), rule["messageExpression"].as_str().and_then(|it| compile(it).ok()))
            };
            Compiled { own_type: type_of(schema), programs: self.declared.items().iter().map(both).collect() }
        })
    }
}

fn compile(source: &str) -> Result<Program, CompileError> {
    Program::compile(source, &[SELF, OLD_SELF])
}

/// Compiles a rule's expression for a value of `own_type`, and gives the type of its result.
pub(crate) fn check_source(
    source: &str,
    rule: &Value,
    own_type: &Type,
    effort: &Effort,
) -> Result<(Program, Type), CompileError> {
    let program = Program::compile_within(source, &[SELF, OLD_SELF], &mut effort.budget.borrow_mut())?;
    let old_type =
        if rule["optionalOldSelf"] == true { Type::Optional(own_type.clone().into()) } else { own_type.clone() };
    let result = program.check_types(&[(SELF, own_type), (OLD_SELF, &old_type)])?;
    Ok((program, result))
}

pub(crate) fn type_of(schema: &Schema) -> Type {
    let inner = |schema: Option<&Schema>| Arc::new(schema.map_or(Type::Dyn, type_of));
    match (schema.sort, schema.format.map(|format| format.name)) {
        _ if schema.int_or_string => Type::Dyn,
        ("boolean", _) => Type::Bool,
        ("integer", _) => Type::Int,
        ("number", _) => Type::Double,
        ("string", Some("byte")) => Type::Bytes,
        ("string", Some("date" | "date-time")) => Type::Timestamp,
        ("string", Some("duration")) => Type::Duration,
        ("string", _) => Type::String,
        ("array", _) => match &schema.identity {
            Identity::Position => Type::List(inner(schema.item())),
            Identity::Value => Type::Set(inner(schema.item())),
            Identity::Keys(keys) => Type::KeyedList(inner(schema.item()), keys.as_slice().into()),
        },
        ("object", _) if schema.others.is_some() => Type::Map(inner(schema.entry())),
        ("object", _) => object_type(schema),
        _ => Type::Dyn,
    }
}

fn object_type(schema: &Schema) -> Type {
    let mut fields: BTreeMap<_, _> =
        schema.properties.iter().map(|(name, it)| (name.to_string(), type_of(it))).collect();
    if schema.is_resource {
        let texts = |names: [&str; 2]| names.map(|name| (name.to_owned(), Type::String));
        let mut metadata = BTreeMap::from(texts(["name", "generateName"]));
        if let Some(Type::Object(declared)) = fields.get("metadata") {
            metadata.extend(declared.iter().map(|(name, it)| (name.clone(), it.clone())));
        }
        fields.extend(texts(["apiVersion", "kind"]));
        fields.insert("metadata".into(), Type::Object(metadata.into()));
    }
    Type::Object(fields.into())
}

/// Once the budget is spent, nothing more is evaluated.
struct Spent;

pub(super) fn check(object: &At, old: Option<&Value>, schema: &Schema, effort: &Effort) {
    // Running out has been reported as a fault of the rule that did.
    let _ = walk(object, old, false, schema, effort);
}

/// `unchanged` says that an enclosing value is as it was, which is known even where `old` isn't.
fn walk(at: &At, old: Option<&Value>, unchanged: bool, schema: &Schema, effort: &Effort) -> Result<(), Spent> {
    if !schema.has_expressions || at.is_null() {
        return Ok(());
    }
    let (old, unchanged) = (old.filter(|old| !old.is_null()), unchanged || old == Some(at.value()));
    if let Some(expressions) = &schema.expressions {
        Place { at, old, unchanged, schema, effort }.evaluate(expressions, &mut effort.budget.borrow_mut())?;
    }
    for (key, _) in at.entries() {
        let Some(child_schema) = schema.child(key).filter(|it| it.has_expressions) else { continue };
        let child = if schema.others.is_some() { at.key(key) } else { at.field(key) };
        walk(&child, old.and_then(|old| old.get(key)), unchanged, child_schema, effort)?;
    }
    if let Some(item_schema) = schema.item().filter(|it| it.has_expressions) {
        for (item, old) in at.clone().list().zip(earlier_items(at, old, schema, effort)) {
            walk(&item, old, unchanged, item_schema, effort)?;
        }
    }
    Ok(())
}

struct Place<'p, 'v> {
    at: &'p At<'v>,
    old: Option<&'p Value>,
    unchanged: bool,
    schema: &'p Schema,
    effort: &'p Effort,
}

impl Place<'_, '_> {
    fn evaluate(&self, expressions: &Expressions, budget: &mut Budget) -> Result<(), Spent> {
        let Compiled { own_type, programs } = expressions.compiled(self.schema);
        for (rule, (program, explanation)) in expressions.declared.items().iter().zip(programs) {
            if !self.effort.pay(RULE_STEPS) {
                return Err(Spent);
            }
            let source = rule["rule"].text().trim();
            let program = match program {
                Ok(program) => program,
                Err(cause) => {
                    self.report(&Value::Null, format!("rule compile error: {cause}"));
                    continue;
                }
            };
            let old = match (rule["optionalOldSelf"] == true, self.old, program.uses(OLD_SELF)) {
                (_, _, false) if self.unchanged => continue,
                (false, None, true) => continue,
                (true, old, _) => Input::optional(old, own_type),
                (false, old, _) => Input::typed(old.unwrap_or(&Value::Null), own_type),
            };
            let inputs = [(SELF, Input::typed(self.at.value(), own_type)), (OLD_SELF, old)];
            match program.evaluate(&inputs, budget) {
                Ok(Value::Bool(true)) => {}
                Ok(_) => {
                    let computed =
                        explanation.as_ref().and_then(|it| it.evaluate(&inputs, budget).ok()).unwrap_or_default();
                    let is_usable = |it: &&str| !it.is_empty() && it.len() <= MAX_MESSAGE_BYTES && !it.contains('\n');
                    let message = [computed.text().trim(), rule["message"].text().trim()].into_iter().find(is_usable);
                    self.report(rule, message.map_or_else(|| format!("failed rule: {source}"), String::from));
                }
                Err(cause) => {
                    self.report(&Value::Null, format!("{cause} evaluating rule: {source}"));
                    if cause.is_cost() {
                        return Err(Spent);
                    }
                }
            }
        }
        Ok(())
    }

    /// The rule may choose the fault's reason, and a field below to blame.
    fn report(&self, rule: &Value, message: String) {
        self.effort.pay(FAULT_STEPS + self.at.path().len() + rule["fieldPath"].text().len() + message.len());
        let (mut at, mut schema) = (self.at.clone(), Some(self.schema));
        for name in field_names(rule["fieldPath"].text()).unwrap_or_default() {
            at = if schema.is_some_and(|it| it.others.is_some()) { at.key(&name) } else { at.field(&name) };
            schema = schema.and_then(|it| it.child(&name));
        }
        let shown = shown(self.at);
        let problem = match rule["reason"].text() {
            "FieldValueForbidden" => Problem::Forbidden,
            "FieldValueRequired" => Problem::Required,
            "FieldValueDuplicate" => Problem::Duplicate(shown),
            _ => Problem::Invalid(shown),
        };
        if at.path().is_empty() { at.at(NO_FIELD) } else { at }.report(problem, message);
    }
}
