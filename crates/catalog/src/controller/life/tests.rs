use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::Effect::*;
use super::*;

fn item() -> Item {
    let mut item = Item::default();
    item.metadata.generation = Some(1);
    item
}

fn properties(item: &Item) -> Value {
    json!({"parameterChecksum": item.generation().to_string()})
}

fn edit(item: &mut Item) {
    item.metadata.generation = Some(item.generation() + 1);
}

fn delete(item: &mut Item) {
    item.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
}

/// One turn of the controller. `broker` answers, or crashes it with `None`.
fn turn(words: &'static Words, item: &mut Item, broker: impl FnOnce(Step, &Item) -> Option<Effect>) -> Step {
    let mut life = Life::of(words, item, Timestamp::UNIX_EPOCH);
    let step = life.next();
    let (Step::Send(verb) | Step::Poll(verb)) = step else { return step };
    let may_send = step == Step::Poll(verb) || life.begin(verb, properties(item));
    item.status = life.status.clone();
    if may_send && let Some(effect) = broker(step, item) {
        life.conclude(verb, step == Step::Poll(verb), &Outcome::new(effect, ""));
        item.status = life.status;
    }
    step
}

#[test]
fn each_story_takes_its_steps() {
    // `E` is an edit, `D` a deletion, and `!` a crash after sending.
    for (story, steps, end) in [
        ("Done", "Create Rest", "Ready"),
        ("Working Working Postponed Done", "Create poll poll poll Rest", "Ready"),
        ("! Done", "Create Create Rest", "Ready"),
        ("! Taken Done Done", "Create Create Delete Create Rest", "Ready"),
        ("! E Done Done Done", "Create Create Delete Create Rest", "Ready"),
        ("! Postponed D Done", "Create Create Delete Release", "DeprovisionedSuccessfully"),
        ("Postponed D", "Create Release", "ErrorCallingProvision"),
        ("Unknown", "Create Delete", "OrphanMitigation"),
        ("Unknown Unknown Working Done Done", "Create Delete Delete poll Create Rest", "Ready"),
        ("Unreadable Done", "Create Create Rest", "Ready"),
        ("Taken D", "Create Release", "Failed"),
        ("Refused", "Create Rest", "Failed"),
        ("Refused E Done", "Create Create Rest", "Ready"),
        ("Working Failed Done", "Create poll Delete Rest", "Failed"),
        ("Working E Done Done", "Create poll Update Rest", "Ready"),
        ("Working D Postponed Working Done", "Create Delete Delete poll Release", "DeprovisionedSuccessfully"),
        ("Done E Unknown Refused", "Create Update Update Rest", "Failed"),
        ("Done E Refused D Refused Working Failed", "Create Update Delete Delete poll Delete", "Failed"),
    ] {
        let (mut item, mut taken) = (item(), Vec::new());
        for word in story.split(' ').chain(["end"]) {
            let all = [Done, Working, Postponed, Refused, Taken, Unreadable, Unknown, Failed];
            let effect = all.into_iter().find(|it| format!("{it:?}") == word);
            match word {
                "E" => edit(&mut item),
                "D" => delete(&mut item),
                "end" => taken.push(Life::of(&INSTANCE, &item, Timestamp::UNIX_EPOCH).next()),
                _ => taken.push(turn(&INSTANCE, &mut item, |_, _| effect)),
            }
        }
        let name = |step| match step {
            Step::Send(verb) => format!("{verb:?}"),
            Step::Poll(_) => "poll".into(),
            other => format!("{other:?}"),
        };
        let taken = Vec::from_iter(taken.into_iter().map(name)).join(" ");
        assert_eq!((taken.as_str(), item.status["lastConditionState"].text()), (steps, end), "{story}");
    }
}

/// A broker that keeps the protocol, and may fail in any way that it allows.
#[derive(Default)]
struct Broker {
    /// The parameters of what it holds.
    holds: Option<Value>,
    is_working: bool,
    is_broken: bool,
}

impl Broker {
    fn answer(&mut self, step: Step, item: &Item, random: &mut fastrand::Rng, is_calm: bool) -> Option<Effect> {
        let mut chance = |percent| !is_calm && random.u8(..100) < percent;
        if chance(15) {
            return Some(Postponed);
        }
        let wanted = item.status["inProgressProperties"].clone();
        let effect = match step {
            Step::Poll(verb) => self.finish(verb, chance(20)),
            Step::Send(Verb::Create) if self.holds.as_ref().is_some_and(|it| *it != wanted || self.is_broken) => Taken,
            Step::Send(verb) if verb != Verb::Delete && chance(10) => Refused,
            Step::Send(verb) => {
                if verb != Verb::Delete {
                    assert!(verb == Verb::Create || self.holds.is_some(), "updated what isn't there");
                    self.holds = Some(wanted);
                }
                self.is_working = true;
                if chance(50) { Working } else { self.finish(verb, false) }
            }
            Step::Rest | Step::Release => unreachable!(),
        };
        if chance(15) { chance(50).then_some(Unknown) } else { Some(effect) }
    }

    fn finish(&mut self, verb: Verb, fails: bool) -> Effect {
        if std::mem::take(&mut self.is_working) {
            self.is_broken = fails;
            self.holds.take_if(|_| verb == Verb::Delete && !fails);
        }
        if self.is_broken { Failed } else { Done }
    }
}

#[test]
fn whatever_fails_or_crashes_nothing_leaks_and_ready_is_true() {
    for seed in 0..3000 {
        let (mut random, mut broker, mut item) = (fastrand::Rng::with_seed(seed), Broker::default(), item());
        let words = if seed % 3 == 0 { &BINDING } else { &INSTANCE };
        for round in 0..60 {
            match random.u8(..30) {
                _ if round >= 40 => {}
                0 if seed % 2 == 0 => delete(&mut item),
                1..4 if words.is_instance && !item.is_deleting() => edit(&mut item),
                _ => {}
            }
            let step = turn(words, &mut item, |step, item| broker.answer(step, item, &mut random, round >= 40));
            let state = item.status["lastConditionState"].text();
            match step {
                Step::Release => assert_eq!(broker.holds, None, "seed {seed}"),
                Step::Rest if state == READY => assert_eq!(broker.holds, Some(properties(&item)), "seed {seed}"),
                Step::Rest => {
                    assert_eq!(state, FAILED, "seed {seed}");
                    assert_eq!(broker.holds.is_some(), !item.status["externalProperties"].is_null(), "seed {seed}");
                }
                _ => assert!(round < 50, "seed {seed} never comes to rest"),
            }
        }
    }
}
