//! ResourceQuota. What is in use is counted from the stored objects, so a write that fails leaves no charge behind.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::core::quota::{self as rules, Charge};
use evenkeel_kinds::json::Json;
use evenkeel_schema::Quantity;
use jiff::Timestamp;
use serde_json::Value;

use super::Turn;

use crate::call::Call;
use crate::failure::Failure;
use crate::stored;

/// More of one resource that a write would take out of one quota.
struct Demand<'q> {
    name: &'q str,
    more: Quantity,
    limit: Quantity,
}

/// Checks that the object fits its namespace's quotas. The turn must be held until it is stored.
pub(crate) async fn charge<'c>(
    call: &'c Call,
    object: &Value,
    old: Option<&Value>,
) -> Result<Option<Turn<'c>>, Failure> {
    let collection = &*call.resource.collection;
    let can_grow = old.is_none() || rules::is_itemized(collection);
    if call.namespace.is_empty() || !can_grow || !matches!(call.subresource, None | Some(Subresource::Resize)) {
        return Ok(None);
    }
    let quotas = call.server.objects("resourcequotas", &call.namespace)?;
    if quotas.is_empty() {
        return Ok(None);
    }
    let (charge, before, now) =
        (Charge::of(collection, object), old.map(|old| Charge::of(collection, old)), Timestamp::now());
    let mut guard = None;
    for quota in quotas.iter().filter(|quota| charge.is_within(&quota["spec"])) {
        let before = before.as_ref().filter(|before| before.is_within(&quota["spec"]));
        if collection == "pods" && before.is_none() {
            check_stated(call, quota, object)?;
        }
        let limits = quota["spec"]["hard"].entries().filter(|(name, _)| rules::collection_of(name) == Some(collection));
        let demands = limits.map(|(name, limit)| Demand {
            name,
            more: charge.amount(name, now) - before.map(|before| before.amount(name, now)).unwrap_or_default(),
            limit: Quantity::parse(limit.text()).unwrap_or_default(),
        });
        let demands: Vec<_> = demands.filter(|demand| demand.more > Quantity::default()).collect();
        if !demands.is_empty() {
            if guard.is_none() {
                guard = Some(lock(call).await);
            }
            check_room(call, quota, &demands, now)
                .map_err(|why| call.forbidden(object["metadata"]["name"].text(), why))?;
        }
    }
    Ok(guard)
}

async fn lock(call: &Call) -> Turn<'_> {
    // Every version must choose alike.
    let (locks, sum) = (&call.server.charging, call.namespace.bytes().map(usize::from).sum::<usize>());
    Turn::take(&call.server, &locks[sum % locks.len()], &format!("quota-{}", sum % locks.len())).await
}

fn check_stated(call: &Call, quota: &Value, pod: &Value) -> Result<(), Failure> {
    let unstated = quota["spec"]["hard"].entries().map(|(name, _)| (name, rules::unstated(pod, name)));
    let unstated = unstated.filter(|(_, containers)| !containers.is_empty());
    let unstated: Vec<_> = unstated.map(|(name, containers)| format!("{name} for: {}", containers.join(","))).collect();
    if unstated.is_empty() {
        return Ok(());
    }
    let why = format!("failed quota: {}: must specify {}", quota["metadata"]["name"].text(), unstated.join("; "));
    Err(call.forbidden(pod["metadata"]["name"].text(), why))
}

/// Controllers and people both look for the words of this refusal.
fn check_room(call: &Call, quota: &Value, demands: &[Demand], now: Timestamp) -> Result<(), String> {
    let (collection, counted) = (&*call.resource.collection, Charge::default());
    let mut used = vec![Quantity::default(); demands.len()];
    for other in call.server.summaries(collection, &call.namespace) {
        let work_out = || Box::new(Charge::of(collection, &stored::decode(&other.entry).unwrap_or_default()));
        let charge = if rules::is_itemized(collection) { other.charge.get_or_init(work_out) } else { &counted };
        if charge.is_within(&quota["spec"]) {
            used.iter_mut().zip(demands).for_each(|(sum, demand)| *sum = *sum + charge.amount(demand.name, now));
        }
    }
    let exceeded: Vec<_> =
        demands.iter().zip(used).filter(|(demand, used)| *used + demand.more > demand.limit).collect();
    if exceeded.is_empty() {
        return Ok(());
    }
    let list = |amount: fn(&Demand, Quantity) -> Quantity| {
        exceeded
            .iter()
            .map(|(demand, used)| format!("{}={}", demand.name, amount(demand, *used)))
            .collect::<Vec<_>>()
            .join(",")
    };
    let (requested, used, limited) = (list(|it, _| it.more), list(|_, used| used), list(|it, _| it.limit));
    Err(format!(
        "exceeded quota: {}, requested: {requested}, used: {used}, limited: {limited}",
        quota["metadata"]["name"].text()
    ))
}
