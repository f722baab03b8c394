//! The projects that a user may see: those whose namespaces they may get.

use std::collections::HashSet;
use std::sync::Arc;

use evenkeel_kinds::openshift::project;
use evenkeel_store::{Change, Revision, Watcher};
use futures::future::select_all;

use super::{Action, Policy, RIGHTS, User, Verb, grant, login};
use crate::call::Call;
use crate::failure::Failure;
use crate::server::Server;
use crate::stored::{Entry, Summary};

const NAMESPACES: &str = "namespaces";

/// Whether the call's list or watch shows only what its user may see.
pub(crate) fn is_limited(call: &Call) -> bool {
    let sees_all = call.user.is_administrator() && call.user.scopes().is_none();
    call.resource.group == project::GROUP && call.resource.conversion.is_some() && !sees_all
}

pub(crate) fn sees(server: &Server, user: &User, name: &str) -> bool {
    grant(server, user, &Action { namespace: name, name, ..Action::on(Verb::Get.name(), "", NAMESPACES) }).is_some()
}

/// What a watch's client has been shown, and the rights that decide it.
pub(crate) struct Sight {
    server: Arc<Server>,
    user: User,
    shown: HashSet<Arc<str>>,
    /// One for each of [`RIGHTS`].
    watchers: Vec<Watcher<Summary>>,
}

impl Sight {
    /// For a client that is about to be told of everything that there was at `revision`.
    pub(crate) fn new(call: &Call, revision: Revision) -> Self {
        let watchers = RIGHTS.iter().map(|it| call.server.store.watch(&Arc::from(*it), revision)).collect();
        let user = login::with_current_groups(&call.server, User::clone(&call.user));
        Self { server: call.server.clone(), user, shown: HashSet::new(), watchers }
    }

    /// For one that has listed at `revision`. If its rights have changed since, there is no telling what it saw.
    pub(crate) fn resumed(call: &Call, revision: Revision) -> Result<Self, Failure> {
        let mut sight = Self::new(call, revision);
        let listed = call.server.store.list_at(NAMESPACES, "", revision)?.entries;
        sight.shown = listed.iter().map(|it| it.key.clone()).filter(|name| sight.sees(name)).collect();
        for (index, collection) in RIGHTS.into_iter().enumerate() {
            while let changes @ [_, ..] = &sight.watchers[index].take()?[..] {
                if let Some(change) = changes.iter().find(|change| sight.is_concerned(collection, change)) {
                    return Err(Failure::Expired { asked: revision, oldest: change.entry.revision });
                }
            }
        }
        Ok(sight)
    }

    /// Waits for a change of rights that may show or hide a project. Nothing is lost if the wait is cancelled.
    pub(crate) async fn changed(&mut self) -> Result<(), Failure> {
        loop {
            let (changes, index, _) = select_all(self.watchers.iter_mut().map(|it| Box::pin(it.next()))).await;
            if changes?.iter().any(|change| self.is_concerned(RIGHTS[index], change)) {
                self.user = login::with_current_groups(&self.server, std::mem::take(&mut self.user));
                return Ok(());
            }
        }
    }

    /// A change that changes nothing for each namespace that has come into sight or left it, to pass to [`Self::sift`].
    pub(crate) fn differences(&self, revision: Revision) -> Result<Vec<Change<Summary>>, Failure> {
        let all = self.server.store.list_at(NAMESPACES, "", revision)?.entries.into_iter();
        let different = all.filter(|entry| self.shown.contains(&entry.key) != self.sees(&entry.key));
        Ok(different.map(|entry| Change { previous: Some(entry.clone()), entry, deleted: false }).collect())
    }

    /// A namespace's change as the client is to learn of it, if at all.
    pub(crate) fn sift(&mut self, change: Change<Summary>) -> Option<Change<Summary>> {
        let name = &change.entry.key;
        let is_shown = !change.deleted && self.sees(name);
        let was_shown = if is_shown { !self.shown.insert(name.clone()) } else { self.shown.remove(name) };
        let previous = change.previous.filter(|_| was_shown);
        (is_shown || was_shown).then_some(Change { entry: change.entry, previous, deleted: !is_shown })
    }

    fn sees(&self, name: &str) -> bool {
        sees(&self.server, &self.user, name)
    }

    fn is_concerned(&self, collection: &str, change: &Change<Summary>) -> bool {
        let Some(resource) = self.server.catalog.collection(collection) else { return true };
        let concerns = |entry: &Arc<Entry>| {
            let summary = Summary::of(entry, &resource);
            match summary.policy.as_deref() {
                Some(Policy::Binding(binding)) => binding.includes(&self.user),
                Some(Policy::Role(rules)) => rules.iter().any(|rule| {
                    let name = rule.resource_names.first().map_or("", String::as_str);
                    rule.allows(&Action { name, ..Action::on(Verb::Get.name(), "", NAMESPACES) })
                }),
                _ => login::has_member(summary, &self.user.name),
            }
        };
        change.previous.iter().chain([&change.entry]).any(concerns)
    }
}
