//! A network namespace that is connected exactly as a pod's is, and runs nothing.
//!
//! The host's own connections take other hooks and routes than a pod's, so they would miss what is broken only for pods.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use evenkeel_netfilter::{Links, Route, pod, tunnel};
use parking_lot::Mutex;

use super::Network;
use crate::Error;

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

/// The checker makes the namespace, and examinations borrow it while that runs. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Vantage(Arc<Mutex<Weak<File>>>);

/// Keeps the namespace in being.
#[derive(Clone)]
pub(crate) struct Held {
    namespace: Arc<File>,
    address: Ipv4Addr,
    node_address: Ipv4Addr,
}

impl Vantage {
    /// Where other nodes' checks arrive.
    pub(crate) const PORT: u16 = 8080;

    pub(crate) fn network(&self) -> Option<Network> {
        self.0.lock().upgrade().map(|namespace| Network(Some(namespace)))
    }

    /// Blocks.
    pub(crate) fn open(&self, address: Ipv4Addr, node_address: Ipv4Addr) -> Result<(Held, TcpListener), Error> {
        let open = || Ok((File::open(OWN_NAMESPACE)?, TcpListener::bind((Ipv4Addr::UNSPECIFIED, Self::PORT))?));
        let (namespace, listener) =
            pod::in_new_namespace(open)?.map_err(Error::file("use", Path::new(OWN_NAMESPACE)))?;
        pod::attach(namespace.as_fd(), address, tunnel::mtu(&mut Links::open()?, node_address)?)?;
        let namespace = Arc::new(namespace);
        *self.0.lock() = Arc::downgrade(&namespace);
        Ok((Held { namespace, address, node_address }, listener))
    }
}

impl Held {
    pub(crate) fn network(&self) -> Network {
        Network(Some(self.namespace.clone()))
    }

    /// Connects it again if another program has taken its link or its route. Blocks.
    pub(crate) fn repair(&self) -> Result<(), Error> {
        let mut links = Links::open()?;
        if !matches!(links.routes()?.get(&self.address.into()), Some(Route::Link(_))) {
            pod::repair(self.namespace.as_fd(), self.address, tunnel::mtu(&mut links, self.node_address)?)?;
        }
        Ok(())
    }
}
