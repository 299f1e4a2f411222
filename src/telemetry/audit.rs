//! The queue between workers and the audit log's writer. A worker never waits for it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

use super::{audit_file::AuditFile, logs::LastError};

/// About 20,000 events.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const MAX_BATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Counts {
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    queued_bytes: AtomicUsize,
}

#[derive(Clone)]
pub(crate) struct AuditLog {
    queue: mpsc::Sender<Vec<u8>>,
    pub counts: Arc<Counts>,
}

impl AuditLog {
    pub(crate) fn start(mut file: AuditFile) -> io::Result<Self> {
        let (queue, lines) = mpsc::channel::<Vec<u8>>();
        let log = Self {
            queue,
            counts: Arc::default(),
        };
        let counts = log.counts.clone();
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || {
                let mut last_error = LastError::default();
                while let Ok(mut batch) = lines.recv() {
                    let mut events = 1;
                    while let Some(line) = (batch.len() < MAX_BATCH_BYTES)
                        .then(|| lines.try_recv().ok())
                        .flatten()
                    {
                        batch.extend(line);
                        events += 1;
                    }
                    let outcome = file.write(&batch);
                    if outcome.is_ok() {
                        &counts.written
                    } else {
                        &counts.dropped
                    }
                    .fetch_add(events, Relaxed);
                    counts.queued_bytes.fetch_sub(batch.len(), Relaxed);
                    match outcome {
                        Err(error) if last_error.is_new(&error.to_string()) => {
                            tracing::error!(%error, "dropping audit events");
                        }
                        Ok(()) if last_error.clear() => {
                            tracing::info!("writing audit events again");
                        }
                        _ => {}
                    }
                }
            })?;
        Ok(log)
    }

    pub(crate) fn submit(&self, line: Vec<u8>) {
        let size = line.len();
        if self.counts.queued_bytes.fetch_add(size, Relaxed) > MAX_QUEUED_BYTES
            || self.queue.send(line).is_err()
        {
            self.counts.queued_bytes.fetch_sub(size, Relaxed);
            self.counts.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Gives the writer up to 2 s to catch up.
    pub(crate) fn flush(&self) {
        let began = Instant::now();
        while self.counts.queued_bytes.load(Relaxed) > 0 && began.elapsed() < Duration::from_secs(2)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
