use std::sync::Arc;

use rustls::{ClientConnection, Connection, HandshakeKind, ServerConnection};
use serde_json::json;

use super::*;

/// Shakes hands in memory, and returns whom the server sees.
fn handshake(server: rustls::ServerConfig, client: rustls::ClientConfig) -> Result<Option<Peer>, rustls::Error> {
    let mut from = Connection::from(ClientConnection::new(Arc::new(client), "10.0.0.1".try_into().unwrap())?);
    let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
    for _ in 0..4 {
        let mut wire = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut wire).unwrap();
        }
        let mut unread = wire.as_slice();
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets()?;
        }
        std::mem::swap(&mut from, &mut to);
    }
    assert!(!to.is_handshaking());
    assert_eq!(to.handshake_kind(), Some(HandshakeKind::Full));
    Ok(to.peer_certificates().and_then(|chain| Peer::of(&chain[0])))
}

#[test]
fn only_client_certificates_of_the_trusted_authority_pass() {
    let ours = Authority::load(Authority::generate("ours").unwrap().credential().clone()).unwrap();
    let serving = ours.issue(&Usage::Server(&["10.0.0.1".into()])).unwrap();
    let usage = Usage::Client { user: "u", group: "g" };
    let (member, stranger) = (ours.issue(&usage).unwrap(), Authority::generate("ours").unwrap().issue(&usage).unwrap());
    let connect = |clients, own| {
        handshake(server_config(&serving, &clients).unwrap(), client_config(ours.certificate(), own).unwrap())
    };
    let peer = connect(Clients::Certified(ours.certificate()), Some(&member)).unwrap().unwrap();
    assert_eq!((peer.user, peer.groups), ("u".into(), vec!["g".into()]));
    assert_eq!(connect(Clients::Any(ours.certificate()), None), Ok(None));
    assert!(connect(Clients::Certified(ours.certificate()), None).is_err());
    assert!(connect(Clients::Any(ours.certificate()), Some(&stranger)).is_err());
    assert!(connect(Clients::Any(ours.certificate()), Some(&serving)).is_err());
}

#[test]
fn a_client_that_keeps_sessions_shakes_hands_in_full_again() {
    let authority = Authority::generate("ours").unwrap();
    let serving = authority.issue(&Usage::Server(&["10.0.0.1".into()])).unwrap();
    let server = server_config(&serving, &Clients::Any(authority.certificate())).unwrap();
    let client = client_config(authority.certificate(), None).unwrap();
    // Clones share their sessions.
    for _ in 0..2 {
        assert_eq!(handshake(server.clone(), client.clone()), Ok(None));
    }
}

#[test]
fn only_untouched_tokens_of_this_key_verify() {
    let [ours, theirs] = [(); 2].map(|()| SigningKey::load(&SigningKey::generate().unwrap()).unwrap());
    let token = ours.sign(&json!({"sub": "a"})).unwrap();
    assert_eq!(ours.verify(&token), Ok(json!({"sub": "a"})));
    assert_eq!(theirs.verify(&token), Err(TokenError::Forged));
    let (other, parts) = (ours.sign(&json!({"sub": "b"})).unwrap(), token.split('.').collect::<Vec<_>>());
    let spliced = [parts[0], other.split('.').nth(1).unwrap(), parts[2]].join(".");
    assert_eq!(ours.verify(&spliced), Err(TokenError::Forged));
    assert_eq!(ours.verify(&format!("{}.{}.", parts[0], parts[1])), Err(TokenError::Forged));
    assert_eq!(ours.verify("nonsense"), Err(TokenError::Malformed));
}

#[test]
fn a_signed_request_serves_only_its_purpose() {
    let (authority, key) = (Authority::generate("ours").unwrap(), rcgen::KeyPair::generate().unwrap());
    let mut asked = rcgen::CertificateParams::new(["10.0.0.1".into()]).unwrap();
    asked.distinguished_name.push(rcgen::DnType::CommonName, "u");
    let pem = asked.serialize_request(&key).unwrap().pem().unwrap();
    let request = Request::parse(pem.as_bytes()).unwrap();
    let [serving, client] = [true, false].map(|serves| {
        let (purpose, hour) = (Purpose { serves, enciphers_keys: serves }, std::time::Duration::from_secs(3600));
        Credential { certificate: authority.sign(&request, purpose, hour).unwrap(), key: key.serialize_pem() }
    });
    let connect = |server, client| {
        let server = server_config(server, &Clients::Certified(authority.certificate())).unwrap();
        handshake(server, client_config(authority.certificate(), Some(client)).unwrap())
    };
    assert_eq!(connect(&serving, &client).unwrap().unwrap().user, "u");
    assert!(connect(&client, &client).is_err() && connect(&serving, &serving).is_err());
    assert_eq!(Request::parse(authority.certificate().as_bytes()).err(), Some(RequestError::Pem));
}

