//! From a query's bytes to an answer's.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_door::{Goes, Room};
use evenkeel_netfilter::pod::GATEWAY;
use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::forward::Servers;
use super::transport::{MAX_DATAGRAM, Transport};
use super::zone::{TTL, Zone};
use super::{Config, saved};
use crate::directory::Updates;
use crate::{Error, Ranges};

/// Each holds a socket. Beyond this, the query of the client that has the most fails at once, so slow name servers
/// never delay the cluster's own names.
pub(super) const MAX_FORWARDS: usize = 256;
const MAX_ALIASES: usize = 8;
/// How long a query waits, just after a start, for the list of Services.
const LOADING: Duration = Duration::from_secs(2);

pub(super) struct Resolver {
    ranges: Ranges,
    zone: RwLock<Zone>,
    loaded: watch::Sender<bool>,
    servers: Arc<Servers>,
    forwards: Room,
}

impl Resolver {
    pub(super) fn new(config: &Config, servers: Servers) -> Result<Self, Error> {
        let zone = RwLock::new(Zone::new(&config.domain, config.ranges)?);
        Ok(Self {
            ranges: config.ranges,
            zone,
            loaded: watch::Sender::new(false),
            servers: servers.into(),
            forwards: Room::new(MAX_FORWARDS, Goes::Newest),
        })
    }

    /// Says whether any record has changed.
    pub(super) fn update(&self, updates: &Updates) -> bool {
        let changed = self.zone.write().update(updates);
        self.loaded.send_replace(true);
        changed
    }

    /// Blocks.
    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        let encoded = saved::encode(self.zone.read().learnt());
        saved::write(file, &encoded)
    }

    /// Answers as the process that last saved to `file` did, until the first update. Blocks.
    pub(super) fn recall(&self, file: &Path) -> io::Result<()> {
        let records = saved::read(file)?;
        self.zone.write().recall(records);
        self.loaded.send_replace(true);
        Ok(())
    }

    /// Only pods and this machine are served: an open resolver can be used to flood others.
    pub(super) fn serves(&self, client: IpAddr) -> bool {
        match client.to_canonical() {
            IpAddr::V4(client) => {
                self.ranges.contain(client) || client.is_loopback() || [self.ranges.dns, GATEWAY].contains(&client)
            }
            IpAddr::V6(client) => client.is_loopback(),
        }
    }

    /// `None` for bytes that are not a query.
    pub(super) async fn answer(&self, bytes: &[u8], client: IpAddr, transport: Transport) -> Option<Vec<u8>> {
        let header =
            Header::read(&mut BinDecoder::new(bytes)).ok().filter(|it| it.message_type == MessageType::Query)?;
        let Ok(query) = Message::from_vec(bytes) else {
            return Message::error_msg(header.id, header.op_code, ResponseCode::FormErr).to_vec().ok();
        };
        let mut response = response_to(&query);
        response.metadata.response_code = match question(&query) {
            Err(code) => code,
            Ok(question) if self.zone.read().covers(&question.name) => {
                self.resolve(question, client, transport, &mut response).await
            }
            Ok(_) => match self.forward(&query, client, transport).await {
                Some(answer) => return Some(answer),
                None => ResponseCode::ServFail,
            },
        };
        let limit = if transport == Transport::Tcp { u16::MAX } else { query.max_payload().min(MAX_DATAGRAM) };
        encode(response, limit.into())
    }

    async fn forward(&self, query: &Message, client: IpAddr, transport: Transport) -> Option<Vec<u8>> {
        let place = self.forwards.enter(&client.to_string(), 1)?;
        // A task of its own, which ends if another client needs its place.
        let (servers, query, held) = (self.servers.clone(), query.clone(), place.clone());
        let asking = tokio::spawn(async move { (servers.ask(&query, transport).await, held).0 });
        place.served_by(asking.abort_handle());
        asking.await.ok()?
    }

    /// Answers for one of our names, following aliases even out of the cluster, since clients' resolvers won't.
    async fn resolve(
        &self,
        question: &Query,
        client: IpAddr,
        transport: Transport,
        response: &mut Message,
    ) -> ResponseCode {
        if tokio::time::timeout(LOADING, self.loaded.subscribe().wait_for(|loaded| *loaded)).await.is_err() {
            return ResponseCode::ServFail;
        }
        response.metadata.authoritative = true;
        let mut name = question.name.clone();
        for _ in 0..MAX_ALIASES {
            if !self.zone.read().covers(&name) {
                return self
                    .resolve_outside(Query::query(name, question.query_type), client, transport, response)
                    .await;
            }
            match look_up(&self.zone.read(), &name, question.query_type, response) {
                Step::Done(code) => return code,
                Step::Alias(target) => name = target,
            }
        }
        response.answers.clear();
        ResponseCode::ServFail
    }

    async fn resolve_outside(
        &self,
        question: Query,
        client: IpAddr,
        transport: Transport,
        response: &mut Message,
    ) -> ResponseCode {
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(question).edns.clone_from(&response.edns);
        let Some(outside) =
            self.forward(&query, client, transport).await.and_then(|bytes| Message::from_vec(&bytes).ok())
        else {
            return ResponseCode::ServFail;
        };
        response.metadata.truncation = outside.truncation;
        response.answers.extend(outside.answers);
        response.authorities = outside.authorities;
        outside.metadata.response_code
    }
}

