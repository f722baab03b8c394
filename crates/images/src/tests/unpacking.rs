use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::EntryType::{Directory, Link, Regular, Symlink};
use tempfile::TempDir;

use super::fixtures::{Item, header, layer, tar};
use crate::LayerError;
use crate::unpack::unpack;

/// A folder to unpack into, beside `outside/secret`, which must stay as it is.
struct Scene {
    folder: TempDir,
    root: PathBuf,
    outside: String,
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (root, outside) = (folder.path().join("root"), folder.path().join("outside"));
        fs::create_dir(&root).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("secret"), "kept").unwrap();
        Self { folder, root, outside: outside.to_str().unwrap().into() }
    }

    fn unpack(&self, archive: &[u8]) -> Result<(), LayerError> {
        let before = self.surroundings();
        let outcome = unpack(archive, &self.root, 1 << 20, None);
        assert_eq!(self.surroundings(), before, "something outside changed");
        outcome
    }

    fn surroundings(&self) -> Vec<String> {
        let outside = Path::new(&self.outside);
        let describe = |path: &Path| {
            let it = fs::symlink_metadata(path).unwrap();
            let content = (fs::read(path).ok(), fs::read_dir(path).map(Iterator::count).ok());
            format!("{:?}", (it.mode(), it.nlink(), it.mtime(), content))
        };
        [self.folder.path(), outside, &outside.join("secret")].map(describe).into()
    }
}

#[test]
fn hostile_layers_change_nothing_outside() {
    let cases: [(&[Item<'_>], bool); 13] = [
        (&[(Regular, "../outside/secret", "x")], false),
        (&[(Regular, "a/../../outside/new", "x")], false),
        (&[(Regular, ".wh...", "")], false),
        (&[(Link, "a", "../outside/secret")], false),
        (&[(Link, "a", "OUT/secret")], false),
        (&[(Symlink, "a", "OUT"), (Link, "b", "a/secret")], false),
        (&[(Symlink, "a", "b"), (Symlink, "b", "a"), (Regular, "a/x", "")], false),
        (&[(Symlink, ".", "OUT"), (Regular, "secret", "x")], false),
        (&[(Regular, "OUT/secret", "x")], true),
        (&[(Symlink, "a", "OUT"), (Regular, "a/secret", "x")], true),
        (&[(Symlink, "a", "../outside"), (Regular, "a/new", "x")], true),
        (&[(Symlink, "a", "OUT/secret"), (Link, "b", "a"), (Regular, "b", "x")], true),
        (&[(Symlink, "a", "OUT"), (Directory, "a/", ""), (Regular, "a/secret", "x")], true),
    ];
    for (items, unpacks) in cases {
        let scene = Scene::new();
        let fill = |text: &str| text.replace("OUT", &scene.outside);
        let filled: Vec<_> = items.iter().map(|(kind, path, text)| (*kind, fill(path), fill(text))).collect();
        let archive = tar(&Vec::from_iter(filled.iter().map(|(kind, path, text)| (*kind, &**path, &**text))));
        assert_eq!(scene.unpack(&archive).is_ok(), unpacks, "{items:?}");
    }
}

#[test]
fn no_sequence_of_links_leads_outside() {
    for seed in 0..300 {
        let (scene, mut random) = (Scene::new(), fastrand::Rng::with_seed(seed));
        let secret = format!("{}/secret", scene.outside);
        let paths = ["a", "b", "a/b", "b/a", "a/secret", "a/b/secret", "b/outside/secret", "a/.wh.secret"];
        let targets = ["a", "b", "a/secret", "..", "../..", "../outside", "b/..", "/", &scene.outside, &secret];
        let mut item = || {
            let kind = random.choice([Symlink, Symlink, Symlink, Directory, Regular, Link]).unwrap();
            (kind, random.choice(paths).unwrap(), random.choice(targets).unwrap())
        };
        // Refusing is as good as confining; `Scene::unpack` checks the outside either way.
        let _ = scene.unpack(&tar(&[item(), item(), item(), item(), item()]));
    }
}

#[test]
fn links_and_times_are_kept() {
    let scene = Scene::new();
    let items = [(Directory, "usr", ""), (Symlink, "lib", "/usr"), (Regular, "lib/a", "x"), (Link, "b", "./lib/a")];
    scene.unpack(&tar(&items)).unwrap();
    let metadata = |path| fs::metadata(scene.root.join(path)).unwrap();
    assert_eq!(metadata("usr/a").ino(), metadata("b").ino());
    assert_eq!((metadata("usr").mtime(), metadata("b").mtime()), (1000, 1000));
}

#[test]
fn an_archive_may_end_after_its_last_file_but_not_within_it() {
    let (archive, scene) = (layer("content"), Scene::new());
    scene.unpack(&archive[..512 + 7]).unwrap();
    assert_eq!(fs::read_to_string(scene.root.join("file")).unwrap(), "content");
    for length in [100, 512, 512 + 6] {
        assert!(Scene::new().unpack(&archive[..length]).is_err(), "{length}");
    }
}

#[test]
fn sizes_are_bounded() {
    assert!(matches!(Scene::new().unpack(&layer(&"x".repeat(2 << 20))), Err(LayerError::TooLarge(_))));
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("comment", &vec![b'x'; 2 << 20][..])]).unwrap();
    builder.append(&header((Regular, "file", "")), &[][..]).unwrap();
    let error = Scene::new().unpack(&builder.into_inner().unwrap()).unwrap_err();
    assert!(error.to_string().contains("header is too large"), "{error}");
}

