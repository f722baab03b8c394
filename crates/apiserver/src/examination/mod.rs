//! Takes a client's looks to the nodes, and brings back only what that client may see.

mod plan;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_evidence::examination::{Goal, Look, MOST_LOOKS, NODE_PATH, NODE_PATIENCE, Seen, Sight, Task};
use futures::future::join_all;
use http::StatusCode;
use http_body_util::{BodyExt, Full, Limited};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use self::plan::{Plan, Planner};
use crate::access::User;
use crate::call::Notes;
use crate::failure::Failure;
use crate::http::{Body, Response, boxed, respond};
use crate::server::Server;
use crate::special::node;
use crate::write;

const MOST_ANSWER_BYTES: usize = 16 << 20;

pub(crate) async fn answer(
    server: &Arc<Server>,
    user: &Arc<User>,
    notes: &Arc<Notes>,
    body: Body,
) -> Result<Response, Failure> {
    let looks: Vec<Look> = serde_json::from_slice(&write::read_bytes(body).await?).map_err(Failure::bad_request)?;
    if looks.len() > MOST_LOOKS {
        return Err(Failure::BadRequest(format!("an examination has at most {MOST_LOOKS} looks")));
    }
    let (deadline, mut planner) = (Instant::now() + NODE_PATIENCE, Planner::new(server, user, notes)?);
    let (mut plans, mut tasks) = (Vec::new(), BTreeMap::<String, BTreeMap<Task, Sight>>::new());
    for look in &looks {
        let plan = planner.plan(look).await?;
        if let Plan::Ask { nodes, task, .. } = &plan {
            nodes
                .iter()
                .for_each(|node| _ = tasks.entry(node.clone()).or_default().insert(task.clone(), Sight::Nothing));
        }
        plans.push(plan);
        tokio::task::consume_budget().await;
    }
    join_all(tasks.iter_mut().map(|(node, tasks)| fill_in(server, node, tasks, deadline))).await;
    let seen = |plan: &Plan| match plan {
        Plan::Settled(sight) => vec![Seen { node: String::new(), sight: sight.clone(), is_stale: false }],
        Plan::Ask { nodes, task, expected } => Vec::from_iter(nodes.iter().map(|node| {
            let mut sight = tasks.get(node).and_then(|tasks| tasks.get(task)).cloned().unwrap_or(Sight::Nothing);
            if let (Sight::Service(seen), Some(false)) = (&mut sight, expected.as_ref().map(|it| it.is_current(server)))
            {
                seen.dialled.clear();
            }
            let is_stale = expected.as_ref().is_some_and(|expected| expected.is_missed_by(server, node, &sight));
            let is_known =
                planner.knows_nodes || expected.as_ref().is_none_or(|expected| expected.nodes.contains(node));
            let sight = if planner.knows_nodes { sight } else { for_tenant(sight) };
            Seen { node: if is_known { node.clone() } else { String::new() }, sight, is_stale }
        })),
    };
    Ok(respond::json(StatusCode::OK, &json!(Vec::from_iter(plans.iter().map(seen)))))
}

async fn fill_in(server: &Server, node: &str, tasks: &mut BTreeMap<Task, Sight>, deadline: Instant) {
    let asked = timeout_at(deadline, ask(server, node, json!(Vec::from_iter(tasks.keys())).to_string())).await;
    let sights = match asked {
        Ok(Ok(sights)) if sights.len() == tasks.len() => sights,
        Ok(Ok(_)) => vec![Sight::Unanswered("its answer was incomplete".into()); tasks.len()],
        Ok(Err(cause)) => vec![Sight::Unanswered(cause.to_string()); tasks.len()],
        Err(_) => vec![Sight::Unanswered(format!("it gave no answer in {NODE_PATIENCE:?}")); tasks.len()],
    };
    tasks.values_mut().zip(sights).for_each(|(place, sight)| *place = sight);
}

async fn ask(server: &Server, name: &str, tasks: String) -> Result<Vec<Sight>, Failure> {
    let request = http::Request::post(NODE_PATH).body(boxed(Full::from(tasks))).map_err(Failure::internal)?;
    let answer = node::send(server, name, request).await?;
    if !answer.status().is_success() {
        return Err(Failure::Unavailable(format!("it answered {}, and may be of an older version", answer.status())));
    }
    let body = Limited::new(answer.into_body(), MOST_ANSWER_BYTES).collect().await;
    let body = body.map_err(|cause| Failure::Unavailable(cause.to_string()))?.to_bytes();
    serde_json::from_slice(&body).map_err(|cause| Failure::Unavailable(cause.to_string()))
}

/// Of a machine, only what a pod on it could find out.
fn for_tenant(sight: Sight) -> Sight {
    match sight {
        Sight::Machine(mut machine) => {
            machine.paths.retain(|path| !matches!(path.to, Goal::Peer(_) | Goal::Router));
            (machine.tracked, machine.dropping_chains) = (None, Vec::new());
            Sight::Machine(machine)
        }
        Sight::Unanswered(_) => Sight::Unanswered("it gave no answer".into()),
        other => other,
    }
}
