use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tar::EntryType::{Regular, Symlink};

use super::fixtures::{Blobs, config, contents, gzip, layer, store, tar};
use crate::{Digest, Error, ImageConfig, LocalFile};

fn docker_save(folder: &Path, pack: fn(&[u8]) -> Vec<u8>) -> PathBuf {
    let layers = [layer("a"), layer("b"), layer("a")];
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let members = ["1/layer.tar", "2/layer.tar", "3/layer.tar"];
    let manifest = json!([{"Config": "c.json", "RepoTags": ["app:1", "quay.io/a/b:2"], "Layers": members}]);
    let archive = tar(&[
        (Regular, members[0], &text(&layers[0])),
        (Regular, members[1], &text(&layers[1])),
        (Symlink, members[2], "../1/layer.tar"),
        (Regular, "./c.json", &text(&config(&layers))),
        (Regular, "manifest.json", &manifest.to_string()),
    ]);
    fs::write(folder.join("saved"), pack(&archive)).unwrap();
    folder.join("saved")
}

#[test]
fn docker_archives_import_under_each_name() {
    for pack in [<[u8]>::to_vec, gzip] {
        let (folder, store) = store();
        assert_eq!(store.import(&docker_save(folder.path(), pack), None).unwrap().len(), 2);
        let as_of = std::time::Instant::now() + std::time::Duration::from_secs(3600);
        store.remove_unused(&crate::InUse { as_of, names: vec![], layers: vec![] }, || false).unwrap();
        for name in ["docker.io/library/app:1", "quay.io/a/b:2"] {
            assert_eq!(contents(&store.find(&name.parse().unwrap()).unwrap().unwrap()), ["b", "a"]);
        }
    }
}

#[test]
fn an_oci_layout_needs_a_full_name_from_itself_or_the_caller() {
    let (folder, store) = store();
    let import = |label: &str, name: Option<&str>| {
        let mut blobs = Blobs::default();
        let mut entry = blobs.manifest(config(&[layer("a")]), &[layer("a")]);
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": label});
        let mut files = vec![("index.json".to_owned(), json!({"schemaVersion": 2, "manifests": [entry]}).to_string())];
        for (digest, bytes) in blobs.0 {
            files.push((format!("blobs/{}", digest.replace(':', "/")), String::from_utf8(bytes).unwrap()));
        }
        let items: Vec<_> = files.iter().map(|(path, text)| (Regular, path.as_str(), text.as_str())).collect();
        fs::write(folder.path().join("oci"), tar(&items)).unwrap();
        let images = store.import(&folder.path().join("oci"), name.map(|name| name.parse().unwrap()).as_ref())?;
        assert_eq!(contents(&images[0]), ["a"]);
        Ok(images[0].reference.to_string())
    };
    assert!(matches!(import("1.0", None), Err(Error::Unnamed)));
    assert_eq!(import("1.0", Some("quay.io/given:1")).unwrap(), "quay.io/given:1");
    assert_eq!(import("quay.io/own:1", None).unwrap(), "quay.io/own:1");
}

#[test]
fn other_files_are_refused() {
    let (folder, store) = store();
    for bytes in [Vec::new(), vec![b'x'; 2000], layer("a")] {
        fs::write(folder.path().join("other"), bytes).unwrap();
        assert!(matches!(store.import(&folder.path().join("other"), None), Err(Error::NotAnArchive)));
    }
}

#[test]
fn after_a_reboot_only_layers_that_reached_the_disk_count() {
    let (folder, store) = store();
    let (archive, name) = (docker_save(folder.path(), gzip), "app:1".parse().unwrap());
    store.import(&archive, None).unwrap();
    let stored = folder.path().join("store/layers").join(Digest::of(&layer("a")).hex());
    fs::write(stored.join("boot"), "an earlier boot").unwrap();
    assert!(store.find(&name).unwrap().is_some());

    fs::remove_file(stored.join("durable")).unwrap();
    fs::write(stored.join("fs/file"), "torn").unwrap();
    fs::create_dir_all(folder.path().join("store/staging/abandoned/layer")).unwrap();
    assert_eq!(store.find(&name).unwrap(), None);
    assert_eq!(contents(&store.import(&archive, None).unwrap()[0]), ["b", "a"]);
    assert_eq!(fs::read_dir(folder.path().join("store/staging")).unwrap().count(), 0);
}

#[test]
fn an_assembled_image_follows_its_sources() {
    let ((folder, store), name) = (store(), "localhost/demo".parse().unwrap());
    let files = [LocalFile { source: folder.path().join("source"), destination: "/bin/app".into() }];
    let config = ImageConfig { entrypoint: vec!["/bin/app".into()], ..ImageConfig::default() };
    for content in ["one", "another"] {
        fs::write(&files[0].source, content).unwrap();
        let image = store.assemble(&name, &files, config.clone()).unwrap();
        assert_eq!(fs::read_to_string(image.layers[0].join("bin/app")).unwrap(), content);
        assert_eq!(fs::metadata(image.layers[0].join("bin/app")).unwrap().mode() & 0o7777, 0o755);
        assert_eq!(image.config, config);
        fs::hard_link(&files[0].source, folder.path().join(content)).unwrap();
        assert_eq!(store.assemble(&name, &files, config.clone()).unwrap(), image);
        assert_eq!(store.find(&name).unwrap(), Some(image));
    }
}
