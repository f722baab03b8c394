use std::fs::{self, File};

use semver::Version;

use super::*;
use crate::Error;

fn manifest(version: &str) -> Manifest {
    Manifest { kinds: vec!["v1/pods".into()], ..Manifest::own(version.parse().unwrap(), 2, 3) }
}

fn key() -> SecretKey {
    SecretKey::parse(&SecretKey::generate().unwrap()).unwrap()
}

#[test]
fn no_cut_and_no_flipped_bit_gives_another_binary_or_manifest() {
    let (folder, key, program) =
        (tempfile::tempdir().unwrap(), key(), Vec::from_iter((0..900_u32).map(|it| (it * it % 251) as u8)));
    let [binary, file, out] = ["binary", "file", "out"].map(|name| folder.path().join(name));
    fs::write(&binary, &program).unwrap();
    Packed::new(&binary, manifest("1.2.3"), &key).unwrap().write(&File::create(&file).unwrap()).unwrap();
    let whole = fs::read(&file).unwrap();
    let read = |bytes: &[u8], trusted: &[PublicKey]| {
        fs::write(&file, bytes).unwrap();
        let (archive, _) = (Archive::open(&file).ok_or(Error::NoRelease)?, fs::remove_file(&out));
        let (manifest, binary) = archive.signed.verify(trusted)?;
        archive.extract(&binary, &out).map(|()| (manifest, fs::read(&out).unwrap()))
    };
    let (trusted, expected) = ([self::key().public(), key.public()], (manifest("1.2.3"), program));
    assert_eq!(read(&whole, &trusted).unwrap(), expected);
    assert!(matches!(read(&whole, &trusted[..1]), Err(Error::Untrusted(name)) if name == key.public().name()));
    let mut reasons = std::collections::BTreeSet::new();
    for at in (0..whole.len()).step_by(13) {
        let mut altered = whole.clone();
        altered[at] ^= 1 << (at % 8);
        for outcome in [read(&altered, &trusted), read(&whole[..at], &trusted)] {
            match outcome {
                Ok(found) => assert_eq!(found, expected, "at {at}"),
                Err(error) => _ = reasons.insert(error.reason()),
            }
        }
    }
    assert_eq!(Vec::from_iter(reasons), ["InvalidRelease", "VerificationFailed"]);
    let unsigned: Signed = serde_json::from_str(r#"{"text": "{}", "signature": ""}"#).unwrap();
    assert!(matches!(unsigned.verify(&trusted), Err(Error::Unsigned)));
}

#[test]
fn keys_are_read_as_people_save_them_and_not_taken_for_each_other() {
    let secret = SecretKey::generate().unwrap();
    let public = SecretKey::parse(&secret).unwrap().public();
    for text in
        [public.pem(), format!("\u{feff}{}", public.pem().replace('\n', "\r\n")), format!("\n{}", public.pem().trim())]
    {
        assert_eq!(PublicKey::parse(&text).unwrap(), public, "{text:?}");
    }
    assert!(
        PublicKey::parse(&secret).is_err() && SecretKey::parse(&public.pem()).is_err() && PublicKey::parse("").is_err()
    );
}

#[test]
fn a_release_follows_only_its_neighbours() {
    for (release, own, expected) in [
        ("0.2.0", "0.1.7", true),
        ("0.2.0", "0.2.0", true),
        ("0.2.0", "0.2.0-rc.1", true),
        ("0.3.0", "0.1.7", false),
        ("0.2.0", "0.2.1", false),
        ("2.0.1", "1.9.0", true),
        ("2.0.1", "0.9.0", false),
    ] {
        assert_eq!(manifest(release).follows(&Version::parse(own).unwrap()).is_ok(), expected, "{own} to {release}");
    }
    assert_eq!([1, 2, 3, 4].map(|format| manifest("1.0.0").fits(format).is_ok()), [false, true, true, false]);
    assert!(matches!(
        Manifest { architecture: "m68k".into(), ..manifest("1.0.0") }.fits(2),
        Err(Error::Architecture(_))
    ));
}
