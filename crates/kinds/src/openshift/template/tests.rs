use std::collections::BTreeSet;

use serde_json::json;

use super::generate::{PatternError, generate};
use super::process::{MAX_GROWTH, MAX_PATTERN_BYTES};
use super::*;

fn processed(mut template: Value) -> Result<Value, String> {
    let describe = |faults: Vec<_>| faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
    process(&mut template).map(|()| template).map_err(describe)
}

fn parameters_of(values: &[(&str, &str)]) -> Value {
    values.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[test]
fn references_are_replaced_once_and_values_stay_text() {
    let values = [("A", "x"), ("N", "3"), ("LIST", "[1]"), ("EMPTY", ""), ("QUOTE", "\",\"a\":\""), ("REF", "${A}")];
    for (given, expected) in [
        (json!("${A}-${N}-${A}"), json!("x-3-x")),
        (json!("${N}"), json!("3")),
        (json!("${{N}}"), json!(3)),
        (json!("${{LIST}}"), json!([1])),
        (json!("${{A}}"), json!("x")),
        (json!("${{EMPTY}}"), json!("")),
        (json!("a${{N}}"), json!("a${{N}}")),
        (json!("${EMPTY}${OTHER}${{OTHER}}$A${}${"), json!("${OTHER}${{OTHER}}$A${}${")),
        (json!("$${A}${${A}}"), json!("$x${x}")),
        (json!("${QUOTE}"), json!("\",\"a\":\"")),
        (json!("${REF}"), json!("${A}")),
        (json!({"${A}": ["${A}", null, 1], "${{N}}": true}), json!({"x": ["x", null, 1], "3": true})),
    ] {
        let template = json!({"parameters": parameters_of(&values), "objects": [{"kind": "K", "field": given}]});
        assert_eq!(processed(template).unwrap()["objects"], json!([{"kind": "K", "field": expected}]), "{given}");
    }
}

#[test]
fn objects_get_the_labels_their_group_and_no_fixed_namespace() {
    let object =
        |version: &str, kind: &str, metadata| json!({"apiVersion": version, "kind": kind, "metadata": metadata});
    let template = processed(json!({
        "parameters": parameters_of(&[("A", "1")]), "message": "Made ${A}", "labels": {"k${A}": "${{A}}"},
        "objects": [
            object("v1", "Route", json!({"namespace": "fixed", "labels": {"k1": "own", "other": "kept"}})),
            object("v1", "Service", json!({"namespace": "n${A}"})),
            object("rbac.authorization.k8s.io/v1", "Role", Value::Null),
        ],
    }));
    let expected = json!([
        object("route.openshift.io/v1", "Route", json!({"labels": {"k1": "1", "other": "kept"}})),
        object("v1", "Service", json!({"namespace": "n1", "labels": {"k1": "1"}})),
        object("rbac.authorization.k8s.io/v1", "Role", json!({"labels": {"k1": "1"}})),
    ]);
    let template = template.unwrap();
    assert_eq!((&template["objects"], template["message"].text()), (&expected, "Made 1"));
}

#[test]
fn a_value_is_generated_once_unless_it_is_given() {
    let parameter = |name, value| json!({"name": name, "value": value, "generate": "expression", "from": "[a-z]{20}"});
    let objects = json!([{"kind": "K", "all": ["${A}", "${A}", "${B}"]}]);
    let template = processed(json!({"parameters": [parameter("A", ""), parameter("B", "b")], "objects": objects}));
    let template = template.unwrap();
    let value = template["parameters"][0]["value"].text();
    assert_eq!((value.len(), &template["objects"][0]["all"]), (20, &json!([value, value, "b"])));
}

#[test]
fn faults_name_their_place() {
    let big = parameters_of(&[("A", &"a".repeat(MAX_GROWTH / 100))]);
    let endless = json!({"name": "A", "generate": "expression", "from": "[a]{255}".repeat(MAX_GROWTH / 400)});
    for (template, expected) in [
        (
            json!({"parameters": [{"name": "A"}, {"name": "B", "required": true}]}),
            "template.parameters[1]: Required value: parameter B is required and must be specified",
        ),
        (json!({"parameters": [{"name": "A", "generate": "dice"}]}), "template.parameters[0].generate: Unsupported"),
        (json!({"parameters": [endless, endless]}), "template.parameters[1].from: Invalid"),
        (json!({"parameters": [{"from": "a".repeat(MAX_PATTERN_BYTES + 1)}]}), "template.parameters: Too long"),
        (json!({"objects": [{"kind": "K"}, "text"]}), "template.objects[1]: Required"),
        (json!({"objects": [{"kind": "K", "metadata": 1}]}), "template.objects[0]: Required"),
        (json!({"parameters": big, "objects": [{"kind": "${A}".repeat(101)}]}), "template.objects: Too long"),
        (
            json!({"parameters": big, "objects": [{"kind": "K", "a": vec!["${{A}}"; 101]}]}),
            "template.objects: Too long",
        ),
        (
            json!({"parameters": big, "labels": {"a": "${A}"}, "objects": vec![json!({"kind": "K"}); 100]}),
            "template.objects: Too long",
        ),
    ] {
        let found = processed(template).unwrap_err();
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn patterns_draw_on_all_of_their_class_and_nothing_else() {
    let letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    for (class, expected) in [
        ("a-c0-1", "01abc".to_owned()),
        ("y-B", "AByz".into()),
        ("xé_-", "-_xé".into()),
        (r"\d", "0123456789".into()),
        (r"\a", format!("0123456789{letters}")),
        (r"\w", format!("0123456789{}_{}", &letters[..26], &letters[26..])),
        (r"\A", r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##.into()),
    ] {
        let drawn = generate(&format!("[{class}]{{255}}").repeat(40), usize::MAX).unwrap();
        assert_eq!(drawn.chars().count(), 255 * 40);
        assert_eq!(String::from_iter(drawn.chars().collect::<BTreeSet<_>>()), expected);
    }
    for (pattern, expected) in [
        ("user[a]{2}-[[b]{1}]", Ok("useraa-[b]")),
        ("[a-z] []{1} a]{1} [a]{x} [a]{1", Ok("[a-z] []{1} a]{1} [a]{x} [a]{1")),
        ("[a]{0}", Err(PatternError::Length)),
        ("[a]{256}", Err(PatternError::Length)),
        ("[z-a]{1}", Err(PatternError::Range('z', 'a'))),
        (r"[\q]{1}", Err(PatternError::Escape)),
        (r"[a\]{1}", Err(PatternError::Escape)),
    ] {
        assert_eq!(generate(pattern, 100), expected.map(String::from), "{pattern}");
    }
}

#[test]
fn columns_sum_a_template_up() {
    let (set, generated, blank) = (json!({"value": "v"}), json!({"generate": "expression"}), json!({}));
    for (list, expected) in [
        (json!([set]), "1 (all set)"),
        (json!([set, generated]), "2 (1 generated)"),
        (json!([set, generated, blank]), "3 (1 blank)"),
    ] {
        assert_eq!(parameters(&json!({"parameters": list})), expected);
    }
    let shown = |text: &str| description(&json!({"metadata": {"annotations": {"description": text}}}));
    assert_eq!([shown("One"), shown("One\n\nTwo")], ["One", "One..."]);
    assert_eq!(shown(&"é".repeat(81)), "é".repeat(77) + "...");
}
