//! Importing `docker save` and OCI-layout archives.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::layer::{Compression, decompress};
use crate::manifest::{self, Configuration, Descriptor, Listing, MAX_DOCUMENT, MAX_NESTING, nullable};
use crate::store::{Record, Staging};
use crate::{Digest, Error, Image, Reference, Store};

const MAX_MEMBERS: usize = 100_000;

/// An image in the archive, not yet unpacked.
struct Candidate {
    names: Vec<Reference>,
    digest: Digest,
    configuration: Configuration,
    /// Each layer's member, and that member's digest where the archive gives one.
    layers: Vec<(PathBuf, Option<Digest>)>,
}

impl Store {
    /// Imports every image of a `docker save` or OCI-layout tar archive, which may be compressed or be a pipe.
    /// `name`, if given, replaces the names of the archive's only image. Returns one entry for each name.
    ///
    /// Blocks until the images are on disk. No name changes unless every image could be unpacked.
    pub fn import(&self, file: &Path, name: Option<&Reference>) -> Result<Vec<Image>, Error> {
        let (_held, staging) = (self.hold_all()?, self.stage()?);
        let archive = Archive::open(file, &staging, self.options().max_layer_bytes)?;
        let has = |member: &str| archive.members.contains_key(Path::new(member));
        let mut candidates = match (has("manifest.json"), has("index.json")) {
            (true, _) => archive.docker_images()?,
            (false, true) => archive.oci_images()?,
            (false, false) => return Err(Error::NotAnArchive),
        };
        match (name, candidates.as_mut_slice()) {
            (_, []) => return Err(Error::NotAnArchive),
            (Some(name), [only]) => only.names = vec![name.clone()],
            (Some(_), several) => return Err(Error::AmbiguousName(several.len())),
            (None, all) if all.iter().any(|image| image.names.is_empty()) => return Err(Error::Unnamed),
            (None, _) => {}
        }
        let unpacked = candidates.into_iter().map(|candidate| self.unpack_candidate(&archive, candidate));
        let mut images = Vec::new();
        for (names, record) in unpacked.collect::<Result<Vec<_>, _>>()? {
            for name in &names {
                images.push(self.name(name, &record)?);
            }
            self.flush(&record)?;
        }
        Ok(images)
    }

    fn unpack_candidate(&self, archive: &Archive<'_>, image: Candidate) -> Result<(Vec<Reference>, Record), Error> {
        for pinned in image.names.iter().filter_map(Reference::digest) {
            pinned.require(image.digest.clone())?;
        }
        let mut size = 0u64;
        for ((member, blob), diff_id) in image.layers.iter().zip(&image.configuration.diff_ids) {
            let content = archive.member(member)?;
            size = size.saturating_add(content.limit());
            if !self.has_layer(diff_id) {
                self.add_layer(content, blob.as_ref(), diff_id)?;
            }
        }
        Ok((image.names, Record::new(image.digest, image.configuration, size)))
    }
}

enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// `docker save` writes a repeated layer as a link to the first.
    Link(PathBuf),
}

/// A tar file that is read in place: no member's name ever becomes a path on disk.
struct Archive<'a> {
    path: &'a Path,
    file: File,
    members: HashMap<PathBuf, Member>,
}

impl<'a> Archive<'a> {
    fn open(path: &'a Path, staging: &Staging, limit: u64) -> Result<Self, Error> {
        let file = seekable(path, staging, limit).map_err(Error::file("read", path))?;
        let members = list(&file).map_err(|_| Error::NotAnArchive)?;
        Ok(Self { path, file, members })
    }

    fn member(&self, name: &Path) -> Result<io::Take<&File>, Error> {
        let found = match self.members.get(&normalized(name)) {
            Some(Member::Link(target)) => self.members.get(target),
            other => other,
        };
        let Some(Member::File { offset, size }) = found else {
            return Err(Error::MissingMember(name.display().to_string()));
        };
        (&self.file).seek(SeekFrom::Start(*offset)).map_err(Error::file("read", self.path))?;
        Ok((&self.file).take(*size))
    }

    fn document(&self, name: &Path) -> Result<Vec<u8>, Error> {
        let (mut member, mut json) = (self.member(name)?, Vec::new());
        if member.limit() > MAX_DOCUMENT {
            return Err(Error::TooLarge { what: "size of a manifest or configuration", limit: MAX_DOCUMENT });
        }
        member.read_to_end(&mut json).map_err(Error::file("read", self.path))?;
        Ok(json)
    }

    fn verified(&self, digest: &Digest) -> Result<Vec<u8>, Error> {
        let json = self.document(&blob_path(digest))?;
        digest.verify(&json).map(|()| json)
    }

