use std::sync::Arc;

use serde_json::{Value, json};

use super::*;

fn run(source: &str, inputs: &[(&str, Input)]) -> Result<Value, EvalError> {
    let names: Vec<_> = inputs.iter().map(|input| input.0).collect();
    let program = Program::compile(source, &names).unwrap_or_else(|error| panic!("{source}: {error}"));
    program.evaluate(inputs, &mut Budget::new(Budget::PER_REQUEST))
}

fn cases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("cases.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(" => ").unwrap_or((line, "true")))
}

/// How an expression without variables ends.
fn ending(source: &str) -> String {
    let checked = Program::compile(source, &[]).and_then(|program| Ok((program.check_types(&[])?, program)));
    match checked.map(|(_, program)| program.evaluate(&[], &mut Budget::new(Budget::PER_REQUEST))) {
        Err(error) => format!("refused: {error}"),
        Ok(Err(error)) => format!("fails: {error}"),
        Ok(Ok(value)) => value.to_string(),
    }
}

#[test]
fn the_language_and_its_libraries() {
    let wrong = cases().map(|(source, wanted)| (source, wanted, ending(source))).filter(|(_, wanted, got)| {
        let (how, why) = wanted.split_once(": ").unwrap_or((wanted, ""));
        !(got.starts_with(how) && got.contains(why))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn types_give_json_its_meaning() {
    let port = Type::object([("name", Type::String), ("port", Type::Int)]);
    let of = Type::object([
        ("ratio", Type::Double),
        ("data", Type::Bytes),
        ("day", Type::Timestamp),
        ("ttl", Type::Duration),
        ("x-y", Type::Int),
        ("namespace", Type::String),
        ("empty", Type::String),
        ("tags", Type::Set(Type::String.into())),
        ("ports", Type::KeyedList(port.into(), Arc::new(["name".to_owned()]))),
    ]);
    let ports = |first, second| json!([{"name": first, "port": 1}, {"name": second, "port": 1}]);
    let new = json!({"ratio": 2, "data": "YQ==", "day": "2024-01-02", "ttl": "1d", "x-y": 1, "namespace": "n",
        "empty": null, "tags": ["a", "b"], "ports": ports("a", "b")});
    let old = json!({"tags": ["b", "a"], "ports": ports("b", "a")});
    let inputs =
        [("self", Input::typed(&new, &of)), ("old", Input::typed(&old, &of)), ("none", Input::optional(None, &of))];
    let check =
        |source| Program::compile(source, &["self", "old", "none"])?.check_types(&[("self", &of), ("old", &of)]);
    for source in [
        "self.ratio / 4.0 == 0.5 && self.data == b'a' && self.day.getDate() == 2 && self.ttl == duration('24h')",
        "self.x__dash__y == 1 && self.__namespace__ == self.namespace && !has(self.empty) && !none.hasValue()",
        "self.tags == old.tags && self.ports == old.ports && self.tags != ['a', 'a'] && self.tags + ['c', 'a'] == ['a', 'b', 'c']",
        "(self.ports + old.ports).map(p, p.name) == ['a', 'b']",
    ] {
        assert_eq!((check(source), run(source, &inputs)), (Ok(Type::Bool), Ok(json!(true))), "{source}");
    }
    assert_eq!(check("self.ports.map(p, p.?port)"), Ok(Type::list(Type::Optional(Type::Int.into()))));
    assert_eq!(
        check("true &&\n self.ports[0].nope").unwrap_err().to_string(),
        "line 2, column 15: undefined field 'nope'"
    );
    let program = Program::compile("[1].all(old, old > self)", &["self", "old"]).unwrap();
    assert!(program.uses("self") && !program.uses("old"));
}

#[test]
fn variables_run_once_and_only_when_read() {
    let compile = |source: &str| Program::compile(source, &["variables"]).unwrap();
    let variables = [("costly", "lists.range(9999).size()"), ("broken", "1 / 0"), ("circle", "variables.circle")]
        .map(|(name, source)| (name.to_owned(), compile(source)));
    let [twice, broken, circle] =
        ["variables.costly + variables.costly", "variables.broken", "variables.circle"].map(compile);
    let (scope, mut budget) = (Scope::new(&[], &variables), Budget::new(50_000));
    assert_eq!(scope.evaluate(&twice, &mut budget), Ok(json!(19998)));
    assert!(scope.evaluate(&broken, &mut budget).unwrap_err().to_string().contains("\"broken\" fails"));
    assert!(scope.evaluate(&circle, &mut budget).unwrap_err().to_string().contains("too deeply"));
    assert_eq!(Scope::new(&[], &variables).evaluate(&twice, &mut budget), Err(EvalError::OutOfBudget));
}

#[test]
fn cost_ends_what_would_take_long_or_much() {
    let doubled = |step: &str| format!("['aaaaaaaa']{}", format!(".map(x, {step})").repeat(60));
    for source in [
        "lists.range(9223372036854775807)".to_owned(),
        "lists.range(999).all(a, lists.range(999).all(b, lists.range(999).all(c, true))) || true".to_owned(),
        doubled("x + x"),
        doubled("x.replace('', x)"),
        doubled("[x, x].join(x)"),
        doubled("[x, x]"),
        format!("'%s'.format({})", doubled("{1: x, 2: x}")),
        format!("{}.flatten(99)", doubled("[x, x]")),
        format!("{}.all(x, x == x)", doubled("[x, x]")),
    ] {
        assert_eq!(run(&source, &[]), Err(EvalError::TooCostly), "{source}");
    }
}

#[test]
fn nesting_is_bounded_within_a_small_stack() {
    let wrappers = [("(", ")"), ("[", "]"), ("{1: ", "}"), ("dyn(", ")"), ("[1].map(x, ", ")"), ("!", ""), ("", "+ 1")];
    let more = [("", ".a"), ("true ? 1 : ", ""), ("false || true && 1 == 1 + 1 * dyn([", "])"), ("", ".map(x, [[x]])")];
    let test = move || {
        for (open, close) in wrappers.into_iter().chain(more) {
            let nested = |depth| format!("{}dyn([1]){}", open.repeat(depth), close.repeat(depth));
            (1..=101).for_each(|depth| drop(ending(&nested(depth))));
            assert!(ending(&nested(2000)).contains("at most 100 levels"), "{open}{close}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(test).unwrap().join().unwrap();
    assert!(ending(&"1 ".repeat(50_001)).contains("at most 100000 characters"));
    assert_eq!(ending(&format!("{}true", "false || ".repeat(5000))), "true");
}

#[test]
fn no_text_panics() {
    let (mut random, sources) = (fastrand::Rng::with_seed(1), cases().map(|case| case.0).collect::<Vec<_>>());
    for _ in 0..5000 {
        let mut pick = || sources[random.usize(..sources.len())].chars().collect::<Vec<_>>();
        let (mut text, other) = (pick(), pick());
        let (at, from) = (random.usize(..text.len()), random.usize(..other.len()));
        let end = text.len().min(at + random.usize(..3));
        text.splice(at..end, other.into_iter().skip(from).take(random.usize(..3)));
        ending(&String::from_iter(text));
    }
}

#[test]
fn no_arguments_panic_and_every_function_runs() {
    let values = "0;-1;2;9223372036854775807;-9223372036854775808;18446744073709551615u;1.5;0.0/0.0;1e308;true;null;'';\
        'é%s\\\\';'1';'1s';'1.2.3';'::1';'::/1';'/a';b'\\xff';[];[1, 2];['a'];[[1]];{};optional.none();optional.of(1);\
        timestamp(253402207200);duration('-2562047h');quantity('9e28');quantity('1');url('/a');ip('::1');cidr('::/0');semver('1.0.0-a');\
        format.uuid();a;a.path('/').check('get')";
    struct Nobody;
    impl Authorizer for Nobody {
        fn request_resource(&self) -> Question {
            Question::default()
        }
        fn decide(&self, _: &Question) -> Decision {
            Decision { allowed: false, reason: String::new() }
        }
    }
    let (inputs, meter) = ([("a", Input::authorizer(&Nobody))], || budget::Meter::new(&Budget::new(400_000)));
    let programs: Vec<_> = values.split(';').map(|source| Program::compile(source, &["a"]).unwrap()).collect();
    let scope = Scope::new(&inputs, &[]);
    let values: Vec<_> = programs.iter().map(|program| scope.run(program, &meter()).unwrap()).collect();
    let mut random = fastrand::Rng::with_seed(2);
    for function in library::all_names().filter_map(library::Function::named) {
        let mut ran = false;
        for (parameters, _) in function.signatures() {
            // Every choice of the first two arguments, with any others.
            let fixed = u32::try_from(parameters.len().min(2)).unwrap();
            for choice in 0..values.len().pow(fixed) * if parameters.len() > 2 { 20 } else { 1 } {
                let places = [choice, choice / values.len(), random.usize(..), random.usize(..)];
                let arguments: Vec<_> =
                    places.iter().take(parameters.len()).map(|it| values[it % values.len()].clone()).collect();
                ran |= function.call(&arguments, &meter()).is_ok();
            }
        }
        assert!(ran, "{} is declared, and never runs", function.name);
    }
}
