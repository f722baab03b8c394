use std::time::{Duration, Instant};

use super::fixtures::{Blobs, contents, layer, store};
use super::mock::Mock;
use crate::{Client, Digest, Image, ImageConfig, InUse, LocalFile, Store};

async fn pull(store: &Store, layers: &[&str]) -> Image {
    let mock = Mock::serving(Blobs::image(layers)).await;
    super::pulling::pull_with(store, Client::default(), mock.image()).await.unwrap()
}

/// Nothing is in use, long after anything was handed out.
fn later() -> InUse {
    InUse { as_of: Instant::now() + Duration::from_secs(3600), names: vec![], layers: vec![] }
}

#[tokio::test]
async fn only_pulled_images_that_nothing_needs_are_removed() {
    let (folder, store) = store();
    let (mut images, began) = (Vec::new(), Instant::now());
    for own in ["new", "old", "named", "running", "pinned"] {
        images.push(pull(&store, &["base", own]).await);
    }
    let file = LocalFile { source: folder.path().join("file"), destination: "file".into() };
    std::fs::write(&file.source, "own").unwrap();
    images.push(store.assemble(&"own:1".parse().unwrap(), &[file], ImageConfig::default()).unwrap());
    store.find(&images[0].reference).unwrap();
    let present = || images.iter().map(|image| image.layers.last().unwrap().exists()).collect::<Vec<_>>();
    let remove_all = |in_use: &InUse| store.remove_unused(in_use, || false).unwrap();

    let importing = store.hold_all().unwrap();
    assert!(remove_all(&later()).is_empty());
    drop(importing);
    let _pin = store.pin(&["base", "pinned"].map(|text| Digest::of(&layer(text))));
    assert!(remove_all(&InUse { as_of: began, ..later() }).is_empty());

    let in_use = InUse { names: vec![images[2].reference.clone()], layers: images[3].layers.clone(), ..later() };
    store.remove_unused(&in_use, || present().contains(&false)).unwrap();
    assert_eq!(present(), [true, false, true, true, true, true]);
    assert_eq!(remove_all(&in_use), [images[0].reference.to_string()]);
    assert_eq!(present(), [false, false, true, true, true, true]);
    assert_eq!(store.find(&images[0].reference.pinned(&images[0].digest)).unwrap(), None);
    assert_eq!(contents(&store.find(&images[2].reference).unwrap().unwrap()), ["base", "named"]);
    assert_eq!(remove_all(&later()).len(), 2);
    assert_eq!(present(), [false, false, false, false, true, true]);
}

#[test]
fn an_assembled_image_may_go_once_it_has_a_successor() {
    let ((folder, store), name) = (store(), "own:1".parse().unwrap());
    let files = [LocalFile { source: folder.path().join("file"), destination: "file".into() }];
    let [old, running, new] = ["old", "running", "the new one"].map(|content| {
        std::fs::write(&files[0].source, content).unwrap();
        store.assemble(&name, &files, ImageConfig::default()).unwrap()
    });
    store.remove_unused(&InUse { layers: running.layers.clone(), ..later() }, || false).unwrap();
    assert_eq!([&old, &running, &new].map(|image| image.layers[0].exists()), [false, true, true]);
    assert_eq!(store.find(&name.pinned(&running.digest)).unwrap().unwrap().layers, running.layers);
    assert_eq!(store.find(&name).unwrap(), Some(new));
}
