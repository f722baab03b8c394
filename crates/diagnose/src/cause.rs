//! One thing that is wrong, and joining those that are the same.

use serde::Serialize;
use serde_json::Value;

use crate::Code;
use crate::kinds::Kind;
use crate::object::Object;
use crate::text::plain;

const MOST_EVIDENCE: usize = 12;
const MOST_AFFECTED: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    pub code: Code,
    /// What is at fault, as `kind/name`.
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub summary: String,
    pub evidence: Vec<String>,
    /// For a shell: a comment with the advice, then the commands.
    pub fix: String,
    /// The symptoms, as `kind/name`. One in another namespace than the cause's ends in ` -n NAMESPACE`.
    pub affects: Vec<String>,
    /// Causes of one code, namespace and group are one. By default it is the object.
    #[serde(skip)]
    pub(crate) group: String,
    /// It probably follows from another, or has little to do with the question.
    #[serde(skip)]
    pub(crate) is_secondary: bool,
    /// Causes that follow from this one, whichever other path has found them by themselves.
    #[serde(skip)]
    explains: Vec<Identity>,
}

type Identity = (Code, String, String);

pub(crate) type Causes = Vec<Cause>;

impl Cause {
    pub(crate) fn new(code: Code, kind: Kind, object: &Value, summary: impl AsRef<str>) -> Self {
        Self::named(code, kind.id(object.name()), object.namespace(), summary)
    }

    pub(crate) fn named(code: Code, object: String, namespace: &str, summary: impl AsRef<str>) -> Self {
        let (object, namespace, summary) = (plain(&object), plain(namespace), plain(summary.as_ref()));
        let (evidence, fix, affects, explains, is_secondary) = Default::default();
        Self { code, group: object.clone(), object, namespace, summary, evidence, fix, affects, is_secondary, explains }
    }

    /// An empty one is left out.
    pub(crate) fn because(mut self, evidence: impl AsRef<str>) -> Self {
        let evidence = plain(evidence.as_ref());
        if !evidence.is_empty() && self.evidence.len() < MOST_EVIDENCE && !self.evidence.contains(&evidence) {
            self.evidence.push(evidence);
        }
        self
    }

    pub(crate) fn because_all(self, evidence: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        evidence.into_iter().fold(self, Self::because)
    }

    /// Whatever `command` takes from an object, other than its name, must have gone through [`word`](crate::text::word).
    pub(crate) fn fixed_by(self, advice: impl AsRef<str>, command: impl AsRef<str>) -> Self {
        let command = command.as_ref().replace(|it: char| it.is_control() && it != '\n', " ");
        Self { fix: format!("# {}\n{command}", plain(advice.as_ref())), ..self }
    }

    pub(crate) fn grouped_by(self, group: String) -> Self {
        Self { group, ..self }
    }

    pub(crate) fn secondary(self) -> Self {
        Self { is_secondary: true, ..self }
    }

    /// Puts this before `others`, which would otherwise count as deeper.
    pub(crate) fn explaining(mut self, others: Causes) -> Causes {
        self.explains.extend(others.iter().map(Self::identity));
        [self].into_iter().chain(others).collect()
    }

    fn identity(&self) -> Identity {
        (self.code, self.namespace.clone(), self.group.clone())
    }

    fn affect(&mut self, symptom: String) {
        let symptom = plain(&symptom);
        if symptom != self.object && self.affects.len() < MOST_AFFECTED && !self.affects.contains(&symptom) {
            self.affects.push(symptom);
        }
    }
}

/// Notes that `object` suffers from each.
pub(crate) fn affecting(causes: Causes, kind: Kind, object: &Value) -> Causes {
    let mut causes = merged(causes);
    for cause in &mut causes {
        let (id, namespace) = (kind.id(object.name()), object.namespace());
        cause.affect(if namespace.is_empty() || namespace == cause.namespace {
            id
        } else {
            format!("{id} -n {namespace}")
        });
    }
    causes
}

/// Each cause once, the root cause first.
pub(crate) fn merged(causes: Causes) -> Causes {
    let mut all = std::collections::BTreeMap::<_, Cause>::new();
    for cause in causes {
        match all.get_mut(&cause.identity()) {
            Some(known) => {
                known.is_secondary &= cause.is_secondary;
                known
                    .explains
                    .extend(Vec::from_iter(cause.explains.into_iter().filter(|it| !known.explains.contains(it))));
                // A sibling's evidence is that of another pod, and would only repeat this.
                if known.object == cause.object {
                    *known = known.clone().because_all(cause.evidence);
                }
                [cause.object].into_iter().chain(cause.affects).for_each(|symptom| known.affect(symptom));
            }
            None => drop(all.insert(cause.identity(), cause)),
        }
    }
    for identity in Vec::from_iter(all.values().flat_map(|cause| cause.explains.clone())) {
        all.entry(identity).and_modify(|cause| cause.is_secondary = true);
    }
    let mut all: Causes = all.into_values().collect();
    all.sort_by_key(|cause| (cause.is_secondary, cause.code, std::cmp::Reverse(cause.affects.len())));
    all
}
