//! The manifests under some paths, followed by polling. Unlike file notifications, polling sees a
//! ConfigMap's symlink swap and an editor's rename with no special case.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    fmt, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::manifest::{Manifest, Object};
use crate::{
    api::{field::Severity, text},
    config::ManifestLimits,
    net::file,
    route::objects::Objects,
};

const MAX_ENTRIES: usize = 100_000;
const MAX_FOLDER_DEPTH: usize = 16;

#[derive(Debug)]
pub(crate) struct Problem {
    pub severity: Severity,
    pub path: PathBuf,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&format!(
            "{}: {}",
            self.path.display(),
            self.message
        )))
    }
}

/// Changes whenever a file's content may have. An error is the reason it cannot be looked at.
type Stamp = Result<(u64, u64, [i64; 4]), String>;
type Listing = BTreeMap<PathBuf, Stamp>;

pub(crate) struct ManifestSet {
    roots: Vec<PathBuf>,
    limits: ManifestLimits,
    loaded: Listing,
    /// A changed listing that has not stood still yet, and for how many polls.
    unsettled: Option<(Listing, u8)>,
    /// Each file's last good content.
    files: BTreeMap<PathBuf, Vec<Object>>,
    /// The file that each object was last taken from.
    owners: HashMap<String, PathBuf>,
}

pub(crate) struct Update {
    pub objects: Objects,
    pub count: usize,
    pub problems: Vec<Problem>,
}

impl Update {
    pub(crate) fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems
            .iter()
            .filter(|problem| problem.severity == Severity::Error)
    }
}

impl ManifestSet {
    pub(crate) fn new(roots: Vec<PathBuf>, limits: ManifestLimits) -> Self {
        let (loaded, unsettled, files, owners) = Default::default();
        Self {
            roots,
            limits,
            loaded,
            unsettled,
            files,
            owners,
        }
    }

    pub(crate) fn load(&mut self) -> Update {
        self.apply(self.list(), file::read_regular)
    }

    /// As `load`, but a path may also be a pipe, or `-` for standard input.
    pub(crate) fn load_once(mut self) -> Update {
        let mut listing = self.list();
        if let Some(stamp) = listing.get_mut(Path::new("-")) {
            *stamp = Ok(Default::default());
        }
        let roots = self.roots.clone();
        self.apply(listing, |path, limit| match path {
            _ if path == "-" => file::read_limited(io::stdin(), limit),
            _ if roots.iter().any(|root| root == path) => {
                file::read_limited(fs::File::open(path)?, limit)
            }
            _ => file::read_regular(path, limit),
        })
    }

    /// A change is read once it has stood for one poll, so that a file being written is not taken for an
    /// empty one. After three polls it is read regardless.
    pub(crate) fn poll(&mut self) -> Option<Update> {
        let listing = self.list();
        match self.unsettled.take() {
            _ if listing == self.loaded => {}
            Some((seen, polls)) if seen == listing || polls >= 3 => {
                return Some(self.apply(listing, file::read_regular));
            }
            earlier => self.unsettled = Some((listing, earlier.map_or(1, |(_, polls)| polls + 1))),
        }
        None
    }

    fn list(&self) -> Listing {
        let (mut listing, mut visited) = Default::default();
        for root in &self.roots {
            walk(root, 0, &mut listing, &mut visited);
        }
        listing
    }

    fn apply(
        &mut self,
        listing: Listing,
        read: impl Fn(&Path, u64) -> io::Result<Vec<u8>>,
    ) -> Update {
        let mut problems = Vec::new();
        let unreadable = |path: &Path| {
            path.ancestors()
                .any(|folder| listing.get(folder).is_some_and(Result::is_err))
        };
        self.files
            .retain(|path, _| listing.contains_key(path) || unreadable(path));
        for (path, stamp) in listing
            .iter()
            .filter(|(path, stamp)| self.loaded.get(*path) != Some(stamp))
        {
            let text = stamp.clone().and_then(|_| {
                read(path, self.limits.max_manifest_bytes)
                    .and_then(|bytes| file::decode(&bytes))
                    .map_err(|error| match error.kind() {
                        io::ErrorKind::FileTooLarge => {
                            format!("{error}; split it or raise --max-manifest-bytes")
                        }
                        _ => error.to_string(),
                    })
            });
            let manifest = match text {
                Ok(text) => Manifest::parse(&text, self.limits.max_manifest_depth.into()),
                Err(error) => Manifest {
                    objects: Vec::new(),
                    problems: vec![(Severity::Error, error)],
                },
            };
            if manifest.is_valid() {
                self.files.insert(path.clone(), manifest.objects);
            }
            problems.extend(
                manifest
                    .problems
                    .into_iter()
                    .map(|(severity, message)| Problem {
                        severity,
                        path: path.clone(),
                        message,
                    }),
            );
        }
        self.loaded = listing;
        self.merge(problems)
    }

