//! The queue between workers and the audit log's writer. A worker never waits for it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    task::{self, Supervisor},
    telemetry::{audit_file::AuditFile, logs::LastError},
};

/// About 20,000 events.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const MAX_BATCH_BYTES: usize = 64 << 10;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(5);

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
    /// Starts the writer's thread, which ends with the last copy of the log.
    pub(crate) fn start(file: AuditFile, supervisor: &Supervisor) -> io::Result<Self> {
        let (queue, lines) = mpsc::channel();
        let counts = Arc::new(Counts::default());

        let writer = Writer {
            file,
            counts: counts.clone(),
            last_error: LastError::default(),
        };
        supervisor.spawn_thread("audit", move || writer.run(&lines))?;

        Ok(Self { queue, counts })
    }

    /// Queues a line, or drops it if the writer is too far behind.
    pub(super) fn submit(&self, line: Vec<u8>) {
        let size = line.len();
        let backlog = self.counts.queued_bytes.fetch_add(size, Relaxed);

        let is_queued = backlog <= MAX_QUEUED_BYTES && self.queue.send(line).is_ok();
        if !is_queued {
            self.counts.queued_bytes.fetch_sub(size, Relaxed);
            self.counts.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Gives the writer a moment to catch up.
    pub(crate) fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;

        while self.counts.queued_bytes.load(Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(FLUSH_POLL_INTERVAL);
        }
    }
}

struct Writer {
    file: AuditFile,
    counts: Arc<Counts>,
    last_error: LastError,
}

impl Writer {
    fn run(mut self, lines: &mpsc::Receiver<Vec<u8>>) {
        let _in_span = task::span("write the audit log").entered();

        while let Ok(mut batch) = lines.recv() {
            let mut events = 1;
            while batch.len() < MAX_BATCH_BYTES
                && let Ok(line) = lines.try_recv()
            {
                batch.extend(line);
                events += 1;
            }

            self.write(&batch, events);
            self.counts.queued_bytes.fetch_sub(batch.len(), Relaxed);
        }
    }

    fn write(&mut self, batch: &[u8], events: u64) {
        match self.file.write(batch) {
            Ok(()) => {
                self.counts.written.fetch_add(events, Relaxed);
                if self.last_error.clear() {
                    tracing::info!("writing audit events again");
                }
            }
            Err(error) => {
                self.counts.dropped.fetch_add(events, Relaxed);
                if self.last_error.is_new(&error.to_string()) {
                    tracing::error!(%error, "dropping audit events");
                }
            }
        }
    }
}
