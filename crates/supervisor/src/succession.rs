//! A supervisor that becomes another program, and stays the same process. So its children stay its own, and a terminal or
//! a service manager sees nothing happen. All that it holds passes in one message, on standard input.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::child::Child;
use crate::error::{Context, Error};
use crate::remote::Desk;
use crate::{Lock, Process, Timing, wire};

/// Holds the id of the process that is to look for a [`Heritage`]. Its children have the variable too, but not the id.
const HEIR: &str = "EVENKEEL_HEIR";

/// With it come the lock, the supervisor's own socket, the named sockets, and each child's link.
#[derive(Serialize, Deserialize)]
struct Will<T> {
    dir: PathBuf,
    state: T,
    sockets: Vec<String>,
    children: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    pid: u32,
    is_retired: bool,
}

/// What the program before this one has left.
pub struct Heritage<T> {
    pub state: T,
    pub lock: Lock,
    pub sockets: HashMap<String, OwnedFd>,
    /// For [`Supervisor::adopt`](crate::Supervisor::adopt).
    pub family: Family,
}

pub struct Family {
    desk: Desk,
    children: Vec<(Entry, OwnedFd)>,
}

/// Returns only if the program can't be run.
pub(crate) fn become_heir<'c>(
    mut heir: Command,
    state: &Value,
    lock: &Lock,
    desk: &Desk,
    all: impl Iterator<Item = &'c Child> + Clone,
) -> io::Error {
    let sockets: Vec<_> = all.clone().filter(|it| !it.is_retired()).flat_map(|it| it.spec().sockets.iter()).collect();
    let entry = |child: &'c Child| {
        child
            .running()
            .map(|(pid, link)| (Entry { name: child.name().into(), pid, is_retired: child.is_retired() }, link))
    };
    let (children, links): (Vec<_>, Vec<_>) = all.filter_map(entry).unzip();
    let will =
        Will { dir: lock.dir().into(), state, sockets: sockets.iter().map(|it| it.0.clone()).collect(), children };
    let held = [lock.as_fd(), desk.as_fd()].into_iter().chain(sockets.iter().map(|it| it.1.as_fd())).chain(links);
    let posted =
        wire::pair().and_then(|(ours, theirs)| wire::send(&ours, &will, &Vec::from_iter(held)).map(|()| theirs));
    let error =
        posted.map_or_else(|error| error, |theirs| heir.env(HEIR, process::id().to_string()).stdin(theirs).exec());
    // Unread, the message would keep the lock and the sockets open.
    let _ = wire::take_standard_input();
    error
}

impl<T: DeserializeOwned> Heritage<T> {
    /// `None` in a process that was started in any other way.
    pub fn claim() -> Result<Option<Self>, Error> {
        if std::env::var(HEIR).ok() != Some(process::id().to_string()) {
            return Ok(None);
        }
        let read = || {
            let lacking = || io::Error::from(io::ErrorKind::UnexpectedEof);
            let (will, descriptors) = wire::receive::<Will<T>>(&wire::take_standard_input()?)?.ok_or_else(lacking)?;
            let (Will { dir, state, sockets, children }, mut descriptors) = (will, descriptors.into_iter());
            let (lock, desk) = descriptors.next().zip(descriptors.next()).ok_or_else(lacking)?;
            let sockets = sockets.into_iter().zip(descriptors.by_ref()).collect();
            let family =
                Family { desk: Desk::inherited(&dir, desk), children: children.into_iter().zip(descriptors).collect() };
            Ok::<_, io::Error>(Self { state, lock: Lock::inherited(dir, lock), sockets, family })
        };
        read().map(Some).to("take over from the last supervisor")
    }
}

impl Family {
    /// The children that are to run, and those that are on their way out. A process that is new to this version is
    /// started, and one that it lacks is told to end.
    pub(crate) fn settle(self, processes: Vec<Process>, timing: Timing) -> (Desk, Vec<Child>, Vec<Child>) {
        let (mut children, mut retired) =
            (Vec::from_iter(processes.into_iter().map(|it| Child::new(it, timing))), Vec::new());
        for (Entry { name, pid, is_retired }, link) in self.children {
            let place = children.iter().position(|child| child.name() == name);
            let Some(model) = children.get_mut(place.unwrap_or(0)) else { continue };
            let mut child = Child::adopted(model.spec().clone(), timing, pid, link, is_retired);
            match (place, is_retired) {
                (Some(_), false) => {
                    child.reorder(model.spec().orders.clone(), false);
                    *model = child;
                }
                (None, false) => {
                    child.retire();
                    retired.push(child);
                }
                (_, true) => retired.push(child),
            }
        }
        (self.desk, children, retired)
    }
}
