use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use super::fixtures::{Blobs, config, contents, gzip, layer, store};
use super::mock::{Mock, content};
use crate::manifest::architecture;
use crate::{Client, Digest, Error, Image, Policy, Progress, Reference, Store};

/// `user:right`.
const BASIC: &str = "Basic dXNlcjpyaWdodA==";

async fn pull(store: &Store, mock: &Mock, passwords: &[&str]) -> Result<Image, Error> {
    let mut client = Client::default();
    for password in passwords {
        let file = json!({"auths": {&mock.host: {"username": "user", "password": password}}});
        client.keyring.add_secret(password, |_| Some(file.to_string().into())).unwrap();
    }
    pull_with(store, client, mock.image()).await
}

/// Spawned, as the node does: the future must be Send.
pub(super) async fn pull_with(store: &Store, client: Client, name: Reference) -> Result<Image, Error> {
    let store = store.clone();
    tokio::spawn(async move { Ok(store.pull(&client, &[name], &Progress::default()).await?.image) }).await.unwrap()
}

fn client(policy: serde_json::Value) -> Client {
    Client { policy: Arc::new(serde_json::from_value::<Policy>(policy).unwrap()), ..Client::default() }
}

#[tokio::test]
async fn an_index_leads_to_this_machines_layers_in_any_compression() {
    let (mut blobs, layers) = (Blobs::default(), [layer("a"), layer("b"), layer("c")]);
    let packed = [gzip(&layers[0]), zstd::encode_all(&layers[1][..], 1).unwrap(), layers[2].clone()];
    let mut entries = Vec::new();
    for (architecture, variant, count) in [("other", "", 0), (architecture(), "v4", 1), (architecture(), "", 3)] {
        let mut entry = blobs.manifest(config(&layers[..count]), &packed[..count]);
        entry["platform"] = json!({"os": "linux", "architecture": architecture, "variant": variant});
        entries.push(entry);
    }
    let index = blobs.add("index", json!({"schemaVersion": 2, "manifests": entries}).to_string().into());
    blobs.tag("1", &index);
    let (mock, (_folder, store)) = (Mock::serving(blobs).await, store());
    assert_eq!(store.find(&mock.image()).unwrap(), None);

    let image = pull(&store, &mock, &[]).await.unwrap();
    assert_eq!(contents(&image), ["a", "b", "c"]);
    assert_eq!((json!(image.digest), &image.config.cmd[..]), (index["digest"].clone(), &["serve".to_owned()][..]));
    assert_eq!(store.find(&mock.image().pinned(&image.digest)).unwrap().unwrap().id, image.id);
    assert_eq!(store.find(&mock.image()).unwrap(), Some(image));
}

#[tokio::test]
async fn concurrent_pulls_fetch_a_layer_once_and_stack_it_once() {
    let (mock, (_folder, store)) = (Mock::serving(Blobs::image(&["a", "b", "a"])).await, store());
    for image in futures::future::join_all((0..4).map(|_| pull(&store, &mock, &[]))).await {
        assert_eq!(contents(&image.unwrap()), ["b", "a"]);
    }
    let wanted = Digest::of(&layer("a")).to_string();
    assert_eq!(mock.seen.lock().iter().filter(|request| request.path.ends_with(&wanted)).count(), 1);
}

