//! The API server: authenticate, authorize, admit, then one generic path to the store.
//!
//! | Module | Its part in a request |
//! |---|---|
//! | `http` | Connections, URLs, bodies and responses |
//! | `access` | Who is asking, and whether they may |
//! | `login` | The OAuth server, which gives users their tokens |
//! | `route` | Which code answers |
//! | `read`, `write` | The verbs, once for every kind |
//! | `admission` | The rules that depend on other objects |
//! | `special` | What isn't plain storage: reviews, tokens, `scale`, and the streams of a node |
//! | `images` | Tags and imports, which are ways to read and change an image stream |
//! | `operations` | Fair shares, the audit log, metrics and health |
//! | `definitions`, `aggregation` | The kinds that users add: served here, or by another server |
//! | `membership` | Nodes that join, and the end of their certificates |
//! | `servers` | The other servers: who is there, who leads, and what each knows |
//! | `snapshot`, `keys` | A copy of the store, and a new key for it |
//! | `acknowledgements` | How far each node's routing has come |
//! | `discovery` | What clients ask before anything else |

mod access;
mod acknowledgements;
mod admission;
mod aggregation;
mod bootstrap;
mod call;
mod catalog;
mod convert;
mod definitions;
mod discovery;
mod examination;
mod failure;
mod http;
mod images;
pub mod keys;
mod login;
pub mod membership;
mod nodes;
mod operations;
mod operators;
mod outbound;
mod own;
mod read;
pub mod releases;
mod route;
mod server;
pub mod servers;
pub mod snapshot;
mod special;
mod stored;
mod write;

pub use http::{Guest, Guests, LocalService};
pub use outbound::{Errand, ErrandError};
pub use server::{ApiServer, Config, FrontProxy, Registry, SECRET_COLLECTIONS, StartError};

/// The version of Kubernetes whose API is served.
pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// The user that the controllers are. What a pod may do never follows from this user's rights.
pub const CONTROLLERS_USER: &str = "system:kube-controller-manager";

#[cfg(test)]
mod tests;
