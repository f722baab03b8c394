//! Checking a name and a password.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::openshift::providers::FILE_KEY;
use evenkeel_pki::password;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::provider::{self, Account, Provider, ProviderError};
use super::throttle::Attempt;
use super::{REQUEST_TOKEN, Refusal, Visit, identity, open_id};
use crate::failure::Failure;

const MAX_BYTES: usize = 1024;
const TURN_TIME: Duration = Duration::from_secs(20);

/// Fails if no provider takes passwords, so that nobody is asked for one in vain.
pub(super) async fn check_usable(visit: &Visit<'_>, providers: &[Provider]) -> Result<(), Refusal> {
    if providers.iter().any(Provider::is_file) {
        return Ok(());
    }
    let mut refusal = Refusal::BrowserOnly(format!("{}{REQUEST_TOKEN}", visit.issuer));
    for provider in providers {
        match open_id::takes_passwords(visit.server, provider).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(cause) => refusal = provider.refusal(&cause),
        }
    }
    Err(refusal)
}

/// Returns the name and the UID of the user.
pub(super) async fn log_in(
    visit: &Visit<'_>,
    providers: &[Provider],
    name: &str,
    password: &str,
) -> Result<Value, Refusal> {
    if [name, password].iter().any(|it| it.is_empty() || it.len() > MAX_BYTES) {
        return Err(Refusal::WrongPassword);
    }
    let throttle = &visit.server.logins.throttle;
    let attempt = throttle.attempt(name, visit.address);
    throttle.check(attempt).map_err(Refusal::Throttled)?;
    let mut check = Check { visit, name, password, uncharged: Some(attempt) };
    let outcome = match check.against(providers).await {
        Ok((provider, account)) => {
            throttle.refund(attempt);
            identity::user_for(visit.server, provider, &account).await
        }
        Err(refusal) => Err(refusal),
    };
    visit.record(name, &outcome);
    outcome
}

/// One of the few places for costly work. The anonymous user's seats bound how many wait for one.
pub(super) async fn turn(places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, ProviderError> {
    let waited = tokio::time::timeout(TURN_TIME, places.clone().acquire_owned()).await;
    waited.ok().and_then(Result::ok).ok_or(ProviderError::Busy)
}

struct Check<'c> {
    visit: &'c Visit<'c>,
    name: &'c str,
    password: &'c str,
    /// It is charged only when its turn comes, so that many good logins at once don't look like guesses.
    uncharged: Option<Attempt>,
}

impl Check<'_> {
    /// One provider that is out of order doesn't keep the others' users out.
    async fn against<'p>(&mut self, providers: &'p [Provider]) -> Result<(&'p Provider, Account), Refusal> {
        let (mut refusal, mut is_in_a_file) = (Refusal::WrongPassword, false);
        let (files, remote): (Vec<_>, Vec<_>) = providers.iter().partition(|it| it.is_file());
        for provider in files.into_iter().chain(remote) {
            let outcome = match provider.is_file() {
                true => self.in_file(provider, &mut is_in_a_file).await,
                // A near miss of a local password is none of another server's business.
                false if is_in_a_file => break,
                false => self.remotely(provider).await,
            };
            match outcome {
                Ok(Some(account)) => return Ok((provider, account)),
                Ok(None) => {}
                Err(throttled @ Refusal::Throttled(_)) => return Err(throttled),
                Err(other) => refusal = other,
            }
        }
        Err(refusal)
    }

    async fn in_file(&mut self, provider: &Provider, is_known: &mut bool) -> Result<Option<Account>, Refusal> {
        let (server, failed) = (self.visit.server, |cause| provider.refusal(&cause));
        let turn = self.turn(provider, &server.logins.hashing).await?;
        let file = provider::secret(server, &provider.0["htpasswd"]["fileData"], FILE_KEY).map_err(failed)?;
        let own = password::entries(&file).find(|(name, _)| *name == self.name);
        *is_known |= own.is_some();
        // An unknown name takes as long as a known one.
        let fault = password::first_fault(&file).filter(|_| own.is_none());
        let malformed = fault.map(|(line, cause)| ProviderError::Line(line, cause));
        let Some((_, hash)) = own.or_else(|| password::entries(&file).next()) else {
            return malformed.map_or(Ok(None), |cause| Err(failed(cause)));
        };
        // Only the log is told, since the answer would show a stranger which names are known.
        if let Some(cause) = malformed {
            tracing::warn!("the identity provider {:?} doesn't know a name, and {cause}", provider.name());
        }
        let (hash, given) = (hash.to_owned(), self.password.to_owned());
        let verdict = tokio::task::spawn_blocking(move || (password::verify(&given, &hash), turn).0);
        match verdict.await.map_err(Failure::internal)? {
            _ if own.is_none() => Ok(None),
            Ok(right) => {
                Ok(right.then(|| Account { id: self.name.into(), name: self.name.into(), ..Account::default() }))
            }
            Err(cause) => Err(failed(ProviderError::Entry(self.name.into(), cause))),
        }
    }

    async fn remotely(&mut self, provider: &Provider) -> Result<Option<Account>, Refusal> {
        let server = self.visit.server;
        let _turn = self.turn(provider, &server.logins.calling).await?;
        open_id::check_password(server, provider, self.name, self.password).await.map_err(|it| provider.refusal(&it))
    }

    async fn turn(&mut self, provider: &Provider, places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = turn(places).await.map_err(|cause| provider.refusal(&cause))?;
        if let Some(attempt) = self.uncharged.take() {
            self.visit.server.logins.throttle.charge(attempt).map_err(Refusal::Throttled)?;
        }
        Ok(turn)
    }
}
