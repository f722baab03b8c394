//! Carrying out one step of an instance's or a binding's life.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Api, Error, Key, now, patch};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{LONGEST_POLLING, READY};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::life::{Life, Verb, Words};
use super::link::Link;
use super::{Again, Stop, Turn, world};
use crate::item::Item;
use crate::protocol::{Effect, Outcome, PLATFORM, Purpose, Question};

pub(super) const COMPONENT: &str = "service-catalog-controller-manager";
const USUAL_LONGEST_POLLING: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a broker knows an instance or a binding by.
pub(super) struct Address {
    pub(super) broker: Arc<Item>,
    pub(super) path: String,
    pub(super) service_id: String,
    pub(super) plan_id: String,
    pub(super) plan: Option<Arc<Item>>,
}

pub(super) struct Request<'t> {
    pub(super) turn: &'t Turn<'t>,
    api: Api,
    /// As it is stored.
    pub(super) item: Item,
    pub(super) life: Life,
    broker: Key,
}

pub(super) fn some_of(keys: &[Key]) -> String {
    let named = Vec::from_iter(keys.iter().take(3).map(Key::to_string)).join(", ");
    if keys.len() > 3 { format!("{named} and {} more", keys.len() - 3) } else { named }
}

impl Address {
    /// Of an instance that its broker may know.
    pub(super) fn of(world: &world::World, instance: &Item) -> Result<Self, Stop> {
        let (class, plan_id) = (world.class_of(instance)?, world::plan_ids(instance).next().unwrap_or_default());
        Ok(Self {
            broker: world.broker_of(&class)?,
            path: format!("/service_instances/{}", instance.spec["externalID"].text()),
            service_id: class.spec["externalID"].text().into(),
            plan_id: plan_id.into(),
            plan: world.plans_of(&class).into_iter().find(|plan| plan.spec["externalID"] == plan_id),
        })
    }

    fn ids(&self) -> Vec<(&'static str, String)> {
        vec![("service_id", self.service_id.clone()), ("plan_id", self.plan_id.clone())]
    }

    pub(super) fn read(&self, user: &Value) -> Question {
        Question { path: self.path.clone(), query: self.ids(), user: user.clone(), ..Question::default() }
    }

    pub(super) fn change(&self, verb: Verb, user: &Value, body: Value) -> Question {
        let (purpose, mut query) = match verb {
            Verb::Create => (Purpose::Create, Vec::new()),
            Verb::Update => (Purpose::Update, Vec::new()),
            Verb::Delete => (Purpose::Delete, self.ids()),
        };
        query.push(("accepts_incomplete", "true".into()));
        Question { purpose, query, body, ..self.read(user) }
    }
}

impl<'t> Request<'t> {
    pub(super) fn new(turn: &'t Turn<'t>, api: Api, words: &'static Words, item: &Item) -> Self {
        Self { turn, api, life: Life::of(words, item, now()), item: item.clone(), broker: Key::default() }
    }

    pub(super) fn user(&self) -> &Value {
        &self.item.spec["userInfo"]
    }

    /// How long it must still wait before it calls its broker, if at all.
    pub(super) fn delay(&mut self) -> Option<Duration> {
        self.turn.controller.paces.due(&self.turn.task, &self.item).map(|tries| self.life.tries = tries).err()
    }

