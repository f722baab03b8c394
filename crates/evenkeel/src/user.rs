//! `evenkeel user`. Each step can be repeated, so a command that was cut short is mended by running it again.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use evenkeel_cluster::{Api, Cluster, Key, Kind, Metadata};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::providers::{FILE_KEY, OWN, OWN_SECRET};
use evenkeel_kinds::openshift::{config, oauth, user};
use evenkeel_pki::password;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Value, json};

use crate::data_dir::DataDir;
use crate::target::Target;
use crate::{block_on, say};

/// Commands that run side by side all change one Secret.
const TRIES: usize = 50;
const MAX_INPUT_BYTES: u64 = 4 << 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Let somebody log in with a password, or give them a new one and end their logins
    Add {
        /// What they log in as
        name: String,
        /// Read the password from standard input
        #[arg(long, required = true)]
        password_stdin: bool,
        /// Give them the role cluster-admin
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Undo `add`. Their projects, and the roles and groups that others gave their name, stay
    Remove {
        /// What they log in as
        name: String,
        #[command(flatten)]
        target: Target,
    },
}

/// `named` is whether the user chose the directory.
pub(crate) fn run(dir: &DataDir, named: bool, command: &Command) -> Result<()> {
    let (Command::Add { name, target, .. } | Command::Remove { name, target }) = command;
    user::name(name).map_err(|why| anyhow!("a user's name {why}"))?;
    ensure!(!name.starts_with('#'), "a user's name may not start with '#'");
    block_on(async {
        let account = Account { cluster: target.connect(dir, named).await?, name, identity: format!("{OWN}:{name}") };
        match command {
            Command::Add { admin, .. } => {
                let hash = password::hash(&read_password()?)?;
                account.add(&hash, *admin).await.with_context(|| format!("cannot add {name}"))
            }
            Command::Remove { .. } => account.remove().await.with_context(|| format!("cannot remove {name}")),
        }
    })
}

fn read_password() -> Result<String> {
    let (input, mut text) = (std::io::stdin(), String::new());
    ensure!(!input.is_terminal(), "a terminal would show the password: pipe it in, or redirect a file");
    input.take(MAX_INPUT_BYTES).read_to_string(&mut text).context("reading the password")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

struct Account<'a> {
    cluster: Cluster,
    name: &'a str,
    identity: String,
}

