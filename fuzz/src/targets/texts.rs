//! The small languages. Whatever is read must print as something that reads the same.

use evenkeel_cel::{Budget, Input, Program};
use evenkeel_images::Reference;
use evenkeel_kinds::batch::schedule::Schedule;
use evenkeel_kinds::custom::json_path;
use evenkeel_kinds::selector::Selector;
use evenkeel_schema::Quantity;
use evenkeel_schema::codec::{read_json, read_yaml, write_yaml};
use jiff::Timestamp;
use serde_json::json;

#[test]
fn fuzzed_quantities() {
    crate::text(&["100m", "1.5Gi", "-12e-3", "+7E", ".5Ki", "9Ei", "3n"], |text| {
        let Ok(quantity) = Quantity::parse(text) else { return false };
        assert_eq!(Quantity::parse(&quantity.to_string()), Ok(quantity));
        assert_eq!(quantity.is_zero(), quantity + quantity == quantity - quantity);
        assert_eq!(
            quantity.is_zero(),
            quantity.milli() == 0 && quantity.whole() == 0 && quantity == quantity.negated()
        );
        true
    });
}

#[test]
fn fuzzed_label_selectors() {
    crate::text(&["a=b,example.com/c!=d", "a in (b, c),!d", "a notin (),e", "size>3,size<10", "a=="], |text| {
        let Ok(selector) = Selector::labels(text) else { return false };
        assert_eq!(Selector::labels(&selector.to_string()).ok().as_ref(), Some(&selector));
        true
    });
}

#[test]
fn fuzzed_field_selectors() {
    crate::text(&["metadata.name=a,spec.nodeName!=", r"a==b\,c\=d\\"], |text| Selector::fields(text).is_ok());
}

#[test]
fn fuzzed_image_references() {
    let pinned = format!("example.com:5000/a/b-c:1.0@sha256:{}", "0f".repeat(32));
    crate::text(&["nginx", "localhost/a__b:Tag", "[::1]:5000/a", "docker.io/a.b/c", &pinned], |text| {
        let Ok(reference) = text.parse::<Reference>() else { return false };
        assert_eq!(reference.to_string().parse::<Reference>().ok().as_ref(), Some(&reference));
        // It becomes part of a URL.
        assert!(reference.repository().split('/').all(|step| !["", ".", ".."].contains(&step)));
        true
    });
}

#[test]
fn fuzzed_schedules() {
    let now: Timestamp = "2030-03-31T00:30:00Z".parse().unwrap();
    crate::text(&["*/5 1-3,7 * JAN-MAR sun", "@daily", "0 2 29 2 ?", "@every 1h30m"], |text| {
        let Ok(schedule) = Schedule::parse(text, Some("Europe/Berlin")) else { return false };
        assert!(schedule.next(now).is_none_or(|next| next > now));
        true
    });
}

#[test]
fn fuzzed_json_paths() {
    let object = json!({"a": {"b.c": [1, {"d": "e", "f": 2}]}});
    crate::text(&[r#"x{.a['b.c'][?(@.d=="e")].f}"#, r"{$.a.b\.c[-1].d}{.a.*[0]}"], |text| {
        json_path::expand(text, &object, |_, found| found.to_string().into()).is_ok()
    });
}

#[test]
fn fuzzed_expressions() {
    let object = json!({"list": [1, 2, 3], "text": "a,b", "map": {"k": 1.5}});
    let samples = [
        "self.list.all(x, x % 2 >= 0 && x * -1 < 7) ? self.text.split(',')[1] : 'é'.substring(0, 1)",
        "self.map.?k.orValue(0.0) + double(int(quantity('1Ki').asInteger()) / 3)",
        "timestamp('2030-01-01T00:00:00Z') + duration('1h') > timestamp(0) || '%d'.format([1u]).matches('^\\\\d$')",
        "cidr('10.0.0.0/8').containsIP(ip('10.0.0.1')) && url('https://a/b').getHost().charAt(0) in {'a': b'\\x00'}",
    ];
    crate::text(&samples, |text| {
        let Ok(program) = Program::compile(text, &["self"]) else { return false };
        let is_typed = program.check_types(&[]).is_ok();
        program.evaluate(&[("self", Input::json(&object))], &mut Budget::new(100_000)).is_ok() && is_typed
    });
}

#[test]
fn fuzzed_yaml() {
    let samples =
        ["a: &x [1, -2.5, 'no', ~]\nb:\n  - *x\n  - {c: \"\\u00e9\"}\nd: |\n  text\n   more\n", r#"{"a": [0x10]}"#];
    crate::text(&samples, |text| {
        let Ok(document) = read_yaml(text.as_bytes()) else { return false };
        for again in [
            read_yaml(write_yaml(&document.value).unwrap().as_bytes()),
            read_json(document.value.to_string().as_bytes()),
        ] {
            assert_eq!(again.unwrap().value, document.value);
        }
        true
    });
}