fn question(query: &Message) -> Result<&Query, ResponseCode> {
    match &query.queries[..] {
        _ if query.op_code != OpCode::Query => Err(ResponseCode::NotImp),
        _ if query.version() > 0 => Err(ResponseCode::BADVERS),
        [it] if it.query_class != DNSClass::IN || matches!(it.query_type, RecordType::AXFR | RecordType::IXFR) => {
            Err(ResponseCode::Refused)
        }
        [question] => Ok(question),
        _ => Err(ResponseCode::FormErr),
    }
}

fn response_to(query: &Message) -> Message {
    let mut response = Message::response(query.id, query.op_code);
    response.metadata = Metadata::response_from_request(query);
    response.metadata.recursion_available = true;
    response.queries.extend(query.queries.first().cloned());
    if query.edns.is_some() {
        response.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM);
    }
    response
}

enum Step {
    Done(ResponseCode),
    Alias(Name),
}

fn look_up(zone: &Zone, name: &Name, kind: RecordType, response: &mut Message) -> Step {
    let record = |name: &Name, data| Record::from_rdata(name.clone(), TTL, data);
    let Some(mut found) = zone.find(name) else {
        response.add_authority(zone.authority(name));
        return Step::Done(ResponseCode::NXDomain);
    };
    if let ([RData::CNAME(target)], false) = (&found[..], matches!(kind, RecordType::CNAME | RecordType::ANY)) {
        response.add_answer(record(name, RData::CNAME(target.clone())));
        return Step::Alias(target.0.clone());
    }
    found.retain(|data| kind == RecordType::ANY || data.record_type() == kind);
    match usize::from(response.id).checked_rem(found.len()) {
        // Most clients take the first address, so the order varies with the query's id.
        Some(first) => found.rotate_left(first),
        None => response.authorities.push(zone.authority(name)),
    }
    for data in found {
        if let RData::SRV(service) = &data {
            let addresses = zone.find(&service.target).unwrap_or_default();
            response.add_additionals(addresses.into_iter().map(|address| record(&service.target, address)));
        }
        response.add_answer(record(name, data));
    }
    Step::Done(ResponseCode::NoError)
}

/// Sheds the optional records first. A cut answer keeps some of its own, for clients that never retry over TCP.
fn encode(mut response: Message, limit: usize) -> Option<Vec<u8>> {
    loop {
        let bytes = response.to_vec().ok()?;
        if bytes.len() <= limit {
            return Some(bytes);
        }
        if !response.additionals.is_empty() {
            response.additionals.clear();
            continue;
        }
        if response.answers.is_empty() && response.authorities.is_empty() {
            return None;
        }
        response.metadata.truncation = true;
        response.authorities.clear();
        response.answers.truncate(response.answers.len() * limit / bytes.len());
    }
}