impl Account<'_> {
    /// The User is made at once, so that no account at another provider can claim the name, and with it the role.
    async fn add(&self, hash: &str, admin: bool) -> Result<()> {
        let (users, key) = (self.users(), Key::global(self.name));
        let stored = self.user().await?;
        if let Some(user) = stored.as_ref().filter(|user| !user["identities"].is_blank() && !self.logs_in_as(user)) {
            bail!("a user of that name logs in as {}", user["identities"].texts().collect::<Vec<_>>().join(", "));
        }
        let was_own = stored.as_ref().is_some_and(|user| self.logs_in_as(user));
        let mut user = stored.clone().unwrap_or_else(|| json!({"metadata": {"name": self.name}}));
        user.default_to("identities", json!([self.identity]));
        let user = if stored.is_some() { users.replace(&key, "", &user).await } else { users.create("", &user).await };
        let reference = json!({"name": self.name, "uid": user?.metadata()?.uid});
        self.set_hash(Some(hash)).await?;
        let identity = json!({"providerName": OWN, "providerUserName": self.name, "user": reference});
        put(&self.identities(), &self.identity, identity).await?;
        self.end_logins().await?;
        if admin {
            self.make_admin(reference).await?;
        }
        let (name, role) = (self.name, if admin { ", and administers the cluster" } else { "" });
        say(format_args!("{name} {}{role}.", if was_own { "has a new password" } else { "can now log in" }));
        Ok(())
    }

    /// The User owns the binding, so that after `oc delete user` the role doesn't wait for whoever gets the name next.
    async fn make_admin(&self, mut owner: Value) -> Result<()> {
        owner.set("apiVersion", format!("{}/v1", user::GROUP));
        owner.set("kind", "User");
        let binding = json!({
            "metadata": {"ownerReferences": [owner]}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": self.name}],
        });
        put(&self.cluster.api::<ClusterRoleBinding>(), &self.binding(), binding).await
    }

    /// A User of the same name that logs in elsewhere stays.
    async fn remove(&self) -> Result<()> {
        let is_own = self.user().await?.is_some_and(|user| self.logs_in_as(&user));
        let had_password = self.set_hash(None).await?;
        ensure!(is_own || had_password, "`evenkeel user add` made no such user");
        delete(&self.cluster.api::<ClusterRoleBinding>(), &self.binding()).await?;
        delete(&self.identities(), &self.identity).await?;
        if is_own {
            delete(&self.users(), self.name).await?;
        }
        say(format_args!("{} {}.", self.name, if is_own { "is removed" } else { "has no password any more" }));
        Ok(())
    }

    async fn user(&self) -> Result<Option<Value>> {
        Ok(self.users().get(&Key::global(self.name)).await?.map(|reply| reply.decode()).transpose()?)
    }

    fn logs_in_as(&self, user: &Value) -> bool {
        user["identities"].texts().any(|it| it == self.identity)
    }

    /// Returns whether they had one.
    async fn set_hash(&self, hash: Option<&str>) -> Result<bool> {
        let (secrets, key) = (self.cluster.api::<Secret>(), Key::new(config::NAMESPACE, OWN_SECRET));
        for _ in 0..TRIES {
            let stored: Option<Secret> = secrets.get(&key).await?.map(|reply| reply.decode()).transpose()?;
            let bytes = stored.as_ref().and_then(|secret| secret.data.as_ref()?.get(FILE_KEY));
            let file = bytes.map(|bytes| String::from_utf8_lossy(&bytes.0)).unwrap_or_default();
            let had_one = password::entries(&file).any(|(name, _)| name == self.name);
            let metadata =
                json!({"name": OWN_SECRET, "resourceVersion": stored.as_ref().map(|it| &it.metadata.resource_version)});
            let secret =
                json!({"metadata": metadata, "stringData": {FILE_KEY: password::with_entry(&file, self.name, hash)}});
            let written = match &stored {
                _ if hash.is_none() && !had_one => return Ok(false),
                None => secrets.create(config::NAMESPACE, &secret).await,
                Some(_) => secrets.merge(&key, &secret).await,
            };
            match written {
                Err(error) if error.code() == Some(409) => {}
                outcome => return Ok(outcome.map(|_| had_one)?),
            }
        }
        bail!("the Secret {OWN_SECRET} keeps changing")
    }

    async fn end_logins(&self) -> Result<()> {
        let name = self.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        for (kind, plural) in
            [("OAuthAuthorizeToken", "oauthauthorizetokens"), ("OAuthAccessToken", "oauthaccesstokens")]
        {
            let (api, mut page) = (self.api(oauth::GROUP, kind, plural), Some(String::new()));
            while let Some(next) = page {
                let listed = api.list("", &format!("userName={name}"), &next).await?;
                for token in listed.items() {
                    api.delete(&serde_json::from_str::<Metadata>(token)?.metadata, json!({})).await?;
                }
                page = listed.next().map(String::from);
            }
        }
        Ok(())
    }

    fn binding(&self) -> String {
        format!("evenkeel:admin:{}", self.name)
    }

    fn users(&self) -> Api {
        self.api(user::GROUP, "User", "users")
    }

    fn identities(&self) -> Api {
        self.api(user::GROUP, "Identity", "identities")
    }

    fn api(&self, group: &str, kind: &str, plural: &str) -> Api {
        let api_version = format!("{group}/v1");
        self.cluster.api_for(Kind { api_version, kind: kind.into(), plural: plural.into(), namespaced: false })
    }
}

/// Creates the object, or gives the one that is there these fields.
async fn put(api: &Api, name: &str, mut object: Value) -> Result<()> {
    object["metadata"].set("name", name);
    match api.create("", &object).await {
        Err(error) if error.code() == Some(409) => api.merge(&Key::global(name), &object).await?,
        outcome => outcome?,
    };
    Ok(())
}

async fn delete(api: &Api, name: &str) -> Result<()> {
    if let Some(reply) = api.get(&Key::global(name)).await? {
        api.delete(&reply.metadata()?, json!({})).await?;
    }
    Ok(())
}
