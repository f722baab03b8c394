//! What the rules work with: the facts so far, and what they have noted along the way.

mod notes;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use evenkeel_evidence::examination::{At, Look, Seen, Sight};
use jiff::Timestamp;
use serde_json::Value;

use crate::cause::Causes;
use crate::facts::{Fact, Facts, Need};
use crate::kinds::{self, Kind};
use crate::object::{Json, Object, happened, is_live};
use crate::text::{escaped, word};
use crate::{Link, Moment, Stage, Unchecked};

/// Without these, nothing can be said of an application.
const ESSENTIAL: [Kind; 2] = [kinds::POD, kinds::SERVICE];
const MOST_PROJECTS: usize = 100;
const LOG_LINES: u32 = 30;
const MOST_LOGS: usize = 40;
/// The server allows twice as many.
const MOST_CONNECTIONS: usize = 256;

pub(crate) struct Case<'f> {
    facts: &'f Facts,
    pub(crate) now: Timestamp,
    /// Lists are read for all namespaces at once, where that is allowed.
    pub(crate) is_wide: Cell<bool>,
    /// The rules are following something other than the question's own path.
    is_aside: Cell<bool>,
    notes: RefCell<Notes<'f>>,
}

#[derive(Default)]
struct Notes<'f> {
    wanted: BTreeSet<Need>,
    /// Those that are limited in number.
    costly: BTreeSet<Need>,
    /// Empty while the object is being diagnosed, which ends a cycle.
    verdicts: BTreeMap<String, Causes>,
    /// The pod whose log stands for others'.
    witnesses: BTreeMap<String, &'f Value>,
    path: Vec<(Kind, &'f Value)>,
    chain: BTreeMap<Stage, Link>,
    unchecked: Vec<Unchecked>,
    timeline: Vec<Moment>,
}

#[derive(Clone, Copy)]
pub(crate) enum Found<'f> {
    Present(&'f Value),
    Absent,
    Unknown,
}

impl<'f> Found<'f> {
    pub(crate) fn present(self) -> Option<&'f Value> {
        if let Self::Present(object) = self { Some(object) } else { None }
    }
}

/// Reading.
impl<'f> Case<'f> {
    pub(crate) fn new(facts: &'f Facts, now: Timestamp) -> Self {
        Self { facts, now, is_wide: Cell::new(false), is_aside: Cell::new(false), notes: RefCell::default() }
    }

    pub(crate) fn wanted(&self) -> BTreeSet<Need> {
        self.notes.borrow().wanted.clone()
    }