    pub(super) async fn link<'a>(&mut self, address: &'a Address) -> Result<Option<Link<'a>>, Stop>
    where
        't: 'a,
    {
        self.broker = address.broker.key();
        let link = Link::open(self.turn, &address.broker).await?;
        if link.is_none() && !self.life.is_repeat() && !self.life.tries.have_failed() {
            let why = format!("It waits its turn, since the broker {} has other calls to answer", self.broker.name);
            self.life.wait("WaitingForBroker", &why);
        }
        Ok(link)
    }

    /// The `context` of a call, and the IDs that stand for the cluster and the namespace.
    pub(super) async fn context(&self) -> Result<(Value, [String; 2]), Error> {
        let namespaces = self.turn.controller.cluster.api::<Namespace>().metadata_only();
        let mut ids = [String::new(), String::new()];
        for (id, name) in ids.iter_mut().zip(["kube-system", self.item.namespace()]) {
            *id = Item::read(&namespaces, &Key::global(name)).await?.unwrap_or_default().uid().into();
        }
        Ok((json!({"platform": PLATFORM, "namespace": self.item.namespace(), "clusterid": ids[0]}), ids))
    }

    /// Notes a request durably, then sends it. `None` if an earlier one must first be undone.
    pub(super) async fn send(
        &mut self,
        link: &Link<'_>,
        verb: Verb,
        properties: Value,
        question: &Question,
    ) -> Result<Option<Outcome>, Error> {
        if !self.life.begin(verb, properties) {
            return Ok(None);
        }
        self.save(json!({"resourceVersion": self.item.metadata.resource_version})).await?;
        // From now on the status holds the plan and the broker. Until now, either could have been swept away.
        if verb == Verb::Create
            && self.life.is_first_provision()
            && !self.turn.controller.world.still_offers(&self.item)
        {
            return Ok(Some(Outcome::new(Effect::Postponed, "Its plan has just been withdrawn")));
        }
        Ok(Some(link.ask(question).await))
    }

    pub(super) async fn poll(&self, link: &Link<'_>, address: &Address, verb: Verb) -> Outcome {
        let mut question = address.read(self.user());
        question.purpose = if verb == Verb::Delete { Purpose::PollDeletion } else { Purpose::Poll };
        question.path += "/last_operation";
        question.query.push(("operation", self.life.status["lastOperation"].text().into()));
        let outcome = link.ask(&question).await;
        let given = address.plan.as_ref().and_then(|plan| plan.annotation(LONGEST_POLLING)?.parse().ok());
        let limit = given.map_or(USUAL_LONGEST_POLLING, Duration::from_secs);
        if !matches!(outcome.effect, Effect::Done | Effect::Failed) && self.life.has_waited(limit) {
            return Outcome::new(
                Effect::Failed,
                format!("The broker {} hasn't finished in {limit:?}", self.broker.name),
            );
        }
        outcome
    }

    pub(super) fn conclude(&mut self, verb: Verb, was_poll: bool, outcome: &Outcome) -> Duration {
        self.life.now = now();
        self.life.conclude(verb, was_poll, outcome)
    }

    /// Stores what a step came to. `None` is a wait for some change.
    pub(super) async fn finish(mut self, step: Result<Option<Duration>, Stop>) -> Again {
        let wait = match step {
            Ok(wait) => wait,
            Err(Stop::Waits(reason, why)) => {
                self.life.wait(reason, &why);
                self.life.warning = (self.life.status != self.item.status).then_some((reason, why));
                None
            }
            Err(Stop::Retries(reason, why)) => Some(self.life.retry(reason, &why, None)),
            Err(Stop::Api(error)) => return Err(error),
        };
        let (controller, was_ready) = (self.turn.controller, world::is_ready(&self.item));
        if let Some(wait) = wait {
            controller.paces.set(&self.turn.task, &self.item, self.broker.clone(), self.life.tries, wait);
        }
        // What the broker has done must be recorded whatever else has changed.
        self.save(json!({"uid": self.item.uid()})).await?;
        let (events, about) = (controller.cluster.recorder(COMPONENT), self.item.reference(self.api.kind()));
        if let Some((reason, why)) = self.life.warning {
            events.warning(about, reason, why);
        } else if world::is_ready(&self.item) && !was_ready {
            let ready = self.item.condition(READY);
            events.normal(about, ready["reason"].text(), ready["message"].text());
        }
        Ok(wait)
    }

    pub(super) async fn release(self) -> Again {
        self.item.release(&self.api).await.map(|()| None)
    }

    pub(super) async fn change_spec(&mut self, spec: Value) -> Result<(), Error> {
        let patch = patch::unless_changed(&self.item.metadata, json!({"spec": spec}));
        self.item = self.api.merge(&self.item.key(), &patch).await?.decode()?;
        Ok(())
    }

    async fn save(&mut self, precondition: Value) -> Result<(), Error> {
        if self.life.status != self.item.status {
            let patch =
                json!({"metadata": precondition, "status": patch::between(&self.item.status, &self.life.status)});
            self.api.merge_status(&self.item.key(), &patch).await?;
            self.item.status = self.life.status.clone();
        }
        Ok(())
    }
}
