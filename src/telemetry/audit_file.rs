//! The audit log on disk. Rotation is written here so that backups get kube-apiserver's names and
//! all three of its limits, which no rotation crate offers together.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use crate::config::Telemetry;

const STANDARD_OUTPUT: &str = "-";
const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3f";
const OWNER_ONLY: u32 = 0o600;
const MEGABYTE: u64 = 1 << 20;
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A limit of zero is no limit.
pub(crate) struct AuditFile {
    path: PathBuf,
    /// `None` until the next write opens it.
    file: Option<File>,
    max_bytes: u64,
    max_backups: usize,
    max_age: SignedDuration,
}

impl AuditFile {
    pub(crate) fn open(path: &Path, settings: &Telemetry) -> io::Result<Self> {
        // Opening a pipe waits for its reader, which only the writer thread may do.
        let is_pipe = fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo());
        let file = if path == STANDARD_OUTPUT || is_pipe {
            None
        } else {
            Some(append(path)?)
        };

        Ok(Self {
            path: path.into(),
            file,
            max_bytes: u64::from(settings.audit_log_maxsize) * MEGABYTE,
            max_backups: settings.audit_log_maxbackup,
            max_age: DAY * i32::from(settings.audit_log_maxage),
        })
    }

    pub(crate) fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.path == Path::new(STANDARD_OUTPUT) {
            return io::stdout().write_all(lines);
        }

        // The file is put back only on success, so that after an error it is opened afresh.
        let mut file = match self.file.take() {
            Some(file) => file,
            None => append(&self.path)?,
        };

        let size = file.metadata()?.len();
        let would_overflow = self.max_bytes > 0 && size + lines.len() as u64 > self.max_bytes;
        if would_overflow && size > 0 {
            self.rotate()?;
            file = append(&self.path)?;
        }

        file.write_all(lines)?;
        self.file = Some(file);
        Ok(())
    }

    fn rotate(&self) -> io::Result<()> {
        let now = Timestamp::now();
        let backups = Backups::of(&self.path)?;

        // A second rotation within a millisecond would overwrite the first.
        let backup = backups.path_at(now);
        if backup.exists() {
            return Ok(());
        }
        fs::rename(&self.path, backup)?;

        for (index, backup) in backups.newest_first()?.iter().enumerate() {
            let age = now.duration_since(backup.time);
            let is_too_old = !self.max_age.is_zero() && age > self.max_age;
            let is_one_too_many = self.max_backups > 0 && index >= self.max_backups;

            if is_too_old || is_one_too_many {
                fs::remove_file(&backup.path)?;
            }
        }

        Ok(())
    }
}

/// Where a log's backups are, and what they are called: `audit.log` becomes `audit-TIME.log`.
struct Backups {
    folder: PathBuf,
    prefix: String,
    suffix: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Backup {
    time: Timestamp,
    path: PathBuf,
}

impl Backups {
    fn of(log: &Path) -> io::Result<Self> {
        let mut folder = std::path::absolute(log)?;
        folder.pop();

        let stem = log.file_stem().unwrap_or_default();
        let suffix = match log.extension() {
            Some(extension) => format!(".{}", extension.display()),
            None => String::new(),
        };

        Ok(Self {
            folder,
            prefix: format!("{}-", stem.display()),
            suffix,
        })
    }

    fn path_at(&self, time: Timestamp) -> PathBuf {
        let time = time.strftime(TIME_FORMAT);
        let name = format!("{}{time}{}", self.prefix, self.suffix);

        self.folder.join(name)
    }

    fn newest_first(&self) -> io::Result<Vec<Backup>> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let mut backups: Vec<_> = entries
            .filter_map(|entry| self.recognise(entry.path()))
            .collect();

        backups.sort_by(|a, b| b.cmp(a));
        Ok(backups)
    }

    fn recognise(&self, path: PathBuf) -> Option<Backup> {
        let name = path.file_name()?.to_str()?;
        let time = name
            .strip_prefix(&self.prefix)?
            .strip_suffix(&self.suffix)?;

        let time = DateTime::strptime(TIME_FORMAT, time).ok()?;
        let time = TimeZone::UTC.to_timestamp(time).ok()?;
        Some(Backup { time, path })
    }
}

fn append(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(OWNER_ONLY)
        .open(path)
}
