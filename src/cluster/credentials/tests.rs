use std::{path::Path, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, advance, sleep, timeout};

use super::*;
use crate::cluster::{
    access::Access,
    apiservers::ApiServers,
    test_server::{load, until},
};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn grant(schedule: &mut Schedule, lifetime: Option<Duration>) -> Arc<Credential> {
    let grant = Grant {
        credential: Credential::default(),
        lifetime,
    };

    schedule.record(Ok(grant)).unwrap()
}

async fn time_until_due(schedule: &Schedule) -> Duration {
    let started = Instant::now();
    while schedule.current().is_some() {
        sleep(Duration::from_millis(10)).await;
    }

    started.elapsed()
}

fn shell_plugin(script: &str) -> Value {
    json!({"exec": {"command": "sh", "args": ["-c", script]}})
}

fn access(user: &Value) -> Access {
    load(&json!({"server": "https://127.0.0.1:1"}), user)
}

#[tokio::test(start_paused = true)]
async fn a_credential_serves_to_the_end_of_its_last_minute() {
    let mut schedule = Schedule::default();
    assert!(schedule.current().is_none());

    grant(&mut schedule, Some(secs(50)));
    assert_eq!(time_until_due(&schedule).await, secs(50));
}

#[tokio::test(start_paused = true)]
async fn a_credential_without_an_expiry_serves_until_it_is_refused() {
    let mut schedule = Schedule::default();
    let credential = grant(&mut schedule, None);

    advance(secs(1_000_000)).await;
    assert!(schedule.current().is_some());

    credential.reject();
    assert!(schedule.current().is_none());
}

#[tokio::test(start_paused = true)]
async fn pauses_grow_while_runs_do_not_work_and_shrink_once_one_has() {
    let useless_runs: [fn(&mut Schedule); 3] = [
        |schedule| assert!(schedule.record(Err(Error::Provider)).is_err()),
        |schedule| grant(schedule, None).reject(),
        |schedule| drop(grant(schedule, Some(Duration::ZERO))),
    ];

    for useless_run in useless_runs {
        let mut schedule = Schedule::default();
        for least in [1, 2, 4, 8, 8].map(secs) {
            useless_run(&mut schedule);

            let pause = time_until_due(&schedule).await;
            assert!(pause >= least && pause < 2 * least, "{pause:?}");
        }

        grant(&mut schedule, Some(secs(100)));
        time_until_due(&schedule).await;

        useless_run(&mut schedule);
        assert!(time_until_due(&schedule).await < secs(2));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn requests_share_one_run_of_a_hung_plugin_which_ends_after_30_s() {
    let credentials = access(&shell_plugin("exec sleep 600")).credentials;
    let started = Instant::now();

    // The run goes on when the request that started it gives up.
    assert!(timeout(secs(10), credentials.get()).await.is_err());

    for outcome in join_all((0..5).map(|_| credentials.get())).await {
        let message = outcome.err().unwrap().to_string();
        assert!(message.ends_with("did not finish within 30 s"), "{message}");
    }
    assert_eq!(started.elapsed(), secs(30));
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "local")]
async fn dropping_the_credentials_kills_a_plugin_that_still_runs() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = format!("echo $$ >{}; exec sleep 600", file.path().display());
    let credentials = access(&shell_plugin(&script)).credentials;

    let read_id = || std::fs::read_to_string(&file).unwrap();
    tokio::select! {
        _ = credentials.get() => panic!("the plugin finished"),
        () = until("the plugin to start", || read_id().ends_with('\n')) => {}
    }

    let started = Instant::now();
    drop(credentials);

    let executable = Path::new("/proc").join(read_id().trim()).join("exe");
    until("the plugin to die", || !executable.exists()).await;
    assert!(started.elapsed() < secs(20), "it only timed out");
}

#[tokio::test(flavor = "local")]
async fn a_reload_keeps_the_credential_unless_the_plugin_user_or_cluster_has_changed() {
    let user = shell_plugin(r#"echo '{"status": {"token": "issued"}}'"#);

    let mut other_plugin = user.clone();
    other_plugin["exec"]["env"] = json!([{"name": "PROFILE", "value": "other"}]);
    let mut other_user = user.clone();
    other_user["as"] = json!("other");
    let other_cluster = json!({"server": "https://127.0.0.1:2"});

    for (reloaded, is_kept) in [
        (access(&user), true),
        (access(&other_plugin), false),
        (access(&other_user), false),
        (load(&other_cluster, &user), false),
    ] {
        let apiservers = ApiServers::new(access(&user), Vec::new());
        let credential = async || {
            let link = apiservers.link.load_full();
            link.access.credentials.get().await.unwrap()
        };

        let before = credential().await;
        apiservers.reload(reloaded);
        assert_eq!(Arc::ptr_eq(&before, &credential().await), is_kept);
    }
}
