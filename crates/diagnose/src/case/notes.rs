//! What the rules note along the way, and the report that is made of it.

use serde_json::Value;

use super::{Case, Notes};
use crate::cause::{Causes, affecting, merged};
use crate::kinds::Kind;
use crate::object::Object;
use crate::text::plain;
use crate::{Link, Moment, Question, Report, Stage, Standing, Unchecked};

impl<'f> Case<'f> {
    /// Diagnoses an object once, however many paths lead to it.
    pub(crate) fn once(&self, kind: Kind, object: &'f Value, rule: impl FnOnce() -> Causes) -> Causes {
        self.once_for(kind, object, "", rule)
    }

    /// The same for each `aspect`, such as a port.
    pub(crate) fn once_for(
        &self,
        kind: Kind,
        object: &'f Value,
        aspect: &str,
        rule: impl FnOnce() -> Causes,
    ) -> Causes {
        let key = format!("{} {aspect}", kind.path(object.namespace(), object.name()));
        if let Some(known) = self.notes.borrow().verdicts.get(&key) {
            return known.clone();
        }
        self.notes.borrow_mut().verdicts.insert(key.clone(), Vec::new());
        self.passed(kind, object);
        let causes = affecting(rule(), kind, object);
        self.notes.borrow_mut().verdicts.insert(key, causes.clone());
        causes
    }

    /// Notes that an object is on the question's path, and so belongs in its timeline.
    pub(crate) fn passed(&self, kind: Kind, object: &'f Value) {
        if !self.is_aside.get() {
            self.notes.borrow_mut().path.push((kind, object));
        }
    }

    pub(crate) fn path(&self) -> Vec<(Kind, &'f Value)> {
        self.notes.borrow().path.clone()
    }

    pub(crate) fn is_aside(&self) -> bool {
        self.is_aside.get()
    }

    /// Follows something that isn't shown in the chain.
    pub(crate) fn aside<T>(&self, follow: impl FnOnce() -> T) -> T {
        let before = self.is_aside.replace(true);
        let outcome = follow();
        self.is_aside.set(before);
        outcome
    }

    /// Of several for one stage, the first of the gravest is shown.
    pub(crate) fn link(&self, stage: Stage, standing: Standing, detail: impl AsRef<str>) {
        let chain = &mut self.notes.borrow_mut().chain;
        if !self.is_aside.get() && chain.get(&stage).is_none_or(|known| known.standing < standing) {
            chain.insert(stage, Link { stage, standing, detail: plain(detail.as_ref()) });
        }
    }

    /// Something is beyond the user's rights, or this kind of cluster.
    pub(crate) fn skip(&self, what: &str, why: &str) {
        self.leave(what, why, false);
    }

    /// Something that should have answered didn't, so nothing can be called healthy.
    pub(crate) fn blind(&self, what: &str, why: &str) {
        self.leave(what, why, true);
    }

    fn leave(&self, what: &str, why: &str, essential: bool) {
        let (unchecked, what) = (&mut self.notes.borrow_mut().unchecked, plain(what));
        match unchecked.iter_mut().find(|known| known.what == what) {
            Some(known) => known.essential |= essential,
            None => unchecked.push(Unchecked { what, why: plain(why), essential }),
        }
    }

    pub(crate) fn set_timeline(&self, timeline: Vec<Moment>) {
        self.notes.borrow_mut().timeline = timeline;
    }

    pub(crate) fn into_report(self, question: &Question, causes: Causes) -> Report {
        let (Notes { mut chain, mut unchecked, timeline, .. }, causes) = (self.notes.into_inner(), merged(causes));
        for cause in causes.iter().filter(|cause| !cause.is_secondary) {
            let (stage, standing) = (cause.code.stage(), Standing::Broken);
            if !self.is_wide.get() && chain.get(&stage).is_none_or(|known| known.standing != standing) {
                chain.insert(
                    stage,
                    Link {
                        stage,
                        standing,
                        detail: format!("{} ({})", cause.code.to_string().replace('-', " "), cause.object),
                    },
                );
            }
        }
        unchecked.sort_by_key(|it| !it.essential);
        let healthy = causes.is_empty() && !unchecked.iter().any(|it| it.essential);
        let subject = plain(&question.subject.to_string());
        Report { healthy, causes, subject, chain: chain.into_values().collect(), unchecked, timeline }
    }
}
