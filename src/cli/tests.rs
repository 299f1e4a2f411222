use std::{fmt::Write, path::Path};

use proptest::prelude::*;

use super::{config_file::*, *};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn flag_reference() -> String {
    let mut text =
        "# Flags of `portico serve`\n\nIn a [config file](configuration.md), each flag is a key in camel case.\n"
            .to_owned();
    let (command, mut section) = (serve_command(), None);
    for flag in command.get_arguments() {
        let heading = flag.get_help_heading().unwrap_or("General");
        if section.replace(heading) != Some(heading) {
            write!(
                text,
                "\n## {heading}\n\n| Flag | Default | Meaning |\n|---|---|---|\n"
            )
            .unwrap();
        }
        let choices: Vec<_> = flag
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        let value = if choices.is_empty() {
            flag.get_value_names().unwrap()[0].to_string()
        } else {
            choices.join("\\|")
        };
        let default = flag
            .get_default_values()
            .first()
            .map(|value| format!("`{}`", value.display()))
            .unwrap_or_default();
        writeln!(
            text,
            "| `--{}={value}` | {default} | {}. |",
            flag.get_long().unwrap(),
            flag.get_help().unwrap()
        )
        .unwrap();
    }
    text
}

#[test]
fn the_flag_reference_is_true() {
    Cli::command().debug_assert();
    let path = Path::new(ROOT).join("docs/flags.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, flag_reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == flag_reference(),
        "run `UPDATE_DOCS=1 cargo test --lib flag_reference`"
    );
}

#[test]
fn the_example_configs_load() {
    for name in ["alone", "front", "behind"] {
        let arguments = [
            "portico",
            "serve",
            "--config",
            &format!("{ROOT}/config/{name}.yaml"),
        ]
        .map(Into::into);
        let Command::Serve(settings) = parse(arguments.into()).unwrap() else {
            panic!("not serve")
        };
        assert_eq!(settings.serving.secure_port, 8443);
        assert!(settings.routing.manifests.iter().all(|path| path.exists()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

    #[test]
    fn a_key_means_what_its_flag_does(zone in "[ -~]{1,12}", port: u16, anonymous: bool) {
        let text = serde_json::json!({"apiVersion": "portico/v1", "kind": "Config", "zone": zone, "securePort": port, "anonymousAuth": anonymous});
        let flags = translate(&text.to_string(), Path::new(""), |_| false).unwrap();
        let settings = Settings::from_arg_matches(&serve_command().get_matches_from(flags)).unwrap();
        prop_assert_eq!((settings.routing.zone, settings.serving.secure_port, settings.callers.anonymous_auth), (Some(zone), port, anonymous));
    }
}