mod privileged {
    use std::os::unix::fs::FileTypeExt;

    use super::*;
    use crate::unpack::is_opaque;

    #[test]
    fn whiteouts_take_overlayfs_form_and_devices_are_left_out() {
        let scene = Scene::new();
        let files = [".wh.gone", "emptied/.wh..wh..opq", ".wh.remade", "remade/a", "kept", ".wh.kept", "plain/a"];
        let mut builder = tar::Builder::new(Vec::new());
        for path in files {
            builder.append(&header((Regular, path, "")), &[][..]).unwrap();
        }
        let mut device = header((tar::EntryType::Char, "device", ""));
        device.set_device_major(1).and(device.set_device_minor(3)).unwrap();
        device.set_cksum();
        builder.append(&device, &[][..]).unwrap();
        scene.unpack(&builder.into_inner().unwrap()).unwrap();

        let metadata = |path| fs::metadata(scene.root.join(path)).unwrap();
        for path in ["gone", "device"] {
            assert!(metadata(path).file_type().is_char_device() && metadata(path).rdev() == 0, "{path}");
        }
        assert!(metadata("kept").is_file());
        assert_eq!(["emptied", "remade", "plain"].map(|path| is_opaque(&scene.root.join(path))), [true, true, false]);
        assert_eq!(fs::read_dir(scene.root.join("emptied")).unwrap().count(), 0);
    }

    #[test]
    fn owners_modes_and_attributes_are_kept_but_not_overlayfs_own() {
        // CAP_DAC_OVERRIDE and CAP_FOWNER, which together make the byte of a line end.
        let capability = [&[1, 0, 0, 2, b'\n'][..], &[0; 15]].concat();
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header((Regular, "first", "odd")), &b"odd"[..]).unwrap();
        let redirect = ("SCHILY.xattr.trusted.overlay.redirect", &b"/etc"[..]);
        builder.append_pax_extensions([("SCHILY.xattr.security.capability", &capability[..]), redirect]).unwrap();
        let mut file = header((Regular, "file", ""));
        file.set_uid(1001);
        file.set_gid(1002);
        file.set_mode(0o4750);
        file.set_cksum();
        builder.append(&file, &[][..]).unwrap();
        let scene = Scene::new();
        scene.unpack(&builder.into_inner().unwrap()).unwrap();

        let path = scene.root.join("file");
        let metadata = fs::metadata(&path).unwrap();
        assert_eq!((metadata.uid(), metadata.gid(), metadata.mode() & 0o7777), (1001, 1002, 0o4750));
        assert_eq!(xattr::get(&path, "security.capability").unwrap(), Some(capability));
        assert_eq!(xattr::get(&path, "trusted.overlay.redirect").unwrap(), None);
    }
}
