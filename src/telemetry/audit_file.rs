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

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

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
        let later = path == "-" || fs::metadata(path).is_ok_and(|meta| meta.file_type().is_fifo());
        Ok(Self {
            path: path.into(),
            file: (!later).then(|| append(path)).transpose()?,
            max_bytes: u64::from(settings.audit_log_maxsize) << 20,
            max_backups: settings.audit_log_maxbackup,
            max_age: SignedDuration::from_hours(24 * i64::from(settings.audit_log_maxage)),
        })
    }

    pub(crate) fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.path == Path::new("-") {
            return io::stdout().write_all(lines);
        }
        let mut file = self.file.take().map_or_else(|| append(&self.path), Ok)?;
        let size = file.metadata()?.len();
        if self.max_bytes > 0 && size > 0 && size + lines.len() as u64 > self.max_bytes {
            self.rotate()?;
            file = append(&self.path)?;
        }
        file.write_all(lines)?;
        self.file = Some(file);
        Ok(())
    }

    /// `audit.log` becomes `audit-TIME.log`.
    fn rotate(&self) -> io::Result<()> {
        let prefix = format!("{}-", self.path.file_stem().unwrap_or_default().display());
        let suffix = self
            .path
            .extension()
            .map(|extension| format!(".{}", extension.display()))
            .unwrap_or_default();
        let now = Timestamp::now();
        let backup = std::path::absolute(
            self.path
                .with_file_name(format!("{prefix}{}{suffix}", now.strftime(STAMP))),
        )?;
        if backup.exists() {
            return Ok(());
        }
        fs::rename(&self.path, &backup)?;

        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let time =
                DateTime::strptime(STAMP, name.strip_prefix(&prefix)?.strip_suffix(&suffix)?)
                    .ok()?;
            Some((TimeZone::UTC.to_timestamp(time).ok()?, entry.path()))
        };
        let mut backups: Vec<_> = fs::read_dir(backup.parent().unwrap_or(&backup))?
            .flatten()
            .filter_map(dated)
            .collect();
        backups.sort_by(|a, b| b.cmp(a));
        for (newer, (time, path)) in backups.into_iter().enumerate() {
            let too_many = self.max_backups > 0 && newer >= self.max_backups;
            if too_many || (!self.max_age.is_zero() && now.duration_since(time) > self.max_age) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn append(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}
