//! Finds the manifest files under some paths, and what tells whether each has changed.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

const MAX_ENTRIES: usize = 100_000;
const MAX_FOLDER_DEPTH: usize = 16;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Every file, and every path that cannot be looked at.
pub(super) type Listing = BTreeMap<PathBuf, Result<Stamp, Error>>;

/// Changes whenever a file's content may have.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Stamp {
    inode: u64,
    size: u64,
    modified_seconds: i64,
    modified_nanos: i64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Stamp {
    fn of(path: &Path, metadata: &Metadata) -> Result<Self, Error> {
        // A file that cannot be opened now, for lack of descriptors say, is read once it can.
        if metadata.is_file() {
            File::open(path)?;
        }

        Ok(Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified_seconds: metadata.mtime(),
            modified_nanos: metadata.mtime_nsec(),
            changed_seconds: metadata.ctime(),
            changed_nanos: metadata.ctime_nsec(),
        })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("too many files or nested folders")]
    TooMany,
    #[error(transparent)]
    Access(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Access(Arc::new(error))
    }
}

/// The same failure on the next poll is no change, and so is reported only once.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::TooMany, Self::TooMany) => true,
            (Self::Access(a), Self::Access(b)) => a.raw_os_error() == b.raw_os_error(),
            _ => false,
        }
    }
}

pub(super) fn list(roots: &[PathBuf]) -> Listing {
    let mut walk = Walk::default();
    for root in roots {
        walk.visit(root, 0);
    }

    walk.listing
}

#[derive(Default)]
struct Walk {
    listing: Listing,
    /// Symbolic links can lead to a folder twice, or in a circle.
    visited: HashSet<FolderId>,
}

#[derive(PartialEq, Eq, Hash)]
struct FolderId {
    device: u64,
    inode: u64,
}

impl Walk {
    fn visit(&mut self, path: &Path, depth: usize) {
        // A path that was asked for is read whatever its name.
        let is_wanted = depth == 0 || has_manifest_extension(path);

        let stamp = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => match self.visit_folder(path, &metadata, depth) {
                Ok(()) => return,
                Err(error) => Err(error),
            },
            _ if !is_wanted => return,
            Ok(metadata) => Stamp::of(path, &metadata),
            Err(error) => Err(error.into()),
        };

        self.listing.insert(path.into(), stamp);
    }

    fn visit_folder(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        depth: usize,
    ) -> Result<(), Error> {
        let is_new = self.visited.insert(FolderId {
            device: metadata.dev(),
            inode: metadata.ino(),
        });
        if !is_new {
            return Ok(());
        }

        let entries_so_far = self.listing.len() + self.visited.len();
        if depth >= MAX_FOLDER_DEPTH || entries_so_far > MAX_ENTRIES {
            return Err(Error::TooMany);
        }

        let entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        for entry in entries {
            // This covers a mounted ConfigMap's `..data`, and editors' lock files.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if !is_hidden {
                self.visit(&entry.path(), depth + 1);
            }
        }

        Ok(())
    }
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();

    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
