//! The life of an instance or a binding, as a state machine whose state is the object's status.
//!
//! A request is noted in the status before it is sent, and from then on the object is *owed* a deletion at its broker. So
//! after a crash the same request is sent again, which the protocol makes harmless, and nothing is ever forgotten.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{
    BROKER_UNAVAILABLE, FAILED, ORPHAN_MITIGATION, READY, reason, remove_condition, set_condition,
};
use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use super::pace::Tries;
use super::world::plan_id;
use crate::item::Item;
use crate::protocol::{Effect, Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Create,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Rest,
    Send(Verb),
    Poll(Verb),
    /// The broker has nothing of it, so it may go.
    Release,
}

/// What a kind calls the parts of its life.
pub(super) struct Words {
    /// The field that says whether it is owed a deletion.
    debt: &'static str,
    /// The fields that only an instance has are written if this is set.
    is_instance: bool,
    /// By [`Verb`]: the operation, then the reasons for sent, working, done, to be retried, and failed.
    verbs: [[&'static str; 6]; 3],
}

#[rustfmt::skip]
pub(super) const INSTANCE: Words = Words { debt: "deprovisionStatus", is_instance: true, verbs: [
    ["Provision", "ProvisionRequestInFlight", "Provisioning", "ProvisionedSuccessfully", "ErrorCallingProvision", "ProvisionCallFailed"],
    ["Update", "UpdateInstanceRequestInFlight", "UpdatingInstance", "InstanceUpdatedSuccessfully", "ErrorCallingUpdateInstance", "UpdateInstanceCallFailed"],
    ["Deprovision", "DeprovisionRequestInFlight", "Deprovisioning", "DeprovisionedSuccessfully", "DeprovisionCallFailed", ""],
]};

#[rustfmt::skip]
pub(super) const BINDING: Words = Words { debt: "unbindStatus", is_instance: false, verbs: [
    ["Bind", "BindingRequestInFlight", "Binding", "InjectedBindResult", "ErrorCallingBind", "BindCallFailed"],
    ["Update", "", "", "", "", ""],
    ["Unbind", "UnbindingRequestInFlight", "Unbinding", "UnboundSuccessfully", "UnbindCallFailed", ""],
]};

#[derive(Clone, Copy)]
enum Word {
    Operation,
    Sent,
    Working,
    Done,
    Retried,
    Failed,
}

pub(super) struct Life {
    words: &'static Words,
    pub(super) status: Value,
    pub(super) tries: Tries,
    pub(super) now: Timestamp,
    /// The reason and the text of what went wrong, for an event.
    pub(super) warning: Option<(&'static str, String)>,
    generation: i64,
    is_deleting: bool,
    /// An earlier sending of the present request may have arrived.
    is_repeat: bool,
}

impl Life {
    pub(super) fn of(words: &'static Words, item: &Item, now: Timestamp) -> Self {
        let (status, generation, is_deleting) = (item.status.clone(), item.generation(), item.is_deleting());
        let is_repeat = !status["currentOperation"].is_blank();
        Self { words, status, tries: Tries::default(), now, warning: None, generation, is_deleting, is_repeat }
    }

    pub(super) fn next(&self) -> Step {
        let awaited = self.current().filter(|_| self.status["asyncOpInProgress"] == true);
        let is_leaving = self.is_deleting || self.is_mitigating();
        match awaited {
            _ if self.is_deleting && !self.is_owed() => Step::Release,
            Some(verb) if verb == Verb::Delete || !is_leaving => Step::Poll(verb),
            _ if is_leaving => Step::Send(Verb::Delete),
            _ if self.status["reconciledGeneration"].int() >= self.generation => Step::Rest,
            _ if !self.exists() => Step::Send(Verb::Create),
            _ if self.words.is_instance => Step::Send(Verb::Update),
            _ => Step::Rest,
        }
    }

    pub(super) fn is_owed(&self) -> bool {
        self.status[self.words.debt] == "Required"
    }

    pub(super) fn exists(&self) -> bool {
        !self.status["externalProperties"].is_null()
    }

    pub(super) fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    pub(super) fn is_first_provision(&self) -> bool {
        self.words.is_instance && !self.is_repeat
    }

    /// Passes on what a broker's own condition says of its trouble, which is null if there is none.
    pub(super) fn note_outage(&mut self, outage: &Value) {
        match outage["reason"].as_str() {
            Some(reason) => {
                set_condition(&mut self.status, BROKER_UNAVAILABLE, true, reason, outage["message"].text(), self.now);
            }
            None => remove_condition(&mut self.status, BROKER_UNAVAILABLE),
        }
    }

    pub(super) fn has_waited(&self, limit: Duration) -> bool {
        let began = time::parse(self.status["operationStartTime"].text());
        began.and_then(|it| Duration::try_from(self.now.duration_since(it)).ok()).is_some_and(|it| it > limit)
    }

    /// Notes a request that is about to be sent. False if an earlier one must first be undone.
    pub(super) fn begin(&mut self, verb: Verb, properties: Value) -> bool {
        let earlier = &self.status["inProgressProperties"];
        let differs =
            plan_id(earlier) != plan_id(&properties) || earlier["parameterChecksum"] != properties["parameterChecksum"];
        if verb == Verb::Create && self.is_repeat && differs {
            self.mitigate();
            return false;
        }
        if self.current() != Some(verb) {
            self.status.set("currentOperation", self.word(verb, Word::Operation));
            self.status.set("operationStartTime", time::format(self.now));
        }
        self.stop_awaiting();
        if verb != Verb::Delete {
            self.status.set("inProgressProperties", properties);
            self.status.set(self.words.debt, "Required");
            self.observe();
        }
        // The reason for a retry stays in view while it is made.
        if !self.tries.have_failed() {
            self.report(self.word(verb, Word::Sent), "The broker is being asked");
        }
        true
    }

    /// Says what it waits for.
    pub(super) fn wait(&mut self, reason: &'static str, why: &str) {
        if self.current().is_none() && !self.is_deleting {
            self.observe();
        }
        self.report(reason, why);
    }

    /// Says what went wrong, and when the next try is.
    pub(super) fn retry(&mut self, reason: &'static str, why: &str, asked: Option<Duration>) -> Duration {
        let (wait, message) = self.tries.failed(why, asked, self.now);
        self.warning = Some((reason, why.into()));
        self.wait(reason, &message);
        wait
    }

    /// Takes in what came of a step. Returns how long to wait before the next.
    pub(super) fn conclude(&mut self, verb: Verb, was_poll: bool, outcome: &Outcome) -> Duration {
        let retried = if was_poll { reason::POLLING } else { self.word(verb, Word::Retried) };
        let retry = |this: &mut Self| this.retry(outcome.reason.unwrap_or(retried), &outcome.text, outcome.retry_after);
        let url =
            outcome.body["dashboard_url"].as_str().filter(|it| it.starts_with("https://") || it.starts_with("http://"));
        if url.is_some() && self.words.is_instance {
            self.status.set("dashboardURL", url);
        }
        match (verb, outcome.effect) {
            (_, Effect::Done) => self.succeed(verb),
            (_, Effect::Working) => return self.await_broker(verb, was_poll, outcome),
            (Verb::Delete, Effect::Failed) => {
                self.stop_awaiting();
                return self.retry(self.word(verb, Word::Retried), &outcome.text, None);
            }
            (_, Effect::Failed) => self.fail(verb, &outcome.text, true),
            _ if was_poll => return retry(self),
            (Verb::Delete, _) | (_, Effect::Unreadable) | (Verb::Update, Effect::Unknown) => return retry(self),
            (_, Effect::Postponed) => {
                if !self.is_repeat {
                    self.end_operation();
                }
                return retry(self);
            }
            // Some brokers answer any repeat with a conflict, even one that is the same.
            (Verb::Create, effect @ (Effect::Unknown | Effect::Taken))
                if effect == Effect::Unknown || self.is_repeat =>
            {
                let wait = retry(self);
                self.mitigate();
                return wait;
            }
            _ => self.fail(verb, &outcome.text, self.is_repeat),
        }
        Duration::ZERO
    }

    /// Ends an update that would change nothing, or a wait that is over.
    pub(super) fn settle(&mut self, verb: Verb) {
        self.observe();
        self.status.set("reconciledGeneration", self.generation);
        self.declare_ready(verb);
    }

    fn await_broker(&mut self, verb: Verb, was_poll: bool, outcome: &Outcome) -> Duration {
        if !was_poll {
            self.status.set("asyncOpInProgress", true);
            self.status.set("lastOperation", outcome.body["operation"].as_str());
            self.status.set("operationStartTime", time::format(self.now));
        }
        let colon = if outcome.text.is_empty() { "" } else { ": " };
        self.report(self.word(verb, Word::Working), &format!("The broker is at work{colon}{}", outcome.text));
        self.tries.polled(outcome.retry_after)
    }

    fn succeed(&mut self, verb: Verb) {
        let properties = if verb == Verb::Delete { Value::Null } else { self.status["inProgressProperties"].clone() };
        self.status.set("externalProperties", properties);
        self.end_operation();
        if verb != Verb::Delete {
            self.give_verdict();
            return self.declare_ready(verb);
        }
        self.status.set(self.words.debt, "Succeeded");
        self.status.set("orphanMitigationInProgress", false);
        self.status.unset("dashboardURL");
        remove_condition(&mut self.status, ORPHAN_MITIGATION);
        if self.is_deleting {
            self.report(self.word(verb, Word::Done), "The broker has removed it");
        }
    }

    fn fail(&mut self, verb: Verb, why: &str, may_have_left_something: bool) {
        let reason = self.word(verb, Word::Failed);
        self.report(reason, why);
        set_condition(&mut self.status, FAILED, true, reason, why, self.now);
        self.warning = Some((reason, why.into()));
        self.give_verdict();
        if verb == Verb::Create && may_have_left_something { self.mitigate() } else { self.end_operation() }
    }

    /// Starts to delete what a request may have left at the broker.
    fn mitigate(&mut self) {
        self.stop_awaiting();
        self.status.set("orphanMitigationInProgress", true);
        self.status.set("currentOperation", self.word(Verb::Delete, Word::Operation));
        self.status.set("operationStartTime", time::format(self.now));
        self.report("StartingInstanceOrphanMitigation", "What the broker may have made is being deleted");
    }

    fn end_operation(&mut self) {
        self.stop_awaiting();
        for field in ["currentOperation", "operationStartTime", "inProgressProperties"] {
            self.status.unset(field);
        }
        self.status.set(self.words.debt, if self.exists() { "Required" } else { "NotRequired" });
        if self.words.is_instance {
            self.status.set("provisionStatus", if self.exists() { "Provisioned" } else { "NotProvisioned" });
        }
    }

    fn stop_awaiting(&mut self) {
        self.status.set("asyncOpInProgress", false);
        self.status.unset("lastOperation");
    }

    /// Takes up the present generation, of which an earlier failure says nothing.
    fn observe(&mut self) {
        remove_condition(&mut self.status, FAILED);
        if self.words.is_instance {
            self.status.set("observedGeneration", self.generation);
        }
    }

    /// The spec may have moved on while the broker worked.
    fn give_verdict(&mut self) {
        let asked = if self.words.is_instance { self.status["observedGeneration"].int() } else { self.generation };
        self.status.set("reconciledGeneration", asked);
    }

    fn declare_ready(&mut self, verb: Verb) {
        let message = if self.words.is_instance { "It is ready for use" } else { "Its credentials are in its Secret" };
        let reason = self.word(verb, Word::Done);
        set_condition(&mut self.status, READY, true, reason, message, self.now);
        self.tries = Tries::default();
    }

    /// While an orphan is mitigated, `Ready` keeps the cause.
    fn report(&mut self, reason: &str, message: &str) {
        let is_aside = self.is_mitigating() && !self.is_deleting;
        let name = if is_aside { ORPHAN_MITIGATION } else { READY };
        set_condition(&mut self.status, name, is_aside, reason, message, self.now);
    }

    fn is_mitigating(&self) -> bool {
        self.status["orphanMitigationInProgress"] == true
    }

    fn current(&self) -> Option<Verb> {
        let is_it = |verb: &Verb| self.status["currentOperation"] == self.word(*verb, Word::Operation);
        [Verb::Create, Verb::Update, Verb::Delete].into_iter().find(is_it)
    }

    fn word(&self, verb: Verb, word: Word) -> &'static str {
        self.words.verbs[verb as usize][word as usize]
    }
}

#[cfg(test)]
mod tests;