#[tokio::test]
async fn a_faulty_image_is_explained_and_leaves_nothing() {
    let served_as = |original: &[u8], served: Vec<u8>| {
        let mut blobs = Blobs::image(&["a"]);
        blobs.0.insert(Digest::of(original).to_string(), served);
        blobs
    };
    let built = |config: Vec<u8>, packed: &[Vec<u8>]| {
        let mut blobs = Blobs::default();
        let manifest = blobs.manifest(config, packed);
        blobs.tag("1", &manifest);
        blobs
    };
    let tagged = |json: &[u8]| Blobs([("1".into(), json.to_vec())].into());
    let (a, good) = (layer("a"), config(&[layer("a")]));
    let foreign = json!({"os": "windows", "architecture": "amd64", "rootfs": {}}).to_string().into();
    let cases = [
        (Blobs::default(), "this registry has no such image"),
        (served_as(&a, layer("b")), "content is damaged"),
        (served_as(&a, a[..100].to_vec()), "content is damaged"),
        (served_as(&a, [a.clone(), a.clone()].concat()), "longer than its manifest says"),
        (served_as(&good, config(&[])), "content is damaged"),
        (built(good.clone(), &[layer("b")]), "content is damaged"),
        (built(good.clone(), &[]), "the manifest lists 0 layers"),
        (built(foreign, &[]), "only for: windows/amd64"),
        (tagged(b"<html>"), "manifest is malformed"),
        (tagged(br#"{"schemaVersion": 1}"#), "not a container image"),
        (tagged(&vec![b' '; 9 << 20]), "over the limit"),
    ];
    for (blobs, expected) in cases {
        let (mock, (folder, store)) = (Mock::serving(blobs).await, store());
        let error = pull(&store, &mock, &[]).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
        for part in ["layers", "names", "staging"] {
            assert_eq!(fs::read_dir(folder.path().join("store").join(part)).unwrap().count(), 0, "{part}: {error}");
        }
    }
}

#[tokio::test]
async fn a_pinned_name_accepts_no_other_manifest() {
    let (mut blobs, pin) = (Blobs::image(&["a"]), Digest::of(b"another"));
    blobs.0.insert(pin.to_string(), blobs.0["1"].clone());
    let (mock, (_folder, store)) = (Mock::serving(blobs).await, store());
    let outcome = pull_with(&store, Client::default(), mock.image().pinned(&pin)).await;
    assert!(matches!(outcome.as_ref().map_err(Error::last), Err(Error::DigestMismatch { .. })), "{outcome:?}");
}

#[tokio::test]
async fn basic_and_token_authentication_try_each_credential() {
    for (scheme, accepted) in [("Basic", BASIC), ("Bearer", "Bearer granted")] {
        let blobs = Blobs::image(&["a"]);
        let mock = Mock::start(None, move |request| match (request.path.as_str(), request.authorization.as_deref()) {
            ("/token?service=s&scope=repository%3Ateam%2Fapp%3Apull", Some(BASIC)) => {
                (200, String::new(), br#"{"access_token": "granted"}"#.into())
            }
            (_, Some(given)) if given == accepted => content(&blobs, request),
            _ => {
                let realm = format!("http://{}/token", request.host);
                (401, format!("www-authenticate: {scheme} realm=\"{realm}\",service=\"s\"\r\n"), Vec::new())
            }
        });
        let (mock, (_folder, store)) = (mock.await, store());
        assert!(matches!(pull(&store, &mock, &[]).await.unwrap_err().last(), Error::CredentialsRequired));
        let refusal = pull(&store, &mock, &["old", "older"]).await.unwrap_err().to_string();
        assert!(refusal.contains(r#"credentials of the Secret "old" and of the Secret "older""#), "{refusal}");
        assert_eq!(refusal.contains("or has no such repository"), scheme == "Basic", "{refusal}");
        assert_eq!(contents(&pull(&store, &mock, &["wrong", "right"]).await.unwrap()), ["a"]);
    }
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_even_when_its_target_asks() {
    for asks in [false, true] {
        let blobs = Blobs::image(&["a"]);
        let storage = Mock::start(None, move |request| match asks {
            true => (401, format!("www-authenticate: Bearer realm=\"http://{}/\"\r\n", request.host), Vec::new()),
            false => content(&blobs, request),
        });
        let storage = storage.await;
        let elsewhere = storage.host.clone();
        let mock = Mock::start(None, move |request| match request.authorization {
            Some(_) => (307, format!("location: http://{elsewhere}{}\r\n", request.path), Vec::new()),
            None => (401, "www-authenticate: Basic\r\n".into(), Vec::new()),
        });
        let (mock, (_folder, store)) = (mock.await, store());
        assert_eq!(pull(&store, &mock, &["right"]).await.is_err(), asks);
        let seen = storage.seen.lock();
        assert!(!seen.is_empty() && seen.iter().all(|request| request.authorization.is_none()), "{seen:?}");
    }
}

#[tokio::test]
async fn tls_needs_an_authority_that_vouches_for_the_registry() {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = certified.signing_key.serialize_der().try_into().unwrap();
    let server = ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let server = server.unwrap().with_no_client_auth().with_single_cert(vec![certified.cert.der().clone()], key);
    let blobs = Blobs::image(&["a"]);
    let mock = Mock::start(Some(Arc::new(server.unwrap()).into()), move |request| content(&blobs, request)).await;
    let (folder, store) = store();
    let outcome = pull(&store, &mock, &[]).await;
    assert!(matches!(outcome.as_ref().map_err(Error::last), Err(Error::Untrusted { .. })), "{outcome:?}");

    let authorities = folder.path().join("certs").join(&mock.host);
    fs::create_dir_all(&authorities).unwrap();
    fs::write(authorities.join("ca.crt"), certified.cert.pem()).unwrap();
    let by_folder = Client { certificate_folders: vec![folder.path().join("certs")], ..Client::default() };
    let by_policy = client(json!({"authorities": {&mock.host: certified.cert.pem()}}));
    for client in [by_folder, by_policy, client(json!({"insecure": [&mock.host]}))] {
        assert_eq!(contents(&pull_with(&store, client, mock.image()).await.unwrap()), ["a"]);
    }
}

#[tokio::test]
async fn a_silent_registry_times_out() {
    let (listener, (_folder, store)) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), store());
    let client = Client { idle_timeout: Duration::from_millis(20), ..Client::default() };
    let image = format!("{}/app", listener.local_addr().unwrap()).parse().unwrap();
    let error = pull_with(&store, client, image).await.unwrap_err();
    assert!(matches!(error.last(), Error::TimedOut { .. }), "{error}");
}

#[tokio::test]
async fn each_mirror_has_its_line_and_a_pull_keeps_the_name_that_was_asked_for() {
    let refusing = |status| Mock::start(None, move |_| (status, String::new(), Vec::new()));
    let (origin, limited, absent) = (refusing(401).await, refusing(429).await, refusing(404).await);
    let (good, (_folder, store)) = (Mock::serving(Blobs::image(&["a"])).await, store());
    let through = |mirrors: &[&String]| client(json!({"mirrors": [{"source": origin.host, "mirrors": mirrors}]}));

    let error = pull_with(&store, through(&[&limited.host, &absent.host]), origin.image()).await.unwrap_err();
    let expected = [
        format!("mirror {}: its rate limit is reached", limited.image()),
        format!("mirror {}: not found", absent.image()),
        format!("{}: it requires credentials", origin.image()),
    ];
    let text = error.to_string();
    assert!(text.lines().count() == 3 && text.lines().zip(expected).all(|(a, b)| a.starts_with(&b)), "{text}");

    pull_with(&store, through(&[&absent.host, &good.host]), origin.image()).await.unwrap();
    assert_eq!(contents(&store.find(&origin.image()).unwrap().unwrap()), ["a"]);
}

#[tokio::test]
async fn a_short_pause_is_waited_out_and_a_long_one_remembered() {
    for (seconds, succeeds) in [(0, true), (600, false)] {
        let (blobs, has_refused) = (Blobs::image(&["a"]), AtomicBool::new(false));
        let mock = Mock::start(None, move |request| match request.path == "/v2/" || has_refused.swap(true, Relaxed) {
            true => content(&blobs, request),
            false => (429, format!("retry-after: {seconds}\r\n"), Vec::new()),
        });
        let (mock, (_folder, store), client) = (mock.await, store(), Client::default());
        for _ in 0..2 {
            assert_eq!(pull_with(&store, client.clone(), mock.image()).await.is_ok(), succeeds, "{seconds}");
        }
    }
}

#[tokio::test]
async fn naming_anothers_layer_does_not_yield_it() {
    let (owner, (_folder, store)) = (Mock::serving(Blobs::image(&["secret"])).await, store());
    pull(&store, &owner, &[]).await.unwrap();
    let mut claim = Blobs::image(&["secret"]);
    claim.0.remove(&Digest::of(&layer("secret")).to_string());
    let error = pull(&store, &Mock::serving(claim).await, &[]).await.unwrap_err();
    assert!(matches!(error.last(), Error::NotFound { what: "blob", .. }), "{error}");
}

#[tokio::test]
async fn a_registry_that_keeps_projects_apart_must_confirm_a_layer_for_each_repository() {
    let (blobs, secret) = (Blobs::image(&["secret"]), Digest::of(&layer("secret")).to_string());
    let mock = Mock::start(None, move |request| match request.path == format!("/v2/rival/app/blobs/{secret}") {
        true => (404, String::new(), Vec::new()),
        false => {
            let (status, _, body) = content(&blobs, request);
            (status, format!("{}: project\r\n", crate::PRIVATE), body)
        }
    });
    let (mock, (_folder, store)) = (mock.await, store());
    for (project, succeeds) in [("team", true), ("rival", false), ("friend", true)] {
        let name = format!("{}/{project}/app:1", mock.host).parse().unwrap();
        assert_eq!(pull_with(&store, Client::default(), name).await.is_ok(), succeeds, "{project}");
    }
}