#[test]
fn a_join_token_pins_one_authority_and_no_other_beside_it() {
    let [ours, theirs] = [(); 2].map(|()| Authority::generate("same").unwrap().certificate().to_owned());
    let text = JoinToken::generate(&ours).unwrap().to_string();
    let token: JoinToken = format!("\u{feff}{text}\r\n").parse().unwrap();
    assert!(token.pins(&ours) && !text.contains(&token.hash()));
    assert!(!token.pins(&theirs) && !token.pins(&(ours + &theirs)) && !token.pins(""));
    for broken in ["", &text[1..], &text[..text.len() - 1], &format!("{text}.0"), &text.replace('.', "/")] {
        assert_eq!(broken.parse::<JoinToken>().err(), Some(MalformedToken), "{broken}");
    }
}

#[test]
fn a_nodes_certificates_name_its_object_and_no_address() {
    let (authority, (private, public)) = (Authority::generate("ours").unwrap(), NodeSet::generate().unwrap());
    let binding = Binding { name: "n".into(), uid: "1-2".into() };
    let node = private.with(authority.certify_node(&binding, &public).unwrap());
    let connect = |server, client| {
        let server = server_config(server, &Clients::Certified(authority.certificate())).unwrap();
        handshake(server, client_config(authority.certificate(), Some(client)).unwrap())
    };
    let serving = authority.issue(&Usage::Server(&["10.0.0.1".into()])).unwrap();
    for (client, user) in [(&node.client, "system:node:n"), (&node.edge, "system:evenkeel:edge:n")] {
        let peer = connect(&serving, client).unwrap().unwrap();
        assert_eq!((&*peer.user, peer.node.as_ref()), (user, Some(&binding)));
    }
    assert!(connect(&node.serving, &node.client).is_err() && connect(&serving, &node.serving).is_err());
}

#[test]
fn a_revival_proves_its_sender_only_with_the_old_key_and_the_right_authority() {
    let [signer, other] = ["signer", "other"].map(|name| Authority::generate(name).unwrap().issuing_for(0));
    let (node, (private, public)) = (Binding { name: "n".into(), uid: "u".into() }, NodeSet::generate().unwrap());
    let old = private.with(signer.certify_node(&node, &public).unwrap());
    let new = || NodeSet::generate().unwrap().1;
    let mut revival = Revival::new(&old.client, new()).unwrap();
    assert_eq!((revival.sender(&signer).unwrap().node, revival.sender(&other)), (Some(node), None));
    revival.keys = new();
    let stolen = Revival::new(&Credential { key: old.edge.key, ..old.client }, new()).unwrap();
    assert_eq!((revival.sender(&signer), stolen.sender(&signer)), (None, None));
}

#[test]
fn an_authority_near_its_end_is_signed_anew_and_stays_the_same() {
    let key = authority::new_key().unwrap();
    let certificate =
        authority::authority_parameters("old", time::Duration::days(30)).unwrap().self_signed(&key).unwrap().pem();
    let old = Authority::load(Credential { certificate, key: key.serialize_pem() }).unwrap();
    let new = Authority::load(old.renewed().unwrap().unwrap()).unwrap();
    assert!(new.renewed().unwrap().is_none() && new.fingerprint() == old.fingerprint());
    let issued = new.issue(&Usage::Client { user: "u", group: "g" }).unwrap();
    assert!(Revival::new(&issued, NodeSet::generate().unwrap().1).unwrap().sender(&old).is_some());
}

#[test]
fn only_its_own_token_opens_what_is_sealed() {
    let authority = Authority::generate("a").unwrap();
    let [own, other] = [(); 2].map(|()| JoinToken::generate(authority.certificate()).unwrap());
    let sealed = own.seal(b"keys").unwrap();
    assert_eq!((own.open(&sealed), other.open(&sealed), own.open(&sealed[..5])), (Some(b"keys".to_vec()), None, None));
}
