//! Who asks registries, and the order in which mirrors and credentials are tried.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Attempt;
use crate::transport::Transport;
use crate::{Error, Keyring, Pauses, Policy, Reach, Reference, Source};

#[derive(Clone, Debug)]
pub struct Client {
    pub policy: Arc<Policy>,
    pub keyring: Keyring,
    pub reach: Reach,
    /// Treats the registry as insecure, whatever the policy says. Its mirrors stay as they are.
    pub is_lax: bool,
    pub pauses: Pauses,
    /// How many registries have passed the request on that this client serves. It tells the next one.
    pub hops: u8,
    /// In each of these, the files `HOST[:PORT]/*.crt` are further authorities for that registry.
    pub certificate_folders: Vec<PathBuf>,
    /// The longest silence from a registry.
    pub idle_timeout: Duration,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            policy: Arc::default(),
            keyring: Keyring::default(),
            reach: Reach::Anywhere,
            is_lax: false,
            pauses: Pauses::default(),
            hops: 0,
            certificate_folders: Self::CERTIFICATE_FOLDERS.map(PathBuf::from).into(),
            idle_timeout: Duration::from_secs(30),
        }
    }
}

impl Client {
    /// The header that carries [`Self::hops`].
    pub const HOPS: &str = "evenkeel-hops";
    pub const CERTIFICATE_FOLDERS: [&str; 2] = ["/etc/containers/certs.d", "/etc/docker/certs.d"];

    /// The result of the first mirror or registry of `names` for which `work` succeeds. An error has a line for each.
    pub async fn first<T, F>(&self, names: &[Reference], work: impl Fn(Source) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut attempts = Vec::new();
        for name in names {
            for endpoint in self.policy.endpoints(name) {
                let is_lax = self.is_lax && !endpoint.is_mirror;
                let outcome = match endpoint.ban {
                    Some(ban) => Err(ban),
                    None => self.with_each_credential(name, &endpoint.name, is_lax, "pull", &work).await,
                };
                match outcome {
                    Ok(result) => return Ok(result),
                    Err(cause) => attempts.push(Attempt { name: endpoint.name, is_mirror: endpoint.is_mirror, cause }),
                }
            }
        }
        Err(Error::Attempts(attempts))
    }

    /// Runs `work` with the right to push to `name`, for which no mirror stands in.
    pub async fn pushing<T, F>(&self, name: &Reference, work: impl Fn(Source) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let outcome = match self.policy.check(name) {
            Ok(()) => self.with_each_credential(name, name, self.is_lax, "pull,push", &work).await,
            Err(ban) => Err(ban),
        };
        outcome.map_err(|cause| Error::Attempts(vec![Attempt { name: name.clone(), is_mirror: false, cause }]))
    }

    async fn with_each_credential<T, F>(
        &self,
        asked: &Reference,
        name: &Reference,
        is_lax: bool,
        actions: &'static str,
        work: &impl Fn(Source) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let transport = Transport::open(self, name, is_lax).await?;
        let (mut credentials, mut refused) = (self.keyring.matching(name).into_iter(), Vec::new());
        loop {
            let source = Source::new(transport.clone(), asked, name, credentials.next().cloned(), actions);
            let mut error = match work(source).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            if let Error::CredentialsRefused { origins, .. } = &mut error {
                refused.append(origins);
                origins.clone_from(&refused);
            }
            // Some registries hide a repository from those who may not read it, and limits go by the account.
            let is_personal =
                matches!(error, Error::CredentialsRefused { .. } | Error::NotFound { .. } | Error::RateLimited(_));
            if !is_personal || credentials.len() == 0 {
                return Err(error);
            }
        }
    }
}
