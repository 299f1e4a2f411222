//! How the kernel schedules a worker.

/// With `SCHED_BATCH` the thread keeps its full share of CPU, and still runs at once on an idle
/// core. On a busy one it does not preempt at each packet, so it finds several requests when its
/// turn comes.
#[cfg(target_os = "linux")]
pub(super) fn use_batch_policy() {
    use thread_priority::{
        NormalThreadSchedulePolicy::{Batch, Other},
        ThreadPriority, ThreadPriorityOsValue,
        ThreadSchedulePolicy::Normal,
    };

    // A policy or niceness that the operator chose stays.
    let has_default_policy = thread_priority::thread_schedule_policy() == Ok(Normal(Other));
    let has_default_niceness = rustix::process::getpriority_process(None) == Ok(0);
    if !has_default_policy || !has_default_niceness {
        return;
    }

    let thread = thread_priority::thread_native_id();
    let niceness = ThreadPriority::Os(ThreadPriorityOsValue::default());
    let outcome = thread_priority::set_thread_priority_and_policy(thread, niceness, Normal(Batch));

    if let Err(error) = outcome {
        tracing::debug!(%error, "batch scheduling is not available");
    }
}

/// Only Linux has such a policy.
#[cfg(not(target_os = "linux"))]
pub(super) fn use_batch_policy() {}