    /// `None` until the next round.
    pub(crate) fn fact(&self, need: Need) -> Option<&'f Fact> {
        self.facts.get(&need).or_else(|| {
            self.notes.borrow_mut().wanted.insert(need);
            None
        })
    }

    /// The same for one of the first `most` needs of its sort.
    fn costly_fact(&self, need: Need, most: usize) -> Result<Option<&'f Fact>, ()> {
        let mut notes = self.notes.borrow_mut();
        let alike = notes.costly.iter().filter(|it| std::mem::discriminant(*it) == std::mem::discriminant(&need));
        if !notes.costly.contains(&need) && alike.count() >= most {
            return Err(());
        }
        notes.costly.insert(need.clone());
        drop(notes);
        Ok(self.fact(need))
    }

    fn listing(&self, kind: Kind, namespace: &str) -> Result<&'f [Value], Option<&'f Fact>> {
        let all = Need::List(kind.collection(""));
        let all = if self.is_wide.get() && kind != kinds::EVENT {
            Some(self.fact(all).ok_or(None)?)
        } else {
            self.facts.get(&all)
        };
        match all
            .filter(|all| !matches!(all, Fact::Forbidden))
            .or_else(|| self.fact(Need::List(kind.collection(namespace))))
        {
            Some(Fact::List(all)) if namespace.is_empty() || !kind.is_namespaced => Ok(all),
            Some(Fact::List(all)) => {
                let from = &all[all.partition_point(|it| it.namespace() < namespace)..];
                Ok(&from[..from.partition_point(|it| it.namespace() == namespace)])
            }
            // The cluster doesn't have the kind.
            Some(Fact::Absent) => Ok(&[]),
            refusal => Err(refusal),
        }
    }

    /// `None`, with a note, if they can't be read. An empty `namespace` is all of them.
    pub(crate) fn list(&self, kind: Kind, namespace: &str) -> Option<&'f [Value]> {
        self.listing(kind, namespace).inspect_err(|refusal| self.note_refusal(kind, *refusal)).ok()
    }

    /// The same, for a caller to whom none and unknown are alike.
    pub(crate) fn each(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &'f Value> + use<'f> {
        self.list(kind, namespace).unwrap_or_default().iter()
    }

    /// The same without a note, for what would only add detail.
    pub(crate) fn peek(&self, kind: Kind, namespace: &str) -> Option<&'f [Value]> {
        self.listing(kind, namespace).ok()
    }

    pub(crate) fn select(&self, kind: Kind, namespace: &str, fields: &str) -> &'f [Value] {
        match self.fact(Need::List(format!("{}?fieldSelector={}", kind.collection(namespace), escaped(fields)))) {
            Some(Fact::List(all)) => all,
            _ => &[],
        }
    }

    /// Reads nothing but metadata.
    pub(crate) fn names(&self, kind: Kind, namespace: &str) -> &'f [Value] {
        self.names_at(kind.collection(namespace))
    }

    pub(crate) fn names_at(&self, path: String) -> &'f [Value] {
        match self.fact(Need::Names(path)) {
            Some(Fact::List(all)) => all,
            _ => &[],
        }
    }

    pub(crate) fn find(&self, kind: Kind, namespace: &str, name: &str) -> Found<'f> {
        let is_listed =
            |namespace| matches!(self.facts.get(&Need::List(kind.collection(namespace))), Some(Fact::List(_)));
        let listed = (is_listed("") || is_listed(namespace)).then(|| self.peek(kind, namespace)).flatten();
        // One that the list lacks may have been made since.
        if let Some(object) = listed.and_then(|all| all.iter().find(|it| it.name() == name)) {
            return Found::Present(object);
        } else if name.is_empty() {
            return Found::Absent;
        }
        match self.fact(Need::Object(kind.path(namespace, name))) {
            Some(Fact::Object(object)) => Found::Present(object),
            Some(Fact::Absent) => Found::Absent,
            refusal => {
                self.note_refusal(kind, refusal);
                Found::Unknown
            }
        }
    }

    fn note_refusal(&self, kind: Kind, refusal: Option<&Fact>) {
        match refusal {
            Some(Fact::Failed(why)) => self.blind(kind.plural, why),
            Some(_) if ESSENTIAL.contains(&kind) && !self.is_aside.get() => {
                self.blind(kind.plural, "you may not read them")
            }
            Some(_) => self.skip(kind.plural, "you may not read them"),
            None => {}
        }
    }

    /// Whether a pod is still ready, now that evidence against it is in. Facts are read one after the other, so in a
    /// rollout the later ones may be about a pod that has been stopped since.
    pub(crate) fn is_still_ready(&self, pod: &Value, evidence: &'static str) -> bool {
        match self.fact(Need::Again(kinds::POD.path(pod.namespace(), pod.name()), evidence)) {
            Some(Fact::Object(now)) => {
                now["metadata"]["uid"] == pod["metadata"]["uid"] && is_live(now) && now.is("Ready")
            }
            Some(Fact::Forbidden) => true,
            _ => false,
        }
    }

    pub(crate) fn why_unread(&self, kind: Kind) -> String {
        let notes = self.notes.borrow();
        notes.unchecked.iter().find(|it| it.what == kind.plural).map_or("it gave no answer".into(), |it| it.why.clone())
    }

    /// What the API has at a path that no [`Kind`] describes.
    pub(crate) fn document(&self, path: String) -> Option<&'f Value> {
        if let Some(Fact::Object(document)) = self.fact(Need::Object(path)) { Some(document) } else { None }
    }

    /// The namespaces to look in for all that the user can see: the empty one, the user's projects, or else `own`.
    pub(crate) fn scopes<'a>(&self, kind: Kind, own: &'a str) -> Vec<&'a str>
    where
        'f: 'a,
    {
        match self.fact(Need::List(kind.collection(""))) {
            Some(Fact::Forbidden) => {
                let projects = self.names(kinds::PROJECT, "").iter().map(Object::name).filter(|name| *name != own);
                [own].into_iter().chain(projects.take(MOST_PROJECTS)).collect()
            }
            _ => vec![""],
        }
    }

    /// Those about `object` with one of these reasons, the latest first.
    pub(crate) fn events(&self, object: &Value, reasons: &[&str]) -> Vec<&'f Value> {
        let is_wanted = |event: &&Value| {
            event["involvedObject"]["uid"] == object["metadata"]["uid"] && reasons.contains(&event["reason"].text())
        };
        let mut events: Vec<_> = self.each(kinds::EVENT, object.namespace()).filter(is_wanted).collect();
        events.sort_by_key(|event| happened(event).time());
        events.reverse();
        events
    }

    /// The first pod that was given for `group`. Siblings that fail alike need only one log to be read.
    pub(crate) fn witness(&self, group: String, pod: &'f Value) -> &'f Value {
        self.notes.borrow_mut().witnesses.entry(group).or_insert(pod)
    }

    /// A container's last lines that aren't empty.
    pub(crate) fn log(&self, pod: &Value, container: &str, previous: bool) -> Option<Vec<&'f str>> {
        let query =
            format!("container={}&tailLines={LOG_LINES}&limitBytes=65536&previous={previous}", escaped(container));
        let need = Need::Text(format!("{}/log?{query}", kinds::POD.path(pod.namespace(), pod.name())));
        let why = match self.costly_fact(need, MOST_LOGS) {
            Ok(Some(Fact::Text(text))) => return Some(text.lines().filter(|line| !line.trim().is_empty()).collect()),
            Ok(None) => return None,
            Ok(Some(Fact::Forbidden)) => "you may not read them",
            Ok(Some(_)) => "the node didn't give them",
            Err(()) => "there are too many",
        };
        self.skip("some logs", why);
        None
    }

    /// What each node concerned saw of `what`. Those that saw nothing are noted.
    pub(crate) fn look(&self, object: &Value, at: At, what: &str) -> &'f [Seen] {
        let is_costly = !matches!(at, At::PodSockets | At::PodNode | At::Node);
        let need = Need::Look(Look { namespace: object.namespace().into(), name: object.name().into(), at });
        let fact = if is_costly { self.costly_fact(need, MOST_CONNECTIONS) } else { Ok(self.fact(need)) };
        match fact {
            Ok(Some(Fact::Seen(all))) => {
                all.iter().for_each(|seen| self.note_unseen(seen, what));
                return all;
            }
            Ok(Some(Fact::Failed(why))) => self.blind(what, why),
            Ok(Some(_)) => self.skip(what, "this cluster doesn't show that"),
            Ok(None) => {}
            Err(()) => self.skip(what, "there are too many to try each"),
        }
        &[]
    }

    /// Whether the answer about a pod's sockets is in, whatever it is.
    pub(crate) fn has_looked(&self, pod: &Value) -> bool {
        self.facts.contains_key(&Need::Look(Look {
            namespace: pod.namespace().into(),
            name: pod.name().into(),
            at: At::PodSockets,
        }))
    }

    fn note_unseen(&self, seen: &Seen, what: &str) {
        match &seen.sight {
            Sight::Forbidden(action) => self.skip(what, &format!("you may not {}", without_name(action))),
            Sight::Unanswered(why) if seen.node.is_empty() => self.blind("a node", why),
            Sight::Unanswered(why) => self.blind(&kinds::NODE.id(&seen.node), why),
            _ => {}
        }
    }

    /// Seconds since `time`, or 0 if there is none.
    pub(crate) fn age(&self, time: &Value) -> i64 {
        time.time().map_or(0, |time| self.now.duration_since(time).as_secs())
    }

    /// Whether the cluster lacks OpenShift's kinds.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.fact(Need::Object("/apis/route.openshift.io/v1".into())), Some(Fact::Absent))
    }

    /// Whether the cluster has shown that it isn't Evenkeel, by knowing no examination.
    pub(crate) fn is_foreign(&self) -> bool {
        let look = Look { namespace: String::new(), name: String::new(), at: At::Node };
        matches!(self.fact(Need::Look(look)), Some(Fact::Absent))
    }

    /// A command line for the client that goes with this cluster.
    pub(crate) fn command(&self, namespace: &str, arguments: impl AsRef<str>) -> String {
        let scope = if namespace.is_empty() { String::new() } else { format!(" -n {}", word(namespace)) };
        format!("{}{scope} {}", if self.is_plain() { "kubectl" } else { "oc" }, arguments.as_ref())
    }
}

/// From `create resource "pods/exec" in API group …`, the part that is the same for every pod.
fn without_name(action: &str) -> String {
    action.split(" in API group").next().unwrap_or(action).replace("resource ", "").replace('"', "")
}
