//! What a pod's claims ask of a node.

use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_cluster::selector::annotation;
use evenkeel_placement::Misfit;
use evenkeel_placement::volumes::{self, BIND_COMPLETED, ClaimUse, SELECTED_NODE};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;

use crate::refusal::Obstacle;
use crate::world::{World, name};

/// What has to happen to a claim before its pod can be bound.
#[derive(Debug)]
pub(crate) enum Step {
    Reserve(Arc<PersistentVolumeClaim>, Box<PersistentVolume>),
    Provision(Arc<PersistentVolumeClaim>),
    /// One of those has been asked for already.
    Wait,
}

enum Need<'w> {
    Bound(&'w PersistentVolume),
    Reserved(&'w PersistentVolume),
    Open { claim: &'w Arc<PersistentVolumeClaim>, class: &'w StorageClass, candidates: Vec<&'w PersistentVolume> },
}

#[derive(Default)]
pub(crate) struct Storage<'w> {
    needs: Vec<Need<'w>>,
    /// The claims that only one pod may use.
    pub(crate) exclusive: Vec<String>,
}

impl<'w> Storage<'w> {
    pub(crate) fn of(pod: &Pod, world: &'w World) -> Result<Self, Obstacle> {
        let mut claims = volumes::claims(pod).map(|used| find(used, pod, world)).collect::<Result<Vec<_>, _>>()?;
        // The largest chooses first, and a claim that is mounted twice chooses once.
        claims.sort_by_key(|claim| (-volumes::request(claim), &claim.metadata.name));
        claims.dedup_by_key(|claim| &claim.metadata.name);
        let mut storage = Self::default();
        for claim in claims {
            let mut modes = claim.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten());
            if modes.any(|mode| mode == "ReadWriteOncePod") {
                storage.exclusive.extend(claim.metadata.name.clone());
            }
            storage.needs.push(need(claim, world)?);
        }
        Ok(storage)
    }

    /// No steps means that the pod can start there now.
    pub(crate) fn steps(&self, node: &Node) -> Result<Vec<Step>, Misfit> {
        let mut steps = Vec::new();
        for need in &self.needs {
            match need {
                Need::Bound(volume) | Need::Reserved(volume) if !volumes::reaches(node, volume) => {
                    return Err(Misfit::VolumeAffinity(Key::of(&volume.metadata).name));
                }
                Need::Bound(_) => {}
                Need::Reserved(_) => steps.push(Step::Wait),
                Need::Open { claim, class, candidates } => {
                    let is_taken = |volume: &PersistentVolume| {
                        steps
                            .iter()
                            .any(|step| matches!(step, Step::Reserve(_, taken) if taken.metadata == volume.metadata))
                    };
                    let free = candidates.iter().find(|volume| volumes::reaches(node, volume) && !is_taken(volume));
                    steps.push(match (annotation(&claim.metadata, SELECTED_NODE), free) {
                        (Some(selected), _) if selected == name(node) => Step::Wait,
                        (None, Some(volume)) => Step::Reserve(Arc::clone(claim), Box::new((*volume).clone())),
                        (None, None) if volumes::can_provision_on(class, node) => Step::Provision(Arc::clone(claim)),
                        _ => return Err(Misfit::NoVolume(Key::of(&claim.metadata).name)),
                    });
                }
            }
        }
        Ok(steps)
    }
}

fn find<'w>(used: ClaimUse, pod: &Pod, world: &'w World) -> Result<&'w Arc<PersistentVolumeClaim>, Obstacle> {
    match world.claims.get(&Key::new(Key::of(&pod.metadata).namespace, &used.name)) {
        None if used.is_ephemeral => Err(Obstacle::NoEphemeralClaim(used.name)),
        None => Err(Obstacle::NoClaim(used.name)),
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => Err(Obstacle::DeletedClaim(used.name)),
        Some(claim) if used.is_ephemeral && !volumes::belongs_to(claim, pod) => Err(Obstacle::ForeignClaim(used.name)),
        Some(claim) => Ok(claim),
    }
}

fn need<'w>(claim: &'w Arc<PersistentVolumeClaim>, world: &'w World) -> Result<Need<'w>, Obstacle> {
    let (name, named) = (Key::of(&claim.metadata).name, volumes::volume_of(claim));
    if let Some(volume) = named.filter(|_| annotation(&claim.metadata, BIND_COMPLETED).is_some()) {
        let found = world.volumes.get(&Key::global(volume));
        return found.map(|it| Need::Bound(it)).ok_or_else(|| Obstacle::LostVolume(name, volume.into()));
    }
    let class = volumes::class_of(claim).and_then(|class| world.classes.get(&Key::global(class)));
    let class =
        class.filter(|it| volumes::waits_for_consumer(it) && named.is_none()).ok_or(Obstacle::UnboundClaim(name))?;
    let all = || world.volumes.values().map(AsRef::as_ref);
    Ok(match volumes::reserved(claim, all()) {
        Some(volume) => Need::Reserved(volume),
        None => Need::Open { claim, class, candidates: volumes::candidates(claim, all()) },
    })
}
