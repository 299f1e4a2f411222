use std::fs;

use http::HeaderMap;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::cluster::{apiservers::ApiServers, test_server::kubeconfig};

const SERVER: &str = "https://127.0.0.1:6443";

/// A folder with `tls.crt`, `tls.key` and `token`.
struct Folder {
    dir: TempDir,
    certificate: String,
    key: String,
}

impl Folder {
    fn new() -> Self {
        let generated = rcgen::generate_simple_self_signed(["a".into()]).unwrap();
        let folder = Self {
            dir: tempfile::tempdir().unwrap(),
            certificate: generated.cert.pem(),
            key: generated.signing_key.serialize_pem(),
        };

        folder.write("tls.crt", &folder.certificate);
        folder.write("tls.key", &folder.key);
        folder.write("token", "from-file\r\n");
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    fn load_text(&self, content: impl AsRef<[u8]>) -> Result<Access, Error> {
        let source = Source::Kubeconfig {
            path: Some(self.write("kubeconfig", content)),
            context: None,
        };

        Access::load(&source, Attendance::Unattended)
    }

    fn load(&self, cluster: &Value, user: &Value) -> Access {
        self.load_text(kubeconfig(cluster, user)).unwrap()
    }

    fn credential(&self, user: &Value) -> Arc<Credential> {
        fixed(&self.load(&json!({"server": SERVER}), user))
    }
}

fn fixed(access: &Access) -> Arc<Credential> {
    let Credentials::Fixed(credential) = &access.credentials else {
        panic!("a plugin would run");
    };

    credential.clone()
}

fn trusted_certificates(access: &Access) -> usize {
    let TrustSpec::Bundle(bundle) = &access.roots else {
        return 0;
    };

    pem::bundle(bundle).unwrap().len()
}

fn wrapped_base64(content: &str) -> String {
    let encoded = BASE64_STANDARD.encode(content).into_bytes();
    let lines: Vec<_> = encoded.chunks(64).map(String::from_utf8_lossy).collect();

    lines.join("\r\n") + "\n"
}

#[test]
fn an_empty_or_null_field_is_unset() {
    let folder = Folder::new();

    for unset in [json!(""), json!(null)] {
        let mut cluster = json!({"server": SERVER, "certificate-authority": "tls.crt"});
        for field in ["certificate-authority-data", "tls-server-name", "proxy-url"] {
            cluster[field] = unset.clone();
        }

        let mut user = json!({"client-certificate": "tls.crt", "client-key": "tls.key"});
        let fields = "client-certificate-data client-key-data token tokenFile username password as";
        for field in fields.split(' ') {
            user[field] = unset.clone();
        }

        let access = folder.load(&cluster, &user);
        assert_eq!(trusted_certificates(&access), 1);
        assert!(access.proxy.is_none());
        assert!(access.server_name.is_none());
        assert!(fixed(&access).identity.is_some());
        assert_eq!(fixed(&access).headers, HeaderMap::new());
    }
}

#[test]
fn data_may_be_wrapped_and_wins_over_a_file() {
    let folder = Folder::new();
    let cluster = json!({
        "server": SERVER,
        "certificate-authority": "absent.crt",
        "certificate-authority-data": wrapped_base64(&folder.certificate),
    });
    let user = json!({
        "client-certificate-data": wrapped_base64(&folder.certificate),
        "client-key-data": wrapped_base64(&folder.key),
    });

    let access = folder.load(&cluster, &user);
    assert_eq!(trusted_certificates(&access), 1);
    assert!(fixed(&access).identity.is_some());
}

#[test]
fn the_sound_blocks_of_an_authority_count() {
    let folder = Folder::new();
    let sound = &folder.certificate;
    let damaged = "-----BEGIN CERTIFICATE-----\n%%%\n-----END CERTIFICATE-----\n";
    let cluster = json!({"server": SERVER, "certificate-authority": "ca.crt"});

    for bundle in [
        format!("{sound}{damaged}{sound}"),
        format!("{}{sound}", sound.trim()),
        sound.replace('\n', " ").repeat(2),
    ] {
        folder.write("ca.crt", bundle);
        assert_eq!(trusted_certificates(&folder.load(&cluster, &json!({}))), 2);
    }

    folder.write("ca.crt", damaged);
    assert!(folder.load_text(kubeconfig(&cluster, &json!({}))).is_err());
}

const UNTIDY: &str = r#"
current-context: gone
current-context: 1
preferences: null
clusters:
- null
- {name: gone, cluster: null}
- {name: broken, cluster: {server: "", certificate-authority: absent, extensions: [{}]}}
- {name: used, cluster: {server: "https://127.0.0.1:6443/", extensions: null}}
contexts:
- {name: blank}
- {name: no-cluster, context: {namespace: apis}}
- {context: {cluster: null, user: null}}
- name: 1
  context:
    cluster: used
    user: used
users:
- {name: old, user: {auth-provider: {name: oidc, config: null}}}
- {name: half, user: {exec: {args: null, env: [{name: A}], interactiveMode: ""}}}
- {name: used, user: {token: 007, as-groups: null, as-user-extra: {a: null}, exec: null}}
"#;

#[test]
fn an_untidy_file_loads_however_it_was_saved() {
    let folder = Folder::new();
    let windows = format!("\u{feff}{}", UNTIDY.replace('\n', "\r\n"));

    for content in [
        UNTIDY.as_bytes().to_vec(),
        format!("---\n---{UNTIDY}---\n").into_bytes(),
        windows.as_bytes().to_vec(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        let access = folder.load_text(content).unwrap();

        assert_eq!(access.server.to_string(), "127.0.0.1:6443");
        assert_eq!(fixed(&access).headers["authorization"], "Bearer 007");
    }
}

#[test]
fn the_first_credential_that_works_is_used() {
    let folder = Folder::new();
    folder.write("empty", "");

    for (user, expected) in [
        (
            json!({"token": "a", "tokenFile": "token"}),
            "Bearer from-file",
        ),
        (json!({"token": "a", "tokenFile": "absent"}), "Bearer a"),
        (json!({"token": "a", "tokenFile": "empty"}), "Bearer a"),
        (json!({"token": "a", "client-key": "absent"}), "Bearer a"),
        (
            json!({"token": "a", "exec": {"command": "false"}}),
            "Bearer a",
        ),
        (json!({"token": "a", "username": "b"}), "Bearer a"),
        (json!({"username": "a", "password": "b"}), "Basic YTpi"),
    ] {
        assert_eq!(folder.credential(&user).headers["authorization"], expected);
    }

    let beside_plugin = json!({
        "client-certificate": "tls.crt",
        "client-key": "tls.key",
        "exec": {"command": "false"},
    });
    assert!(folder.credential(&beside_plugin).identity.is_some());
}

#[test]
fn a_token_file_that_is_missing_for_now_is_still_followed() {
    let folder = Folder::new();
    let user = json!({"token": "a", "tokenFile": "later"});

    let access = folder.load(&json!({"server": SERVER}), &user);
    assert!(access.files.contains(&folder.dir.path().join("later")));
}

#[test]
fn a_token_file_that_is_lost_leaves_its_last_token() {
    let folder = Folder::new();
    let load = |file: &str| {
        let user = json!({"token": "inline", "tokenFile": file});
        folder.load(&json!({"server": SERVER}), &user)
    };

    let apiservers = ApiServers::new(load("token"), Vec::new());
    let reload = |file| {
        apiservers.reload(load(file));
        fixed(&apiservers.link.load().access).headers["authorization"].clone()
    };

    fs::remove_file(folder.dir.path().join("token")).unwrap();
    assert_eq!(reload("token"), "Bearer from-file");

    folder.write("token", "");
    assert_eq!(reload("token"), "Bearer from-file");

    folder.write("token", "rotated");
    assert_eq!(reload("token"), "Bearer rotated");
    assert_eq!(reload("never-read"), "Bearer inline");
}

#[test]
fn a_name_may_look_like_a_huge_number() {
    let content = UNTIDY.replace("namespace: apis", "namespace: 1234e567");
    let content = content.replace("extensions: [{}]", "extensions: [{extension: {a: 1e999}}]");

    Folder::new().load_text(content).unwrap();
}

#[test]
fn a_user_may_impersonate() {
    let user = json!({
        "as": "carol",
        "as-uid": "1",
        "as-groups": ["dev", "qa"],
        "as-user-extra": {"example.com/scope": ["all"]},
    });
    let headers = &Folder::new().credential(&user).headers;

    assert_eq!(headers["impersonate-user"], "carol");
    assert_eq!(headers["impersonate-uid"], "1");
    assert_eq!(headers.get_all("impersonate-group").iter().count(), 2);
    assert_eq!(headers["impersonate-extra-example.com%2fscope"], "all");
}

#[test]
fn the_apiserver_flag_replaces_the_path_and_keeps_the_proxy() {
    let folder = Folder::new();
    let cluster = json!({"server": "127.0.0.1/k8s/one/", "proxy-url": "socks5://127.0.0.1:1080"});
    let other = Address::from_url("https://127.0.0.2").unwrap();

    for (overrides, path) in [(Vec::new(), Some("/k8s/one")), (vec![other], None)] {
        let apiservers = ApiServers::new(folder.load(&cluster, &json!({})), overrides);
        let link = apiservers.link.load();
        let spec = &link.endpoints.iter().next().unwrap().peer.spec;

        assert_eq!(spec.path_prefix.as_deref(), path);
        assert!(spec.proxy.is_some());
    }
}

#[test]
fn a_list_of_files_is_merged_and_the_first_entry_wins() {
    let folder = Folder::new();
    let first = "{current-context: '', users: [{name: test, user: {tokenFile: token}}]}";
    let second = kubeconfig(&json!({"server": SERVER}), &json!({"token": "second"}));
    let absent = folder.dir.path().join("absent");

    let paths = vec![
        absent.clone(),
        "/dev/null".into(),
        folder.write("first", first),
        folder.write("second", second),
    ];
    let selection = Kubeconfig::read_all(paths).unwrap().select(None).unwrap();
    let access = Access::new(&selection, Attendance::Attended).unwrap();
    assert_eq!(fixed(&access).headers["authorization"], "Bearer from-file");

    assert!(Kubeconfig::read_all(vec![absent]).is_err());
}

#[test]
fn no_error_quotes_a_secret() {
    let folder = Folder::new();
    let with_user = |user| kubeconfig(&json!({"server": SERVER}), &user);
    let with_cluster = |cluster| kubeconfig(&cluster, &json!({}));

    for content in [
        "hush".to_owned(),
        "users:\n- user: {token: hush\n  name: [".to_owned(),
        "users: [{user: {token: *hush}}]".to_owned(),
        with_user(json!("hush")),
        with_user(json!({"token": ["hush"]})),
        with_user(json!({"token": "hush\nhush"})),
        with_user(json!({"exec": {"provideClusterInfo": "hush"}})),
        with_user(json!({"client-certificate": "tls.crt", "client-key-data": "hush!"})),
        with_cluster(json!({"server": "http://me:hush@127.0.0.1"})),
        with_cluster(json!({"server": SERVER, "proxy-url": "ftp://me:hush@127.0.0.1"})),
    ] {
        let error = folder.load_text(&content).err().expect(&content);

        assert!(!format!("{error} {error:?}").contains("hush"), "{error}");
    }
}
