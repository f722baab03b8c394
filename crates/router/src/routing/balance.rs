//! Choosing among a Route's endpoints.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use evenkeel_kinds::openshift::route::settings::Balance;
use parking_lot::RwLock;

use crate::endpoint::{Endpoint, Lease};

#[derive(Default)]
pub(crate) struct Backends {
    members: RwLock<Members>,
    turn: AtomicUsize,
}

#[derive(Default)]
struct Members {
    groups: Vec<Group>,
    /// Each group's index as often as its weight says, evenly spread.
    rota: Vec<usize>,
}

/// The endpoints of one Service, which share its weight.
struct Group {
    weight: usize,
    endpoints: Vec<Arc<Endpoint>>,
    turn: AtomicUsize,
}

pub(crate) struct Wish<'a> {
    pub(crate) balance: Balance,
    pub(crate) client: IpAddr,
    /// From the client's cookie. It holds even for a Service whose weight has become 0.
    pub(crate) token: Option<&'a [u8]>,
    /// Those that have just failed.
    pub(crate) avoided: &'a [SocketAddrV4],
}

impl Backends {
    pub(super) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.members.read().groups.iter().flat_map(|group| group.endpoints.clone()).collect()
    }

    /// Takes each Service's weight and endpoints. Once it returns, every lease of an earlier endpoint has been counted.
    pub(super) fn replace(&self, services: Vec<(u16, Vec<Arc<Endpoint>>)>) {
        let filled = services.into_iter().filter(|(_, endpoints)| !endpoints.is_empty());
        let group = |(weight, endpoints): (u16, _)| Group { weight: weight.into(), endpoints, turn: 0.into() };
        let groups = Vec::from_iter(filled.map(group));
        let members = Members { rota: rota(&groups), groups };
        *self.members.write() = members;
    }

    pub(crate) fn lease(&self, wish: &Wish) -> Option<Lease> {
        let members = self.members.read();
        let is_open = |endpoint: &&Arc<Endpoint>| !wish.avoided.contains(&endpoint.way.address);
        let mut all = members.groups.iter().flat_map(|group| &group.endpoints);
        let own = wish.token.and_then(|token| all.find(|it| it.token.as_bytes() == token)).filter(is_open);
        let chosen = own.or_else(|| self.choose(&members, wish).filter(is_open)).or_else(|| {
            let open = Vec::from_iter(members.weighted().map(|(_, endpoint)| endpoint).filter(is_open));
            fastrand::choice(open)
        });
        chosen.map(Endpoint::lease)
    }

    fn choose<'m>(&self, members: &'m Members, wish: &Wish) -> Option<&'m Arc<Endpoint>> {
        match wish.balance {
            Balance::RoundRobin => {
                let group = members.group(self.turn.fetch_add(1, Relaxed))?;
                group.endpoints.get(group.turn.fetch_add(1, Relaxed) % group.endpoints.len())
            }
            // The less busy of two, which steers around a slow pod at no cost to speak of.
            Balance::Random => match &members.group(fastrand::usize(..))?.endpoints[..] {
                [only] => Some(only),
                all => [fastrand::choice(all)?, fastrand::choice(all)?].into_iter().min_by_key(|it| it.load()),
            },
            Balance::LeastConnections => {
                let strain = |(group, it): &(&Group, &Arc<Endpoint>)| {
                    (it.load() * group.endpoints.len() * 256 / group.weight, fastrand::u32(..))
                };
                members.weighted().min_by_key(strain).map(|(_, endpoint)| endpoint)
            }
            // By the highest score, so that a pod which comes or goes moves only its own share of the clients.
            Balance::Source => {
                let group = members.group(hash(wish.client))?;
                group.endpoints.iter().max_by_key(|it| hash((wish.client, it.way.address)))
            }
        }
    }
}

impl Members {
    fn group(&self, number: usize) -> Option<&Group> {
        self.groups.get(*self.rota.get(number.checked_rem(self.rota.len())?)?)
    }

    fn weighted(&self) -> impl Iterator<Item = (&Group, &Arc<Endpoint>)> {
        let groups = self.groups.iter().filter(|group| group.weight > 0);
        groups.flat_map(|group| group.endpoints.iter().map(move |endpoint| (group, endpoint)))
    }
}

/// A group of weight `w` has its turns at the middles of `w` equal parts of the round.
fn rota(groups: &[Group]) -> Vec<usize> {
    const ROUND: usize = 1 << 20;
    let mut turns = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let weight = if groups.len() == 1 { group.weight.min(1) } else { group.weight };
        turns.extend((0..weight).map(|turn| ((2 * turn + 1) * ROUND / weight, index)));
    }
    turns.sort_unstable();
    turns.into_iter().map(|(_, index)| index).collect()
}

/// Without a key, so that all routers agree.
fn hash(value: impl Hash) -> usize {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    usize::try_from(hasher.finish() >> 32).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint::Way;

    /// Endpoints are known by their ports.
    fn backends(services: &[(u16, &[u16])]) -> Backends {
        let endpoint = |port: &u16| {
            let way = Way { address: SocketAddrV4::new([10, 0, 0, 1].into(), *port), is_http2: false, tls: None };
            Arc::new(Endpoint::new(way, "", Arc::default()))
        };
        let backends = Backends::default();
        backends
            .replace(services.iter().map(|(weight, ports)| (*weight, ports.iter().map(endpoint).collect())).collect());
        backends
    }

    fn wish(balance: Balance, client: u8) -> Wish<'static> {
        Wish { balance, client: [192, 0, 2, client].into(), token: None, avoided: &[] }
    }

    fn port(lease: &Lease) -> u16 {
        lease.endpoint.way.address.port()
    }

    #[test]
    fn a_services_weight_is_shared_by_its_endpoints() {
        fastrand::seed(1);
        let all = backends(&[(150, &[1, 2, 3]), (50, &[4]), (0, &[5]), (256, &[])]);
        for (balance, slack) in [(Balance::RoundRobin, 0), (Balance::LeastConnections, 1), (Balance::Random, 30)] {
            let leases = Vec::from_iter((0..400).map(|_| all.lease(&wish(balance, 1)).unwrap()));
            let counts = [1, 2, 3, 4].map(|it| leases.iter().filter(|lease| port(lease) == it).count());
            let is_even = counts.iter().all(|count| count.abs_diff(100) <= slack);
            assert!(is_even && counts.iter().sum::<usize>() == 400, "{balance:?} {counts:?}");
        }
    }

    #[test]
    fn a_cookie_holds_at_no_weight_but_not_after_a_failure() {
        let all = backends(&[(100, &[1]), (0, &[2])]);
        let [first, second] = [0, 1].map(|place| all.endpoints()[place].clone());
        let sticky = Wish { token: Some(second.token.as_bytes()), ..wish(Balance::Random, 1) };
        let avoiding = |avoided: &[SocketAddrV4]| all.lease(&Wish { avoided, ..sticky }).as_ref().map(port);
        let both = [second.way.address, first.way.address];
        assert_eq!([avoiding(&[]), avoiding(&both[..1]), avoiding(&both)], [Some(2), Some(1), None]);
    }

    #[test]
    fn by_source_only_a_lost_endpoints_clients_move() {
        let [before, after] = [&[1, 2, 3][..], &[1, 3]].map(|ports| {
            let all = backends(&[(1, ports)]);
            Vec::from_iter((0..60).map(|client| port(&all.lease(&wish(Balance::Source, client)).unwrap())))
        });
        assert!([1, 2, 3].iter().all(|port| before.contains(port)));
        assert!(before.iter().zip(after).all(|(before, after)| *before == 2 || *before == after));
    }
}
