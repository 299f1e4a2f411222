//! Child processes that end with the test.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use super::{eventually, pki::Pki, until};

pub const PORTICO: &str = env!("CARGO_BIN_EXE_portico");

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs in the folder of `pki`, so that arguments can name its files.
    pub fn start(pki: &Pki, program: impl AsRef<Path>, arguments: &[impl AsRef<str>]) -> Self {
        let log = pki.path(&format!("{:x}.log", fastrand::u64(..)));
        let file = File::create(&log).unwrap();
        let mut command = command(pki, program.as_ref(), arguments);
        Self {
            child: command
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn logs(&self, wanted: &str) {
        until(&format!("{wanted:?} in the log"), async || {
            self.log().contains(wanted)
        })
        .await;
    }

    /// The port that follows `before` and an address in the log.
    pub async fn port(&mut self, before: &str) -> u16 {
        eventually("a port in the log", async || {
            assert!(self.child.try_wait().unwrap().is_none(), "it exited");
            let log = self.log();
            let (address, _) = log.split_once(before)?.1.split_once(char::is_whitespace)?;
            address.rsplit_once(':')?.1.parse().ok()
        })
        .await
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the exit", async || self.child.try_wait().unwrap())
            .await
            .code()
    }

    pub fn resident_kib(&self) -> u32 {
        resident_kib(self.id())
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id()))
            .unwrap()
            .count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- the end of a log\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(1500))..]
            );
        }
    }
}

pub fn resident_kib(id: u32) -> u32 {
    let summary = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).unwrap();
    summary
        .split_once("Rss:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn command(pki: &Pki, program: &Path, arguments: &[impl AsRef<str>]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments.iter().map(AsRef::as_ref))
        .current_dir(pki.path(""))
        .stdin(Stdio::null());
    // Nothing may find the developer's own cluster, or a proxy.
    command
        .env("HOME", pki.path(""))
        .env_remove("KUBECONFIG")
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env("NO_PROXY", "*");
    command
}

pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }
}

pub fn run(pki: &Pki, program: impl AsRef<Path>, arguments: &[impl AsRef<str>]) -> Output {
    let output = command(pki, program.as_ref(), arguments).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
