//! `--config`. Each key is a flag's name in camel case and is turned into that flag, so that the two
//! can never differ.

use std::{ffi::OsString, path::Path};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, parser::ValueSource};
use serde_json::Value;

use crate::{
    api::{api_route::API_VERSION, names},
    app::Error,
    config::Settings,
    net::file,
    source::documents,
};

const KIND: &str = "Config";

pub(super) fn serve_command() -> Command {
    Settings::augment_args(Command::new("serve").no_binary_name(true))
}

pub(super) fn key_of(flag: &str) -> String {
    let mut words = flag.split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| {
        key + &word[..1].to_uppercase() + &word[1..]
    })
}

/// The flags that the file stands for, less those in `given`.
pub(super) fn arguments(path: &Path, given: &ArgMatches) -> Result<Vec<OsString>, Error> {
    let failed = |problem: &str| format!("--config {}: {problem}", path.display());
    let text = file::read_text(path).map_err(|error| Error(failed(&error.to_string())))?;
    let is_given =
        |flag: &Arg| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let translated = translate(&text, path.parent().unwrap_or(path), is_given);
    translated.map_err(|problems| {
        Error(
            problems
                .iter()
                .map(|problem| failed(problem))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    })
}

pub(crate) fn translate(
    text: &str,
    folder: &Path,
    is_given: impl Fn(&Arg) -> bool,
) -> Result<Vec<OsString>, Vec<String>> {
    let Ok([Value::Object(mut keys)]) =
        <[Value; 1]>::try_from(documents::parse(text, 8).map_err(|error| vec![error])?)
    else {
        return Err(vec![format!(
            "must be one YAML document that starts with `apiVersion: {API_VERSION}` and `kind: {KIND}`"
        )]);
    };
    let (mut arguments, mut problems) = (Vec::new(), Vec::new());
    for (key, wanted) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        if keys.remove(key).is_none_or(|value| value != wanted) {
            problems.push(format!("{key} must be {wanted:?}"));
        }
    }
    let command = serve_command();
    let flags: Vec<_> = command
        .get_arguments()
        .filter_map(|flag| {
            Some((
                key_of(flag.get_long().filter(|name| *name != "config")?),
                flag,
            ))
        })
        .collect();
    for (key, value) in &keys {
        let Some((_, flag)) = flags.iter().find(|(known, _)| known == key) else {
            problems.push(format!(
                "unknown key {key:?}{}",
                names::suggestion(key, flags.iter().map(|(known, _)| &**known))
            ));
            continue;
        };
        match as_flags(flag, value, folder) {
            Err(problem) => problems.push(format!("{key}: {problem}")),
            Ok(_) if is_given(flag) => {}
            Ok(flags) => arguments.extend(flags),
        }
    }
    if problems.is_empty() {
        Ok(arguments)
    } else {
        Err(problems)
    }
}

fn as_flags(flag: &Arg, value: &Value, folder: &Path) -> Result<Vec<OsString>, String> {
    let empty = [Value::from("")];
    let values = match value {
        Value::Null => &[][..],
        Value::Array(_) if !matches!(flag.get_action(), ArgAction::Append) => {
            return Err("takes one value, not a list".into());
        }
        // For this one, an empty list says something else than no list.
        Value::Array(items)
            if items.is_empty() && flag.get_long() == Some("requestheader-allowed-names") =>
        {
            &empty
        }
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    };
    let is_path = flag
        .get_value_names()
        .is_some_and(|names| names.iter().any(|name| name == "FILE" || name == "PATH"));
    let as_flag = |value: &Value| {
        let mut argument = OsString::from(format!("--{}=", flag.get_long().unwrap_or_default()));
        match value {
            Value::String(text) if is_path && !matches!(text.as_str(), "-" | "") => {
                argument.push(folder.join(text));
            }
            Value::String(text) => argument.push(text),
            Value::Bool(_) | Value::Number(_) if !is_path => argument.push(value.to_string()),
            _ => {
                return Err(format!(
                    "{value} is not a value for it; put a string in quotes"
                ));
            }
        }
        serve_command()
            .try_get_matches_from([&argument])
            .map(|_| argument)
            .map_err(|error| {
                let rendered = error.to_string();
                let lines: Vec<_> = rendered
                    .lines()
                    .take_while(|line| !line.is_empty())
                    .map(str::trim)
                    .collect();
                lines.join(" ").trim_start_matches("error: ").to_owned()
            })
    };
    values.iter().map(as_flag).collect()
}