    /// Equal copies of an object are allowed, so that one can be moved between files. Of differing
    /// copies, the one already serving stays.
    fn merge(&mut self, mut problems: Vec<Problem>) -> Update {
        let mut chosen: HashMap<String, (&PathBuf, &Object)> = HashMap::new();
        for (path, object) in self
            .files
            .iter()
            .flat_map(|(path, objects)| objects.iter().map(move |object| (path, object)))
        {
            match chosen.entry(object.to_string()) {
                Entry::Vacant(entry) => drop(entry.insert((path, object))),
                Entry::Occupied(mut entry) => {
                    let (other_path, other) = *entry.get();
                    if other != object {
                        let message = format!(
                            "{object}: is also defined, differently, in {}",
                            other_path.display()
                        );
                        problems.push(Problem {
                            severity: Severity::Error,
                            path: path.clone(),
                            message,
                        });
                    }
                    if other_path != path && self.owners.get(entry.key()) == Some(path) {
                        entry.insert((path, object));
                    }
                }
            }
        }
        let mut objects = Objects::default();
        for (_, object) in chosen.values() {
            match (*object).clone() {
                Object::ApiService(it) => drop(objects.api_services.insert(it.name.clone(), it)),
                Object::ApiRoute(it) => drop(objects.api_routes.insert(it.name.clone(), it)),
                Object::Service(key, it) => drop(objects.services.insert(key, it)),
                Object::Slice(key, it) => drop(objects.slices.set(key, Some(it))),
            }
        }
        for (path, object) in chosen.values() {
            let Object::ApiRoute(route) = object else {
                continue;
            };
            let why = match objects.api_services.get(&route.name) {
                None => {
                    "no manifest has that APIService, so the rules can match only if the cluster has it"
                }
                Some(it) if it.backend.is_none() => {
                    "that APIService is local, so the rules can never match"
                }
                Some(_) => continue,
            };
            problems.push(Problem {
                severity: Severity::Warning,
                path: (*path).clone(),
                message: format!("{object}: metadata.name: {why}"),
            });
        }
        let count = chosen.len();
        self.owners = chosen
            .into_iter()
            .map(|(name, (path, _))| (name, path.clone()))
            .collect();
        Update {
            objects,
            count,
            problems,
        }
    }
}

/// A path that was asked for is read whatever its name. Within folders, hidden entries are skipped,
/// which covers a mounted ConfigMap's `..data` and editors' lock files.
fn walk(path: &Path, depth: usize, listing: &mut Listing, visited: &mut HashSet<(u64, u64)>) {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let wanted = depth == 0
        || ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension == *known);
    let stamp = match fs::metadata(path) {
        Ok(meta) if meta.is_dir() && !visited.insert((meta.dev(), meta.ino())) => return,
        Ok(meta)
            if meta.is_dir()
                && (depth >= MAX_FOLDER_DEPTH || listing.len() + visited.len() > MAX_ENTRIES) =>
        {
            Err("too many files or nested folders".to_owned())
        }
        Ok(meta) if meta.is_dir() => {
            match fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Ok(entries) => {
                    for entry in entries
                        .iter()
                        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
                    {
                        walk(&entry.path(), depth + 1, listing, visited);
                    }
                    return;
                }
                Err(error) => Err(error.to_string()),
            }
        }
        _ if !wanted => return,
        // A file that cannot be opened now, for lack of descriptors say, is read once it can.
        Ok(meta)
            if meta.is_file()
                && let Err(error) = fs::File::open(path) =>
        {
            Err(error.to_string())
        }
        Ok(meta) => Ok((
            meta.ino(),
            meta.len(),
            [
                meta.mtime(),
                meta.mtime_nsec(),
                meta.ctime(),
                meta.ctime_nsec(),
            ],
        )),
        Err(error) => Err(error.to_string()),
    };
    listing.insert(path.into(), stamp);
}
