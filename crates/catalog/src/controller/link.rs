//! Calling one broker.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::{Cluster, Key};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::hosted::service_named;
use evenkeel_kinds::openshift::service_ca;
use evenkeel_kinds::service_catalog::{Scope, broker, reason};
use http::HeaderValue;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::seats::Seat;
use super::{Stop, Turn, world};
use crate::item::Item;
use crate::protocol::{Effect, Outcome, Purpose, Question};
use crate::{Call, Undelivered, template_broker};

/// The specification's usual limit.
const TO_CHANGE: Duration = Duration::from_secs(60);
const TO_READ: Duration = Duration::from_secs(15);
const MOST_BYTES: usize = 4 << 20;

pub(super) struct Link<'t> {
    turn: &'t Turn<'t>,
    broker: &'t Item,
    authorization: Option<HeaderValue>,
    authorities: Option<Vec<u8>>,
    _seat: Seat<'t>,
}

/// Whether it is the template service broker, which is called within the process. A tenant's must show a token.
pub(super) fn is_own(broker: &Item) -> bool {
    broker.scope() == Scope::Cluster && broker.spec["url"].text().trim_end_matches('/') == template_broker::url()
}

impl<'t> Link<'t> {
    /// `None` if there is no seat: the task is queued again once there is.
    pub(super) async fn open(turn: &'t Turn<'t>, broker: &'t Item) -> Result<Option<Self>, Stop> {
        let Some(_seat) = turn.controller.seats.take(&turn.task, &broker.key()) else { return Ok(None) };
        let mut link = Self { turn, broker, authorization: None, authorities: None, _seat };
        if !is_own(broker) {
            link.authorization = authorization(&turn.controller.cluster, broker).await?;
            link.authorities = authorities(&turn.controller.cluster, broker).await?;
        }
        Ok(Some(link))
    }

    pub(super) async fn ask(&self, question: &Question) -> Outcome {
        // Waiting for a broker has its own limit, and is no sign that the controller is stuck.
        self.turn.pulse.work_taken(false);
        let mut outcome = Outcome::of(question.purpose, self.exchange(question).await, Timestamp::now());
        self.turn.pulse.work_taken(true);
        if !matches!(outcome.effect, Effect::Done | Effect::Working) {
            outcome.text = format!("The broker {} {}", self.broker.name(), outcome.text);
        }
        let is_unwell = matches!(outcome.effect, Effect::Postponed | Effect::Unknown | Effect::Unreadable);
        if is_unwell && question.path != "/catalog" && world::is_ready(self.broker) {
            self.turn.controller.doubt(self.broker.key());
        }
        outcome
    }

    async fn exchange(&self, question: &Question) -> Result<http::Response<bytes::Bytes>, Undelivered> {
        let request = question.to_request(self.broker.spec["url"].text(), self.authorization.as_ref());
        let request = request.map_err(|cause| Undelivered { may_have_arrived: false, cause: cause.into() })?;
        if is_own(self.broker) {
            return Ok(self.turn.controller.own_broker.answer_trusted(request).await);
        }
        let changes = matches!(question.purpose, Purpose::Create | Purpose::Update | Purpose::Delete);
        let call = Call {
            request,
            authorities: self.authorities.clone(),
            is_tenants: self.broker.scope() == Scope::Namespace,
            time_limit: if changes { TO_CHANGE } else { TO_READ },
            most_bytes: MOST_BYTES,
        };
        self.turn.controller.transport.send(call).await
    }
}

async fn authorization(cluster: &Cluster, broker: &Item) -> Result<Option<HeaderValue>, Stop> {
    let Some((scheme, namespace, name)) = broker::credentials(&broker.spec, broker.namespace()) else {
        return Ok(None);
    };
    let unusable = |why: &str| {
        let secret = format!("The Secret {namespace}/{name}, with the credentials for the broker {}", broker.name());
        Stop::Retries(reason::CREDENTIALS, format!("{secret}, {why}"))
    };
    let secret =
        cluster.api::<Secret>().get(&Key::new(namespace, name)).await?.ok_or_else(|| unusable("doesn't exist"))?;
    let data = secret.decode::<Secret>()?.data.unwrap_or_default();
    let value = |key: &str| {
        let mut bytes = data.get(key).ok_or_else(|| unusable(&format!("has no key {key}")))?.0.as_slice();
        // A value that was made from a file often ends a line.
        while let [rest @ .., b'\n' | b'\r'] = bytes {
            bytes = rest;
        }
        Ok::<_, Stop>(bytes)
    };
    let header = match scheme {
        "basic" => format!("Basic {}", STANDARD.encode([value("username")?, value("password")?].join(&b':'))).into(),
        _ => [b"Bearer ", value("token")?].concat(),
    };
    let mut header = HeaderValue::from_bytes(&header).map_err(|_| unusable("has a token that is no line of text"))?;
    header.set_sensitive(true);
    Ok(Some(header))
}

async fn authorities(cluster: &Cluster, broker: &Item) -> Result<Option<Vec<u8>>, Stop> {
    if broker.spec["insecureSkipTLSVerify"] == true {
        return Ok(None);
    }
    let given = STANDARD.decode(broker.spec["caBundle"].text()).unwrap_or_default();
    let url = broker.spec["url"].text().parse::<http::Uri>().unwrap_or_default();
    if !given.is_empty() || url.host().and_then(service_named).is_none() {
        return Ok(Some(given));
    }
    // No public authority signs for a Service's name.
    let bundle = cluster.api::<ConfigMap>().get(&Key::new("default", service_ca::BUNDLE_MAP)).await?;
    let data = bundle.map(|it| it.decode::<ConfigMap>()).transpose()?.and_then(|it| it.data);
    Ok(Some(data.and_then(|mut it| it.remove(service_ca::BUNDLE_KEY)).unwrap_or_default().into()))
}