    fn docker_images(&self) -> Result<Vec<Candidate>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: PathBuf,
            #[serde(default, deserialize_with = "nullable")]
            repo_tags: Vec<String>,
            #[serde(default, deserialize_with = "nullable")]
            layers: Vec<PathBuf>,
        }
        let saved: Vec<Saved> = manifest::parse("manifest", &self.document(Path::new("manifest.json"))?)?;
        let candidate = |saved: Saved| {
            let configuration = Configuration::parse(&self.document(&saved.config)?, saved.layers.len())?;
            // The file is named after its digest, which is all that vouches for it.
            let stem = saved.config.file_stem().unwrap_or_default().to_string_lossy();
            if let Ok(named) = Digest::try_from(format!("sha256:{}", stem.trim_start_matches("sha256:"))) {
                named.require(configuration.id.clone())?;
            }
            let names = saved.repo_tags.iter().map(|name| parse_name(name)).collect::<Result<_, _>>()?;
            let layers = saved.layers.into_iter().map(|member| (member, None)).collect();
            Ok(Candidate { names, digest: configuration.id.clone(), configuration, layers })
        };
        saved.into_iter().map(candidate).collect()
    }

    fn oci_images(&self) -> Result<Vec<Candidate>, Error> {
        let entries = Listing::parse(self.document(Path::new("index.json"))?, None)?.manifests;
        // Entries with one name are one image's platforms. A bare tag, such as `1.0`, tells images apart but names none.
        let mut by_label: BTreeMap<Option<String>, Vec<Descriptor>> = BTreeMap::new();
        for entry in entries {
            let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
            by_label.entry(keys.iter().find_map(|key| entry.annotations.get(*key)).cloned()).or_default().push(entry);
        }
        let candidate = |(label, entries): (Option<String>, Vec<Descriptor>)| {
            let name = label.filter(|label| label.contains(['/', ':'])).map(|name| parse_name(&name)).transpose()?;
            self.oci_image(name, &manifest::choose(&entries)?.digest)
        };
        by_label.into_iter().map(candidate).collect()
    }

    fn oci_image(&self, name: Option<Reference>, digest: &Digest) -> Result<Candidate, Error> {
        let mut next = digest.clone();
        for _ in 0..=MAX_NESTING {
            let found = Listing::parse(self.verified(&next)?, None)?;
            let Some(config) = &found.config else {
                next = manifest::choose(&found.manifests)?.digest.clone();
                continue;
            };
            let layers = found.runnable_layers()?;
            let configuration = Configuration::parse(&self.verified(&config.digest)?, layers.len())?;
            let layers = layers.iter().map(|it| (blob_path(&it.digest), Some(it.digest.clone()))).collect();
            return Ok(Candidate { names: Vec::from_iter(name), digest: digest.clone(), configuration, layers });
        }
        Err(Error::TooLarge { what: "nesting of indexes", limit: MAX_NESTING })
    }
}

/// The file itself if it is a plain tar file, and otherwise an uncompressed copy.
fn seekable(path: &Path, staging: &Staging, limit: u64) -> io::Result<File> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(4).read_to_end(&mut start)?;
    if Compression::detect(&start) == Compression::None && file.rewind().is_ok() {
        return Ok(file);
    }
    let mut copy = File::create_new(staging.path.join("archive"))?;
    if io::copy(&mut decompress(start.chain(file))?.take(limit), &mut copy)? == limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    copy.rewind().map(|()| copy)
}

fn list(file: &File) -> io::Result<HashMap<PathBuf, Member>> {
    let mut members = HashMap::new();
    for entry in tar::Archive::new(file).entries_with_seek()?.take(MAX_MEMBERS) {
        let entry = entry?;
        let name = normalized(&entry.path()?);
        let member = match (entry.header().entry_type(), entry.link_name()?) {
            (tar::EntryType::Regular, _) => Member::File { offset: entry.raw_file_position(), size: entry.size() },
            (tar::EntryType::Symlink, Some(target)) => Member::Link(normalized(&name.join("..").join(target))),
            (tar::EntryType::Link, Some(target)) => Member::Link(normalized(&target)),
            _ => continue,
        };
        members.insert(name, member);
    }
    Ok(members)
}

fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => result.push(name),
            Component::ParentDir => drop(result.pop()),
            _ => {}
        }
    }
    result
}

fn blob_path(digest: &Digest) -> PathBuf {
    Path::new("blobs").join(digest.to_string().replace(':', "/"))
}

fn parse_name(name: &str) -> Result<Reference, Error> {
    name.parse().map_err(|cause| Error::BadName { name: name.to_owned(), cause })
}
