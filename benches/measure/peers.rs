//! The servers of a run. The peers verify the backend, present a client certificate and set one header,
//! with a worker for each core. Only on their second port do they check a caller.

use std::{net::SocketAddr, sync::Arc};

use crate::{
    load::Target,
    support::{
        control_plane::POD_IP,
        pki::Pki,
        process::{Process, free_port},
        site::{PROXY, SERVE, Site},
        until,
    },
};

pub struct Proxy {
    _process: Process,
    pub target: Target,
    /// Where client certificates are verified.
    pub mutual_port: u16,
}

async fn proxy(process: Process, [port, mutual_port]: [u16; 2]) -> Proxy {
    until("a listener", async || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    })
    .await;
    Proxy {
        target: Target {
            id: process.id(),
            port,
        },
        _process: process,
        mutual_port,
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// `variable` is the environment variable that names the binary.
pub async fn portico(pki: &Arc<Pki>, variable: &str, flags: &[&str]) -> Proxy {
    pki.write("manifests/none.yaml", "");
    let process = Process::start(
        pki,
        std::env::var(variable).unwrap(),
        &[&SERVE[..], &PROXY, flags].concat(),
    );
    let site = Site::of(pki.clone(), process).await;
    site.anonymous().wait_for("/readyz", 200).await;
    proxy(site.process, [site.port; 2]).await
}

fn nginx(pki: &Pki, workers: usize, http: &str) -> Process {
    let name = format!("nginx-{:x}", fastrand::u32(..));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {name}-{kind};"))
        .join("\n");
    let config = format!(
        "user root; daemon off; pid {name}.pid; worker_processes {workers};
         events {{ worker_connections 16384; }}
         http {{
           {folders}
           http2 on; access_log off; keepalive_requests 1000000000; keepalive_timeout 1h;
           ssl_prefer_server_ciphers on; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
           {http}
         }}"
    );
    pki.write(&name, config);
    Process::start(
        pki,
        std::env::var("NGINX").unwrap(),
        &[
            "-e",
            "stderr",
            "-p",
            pki.path("").to_str().unwrap(),
            "-c",
            &name,
        ],
    )
}

/// Serves any group: `small` is 1 KiB, `large` is 1 MiB, and `port` says which of its two addresses was asked.
pub async fn origin(pki: &Pki) -> (Proxy, [SocketAddr; 2]) {
    pki.server("origin", "backend-ca", &["*.apis.svc"], |_| {});
    pki.write("large", vec![b'x'; 1 << 20]);
    let (ports, small) = ([free_port(), free_port()], "x".repeat(1024));
    let server = format!(
        "server {{
           listen {} ssl backlog=4096; listen {} ssl; ssl_certificate origin.crt; ssl_certificate_key origin.key;
           location ~ /small$ {{ return 200 {small}; }}
           location ~ /large$ {{ root .; try_files /large =404; }}
           location ~ /port$ {{ return 200 $server_port; }}
           location ~ /v1$ {{ return 200 '{{\"resources\": []}}'; }}
           location / {{ return 404; }}
         }}",
        ports[0], ports[1]
    );
    (
        proxy(nginx(pki, 1, &server), ports).await,
        ports.map(|port| (POD_IP, port).into()),
    )
}

pub async fn nginx_proxy(pki: &Pki, [fast, idle]: [SocketAddr; 2]) -> Proxy {
    let ports = [free_port(), free_port()];
    let route = |name| {
        format!(
            "location /apis/{name}.example.com/ {{ proxy_pass https://{name}; proxy_ssl_name {name}.apis.svc; }}"
        )
    };
    let routes = route("fast") + &route("idle");
    let http = format!(
        "upstream fast {{ server {fast}; keepalive 256; keepalive_requests 1000000000; }}
         upstream idle {{ server {idle}; }}
         ssl_certificate serving.crt; ssl_certificate_key serving.key;
         proxy_http_version 1.1; proxy_buffering off; proxy_buffer_size 32k; proxy_buffers 8 32k; proxy_read_timeout 1h;
         proxy_set_header Connection ''; proxy_set_header X-Remote-User bob;
         proxy_ssl_verify on; proxy_ssl_trusted_certificate backend-ca.crt; proxy_ssl_server_name on;
         proxy_ssl_certificate proxy.crt; proxy_ssl_certificate_key proxy.key;
         server {{ listen 127.0.0.1:{} ssl reuseport; {routes} }}
         server {{ listen 127.0.0.1:{} ssl; ssl_verify_client on; ssl_client_certificate ca.crt; {routes} }}",
        ports[0], ports[1]
    );
    proxy(nginx(pki, cores(), &http), ports).await
}

/// `policy` is an option of `chrt`.
pub async fn haproxy(pki: &Pki, [fast, idle]: [SocketAddr; 2], policy: &str) -> Proxy {
    for name in ["serving", "proxy"] {
        pki.write(
            &format!("{name}.pem"),
            pki.read(&format!("{name}.crt")) + &pki.read(&format!("{name}.key")),
        );
    }
    let (ports, name) = ([free_port(), free_port()], format!("haproxy{policy}"));
    let upstream = "ssl alpn h2 crt proxy.pem ca-file backend-ca.crt verifyhost";
    let config = format!(
        "global
           maxconn 9000
           nbthread {}
           ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
         defaults
           mode http
           timeout connect 10s
           timeout client 1h
           timeout server 1h
           http-reuse always
         frontend callers
           bind 127.0.0.1:{} ssl alpn h2,http/1.1 crt serving.pem
           bind 127.0.0.1:{} ssl alpn h2,http/1.1 crt serving.pem ca-file ca.crt verify required
           http-request set-header X-Remote-User bob
           use_backend idle if {{ path_beg /apis/idle.example.com/ }}
           default_backend fast
         backend fast
           server origin {fast} {upstream} fast.apis.svc
         backend idle
           server origin {idle} {upstream} idle.apis.svc\n",
        cores(),
        ports[0],
        ports[1]
    );
    pki.write(&name, config);
    proxy(
        Process::start(pki, "chrt", &[policy, "0", "haproxy", "-db", "-f", &name]),
        ports,
    )
    .await
}
