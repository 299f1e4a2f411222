//! `--config`. Each key is a flag's name in camel case and is turned into that flag, so that the
//! two can never differ.

use std::{
    ffi::OsString,
    fmt, io,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, parser::ValueSource};
use serde_json::{Map, Value};

use crate::{
    api::{api_route::API_VERSION, names},
    config::Settings,
    net::file,
    source::documents,
};

const KIND: &str = "Config";

/// A valid file nests two levels deep. The rest lets a wrong value be reported under its key.
const MAX_DEPTH: usize = 8;

/// The one flag for which an empty list says something else than no list.
const ALLOWED_NAMES: &str = "requestheader-allowed-names";

/// Everything that is wrong with a config file, a line for each problem.
#[derive(Debug, thiserror::Error)]
pub(super) struct Error {
    path: PathBuf,
    problems: Vec<Problem>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            write!(f, "--config {}: {problem}", self.path.display())?;
        }

        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Parse(documents::Error),
    #[error(
        "must be one YAML document that starts with `apiVersion: {API_VERSION}` and `kind: {KIND}`"
    )]
    NotOneDocument,
    #[error("{key} must be {expected:?}")]
    WrongType {
        key: &'static str,
        expected: &'static str,
    },
    #[error("unknown key {key:?}{suggestion}")]
    UnknownKey { key: String, suggestion: String },
    #[error("{key}: {fault}")]
    Value { key: String, fault: InvalidValue },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidValue {
    #[error("takes one value, not a list")]
    List,
    #[error("{0} is not a value for it; put a string in quotes")]
    NotText(Value),
    #[error("{}", first_paragraph(.0))]
    Refused(clap::Error),
}

/// The flags of `serve`, without the words that precede them.
pub(super) fn serve_command() -> Command {
    Settings::augment_args(Command::new("serve").no_binary_name(true))
}

/// The flags that the file stands for, less those in `given`.
pub(super) fn arguments(path: &Path, given: &ArgMatches) -> Result<Vec<OsString>, Error> {
    let failed = |problems| Error {
        path: path.into(),
        problems,
    };
    let is_given = |flag: &Arg| {
        let source = given.value_source(flag.get_id().as_str());
        source == Some(ValueSource::CommandLine)
    };

    let text = file::read_text(path).map_err(|error| failed(vec![Problem::Read(error)]))?;
    let folder = path.parent().unwrap_or(path);

    translate(&text, folder, is_given).map_err(failed)
}

/// A key is checked even if its flag is given. Relative paths start at `folder`.
pub(super) fn translate(
    text: &str,
    folder: &Path,
    is_given: impl Fn(&Arg) -> bool,
) -> Result<Vec<OsString>, Vec<Problem>> {
    let mut document = only_document(text).map_err(|problem| vec![problem])?;

    let mut problems = Vec::new();
    for (key, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        if document.remove(key).is_none_or(|value| value != expected) {
            problems.push(Problem::WrongType { key, expected });
        }
    }

    let command = serve_command();
    let known: Vec<_> = command.get_arguments().filter_map(Setting::of).collect();

    let mut arguments = Vec::new();
    for (key, value) in document {
        let Some(setting) = known.iter().find(|setting| setting.key == key) else {
            let known_keys = known.iter().map(|setting| setting.key.as_str());
            let suggestion = names::suggestion(&key, known_keys);
            problems.push(Problem::UnknownKey { key, suggestion });
            continue;
        };

        match setting.arguments(&value, folder) {
            Err(fault) => problems.push(Problem::Value { key, fault }),
            Ok(_) if is_given(setting.flag) => {}
            Ok(translated) => arguments.extend(translated),
        }
    }

    if problems.is_empty() {
        Ok(arguments)
    } else {
        Err(problems)
    }
}

fn only_document(text: &str) -> Result<Map<String, Value>, Problem> {
    let mut documents = documents::parse(text, MAX_DEPTH).map_err(Problem::Parse)?;

    match documents.pop() {
        Some(Value::Object(keys)) if documents.is_empty() => Ok(keys),
        _ => Err(Problem::NotOneDocument),
    }
}

/// A flag that a config file may set.
struct Setting<'a> {
    key: String,
    flag_name: &'a str,
    flag: &'a Arg,
}

impl<'a> Setting<'a> {
    fn of(flag: &'a Arg) -> Option<Self> {
        let flag_name = flag.get_long()?;
        if flag_name == "config" {
            return None;
        }

        Some(Self {
            key: camel_case(flag_name),
            flag_name,
            flag,
        })
    }

    fn is_repeatable(&self) -> bool {
        matches!(self.flag.get_action(), ArgAction::Append)
    }

    fn is_path(&self) -> bool {
        let names = self.flag.get_value_names().unwrap_or_default();

        names.iter().any(|name| name == "FILE" || name == "PATH")
    }

    fn arguments(&self, value: &Value, folder: &Path) -> Result<Vec<OsString>, InvalidValue> {
        let empty_text = [Value::from("")];
        let items: &[Value] = match value {
            Value::Null => &[],
            Value::Array(_) if !self.is_repeatable() => return Err(InvalidValue::List),
            Value::Array(items) if items.is_empty() && self.flag_name == ALLOWED_NAMES => {
                &empty_text
            }
            Value::Array(items) => items,
            one => std::slice::from_ref(one),
        };

        items
            .iter()
            .map(|item| self.argument(item, folder))
            .collect()
    }

    fn argument(&self, value: &Value, folder: &Path) -> Result<OsString, InvalidValue> {
        let mut argument = OsString::from(format!("--{}=", self.flag_name));
        match value {
            Value::String(text) if self.is_path() && !matches!(text.as_str(), "-" | "") => {
                argument.push(folder.join(text));
            }
            Value::String(text) => argument.push(text),
            Value::Bool(_) | Value::Number(_) if !self.is_path() => {
                argument.push(value.to_string());
            }
            _ => return Err(InvalidValue::NotText(value.clone())),
        }

        // Tried alone, so that a refusal can name its key.
        serve_command()
            .try_get_matches_from([&argument])
            .map_err(InvalidValue::Refused)?;

        Ok(argument)
    }
}

fn camel_case(flag_name: &str) -> String {
    let mut words = flag_name.split('-');
    let mut key = words.next().unwrap_or_default().to_owned();

    for word in words {
        let (initial, rest) = word.split_at(1);
        key.push_str(&initial.to_uppercase());
        key.push_str(rest);
    }

    key
}

/// clap's message on one line, without the advice on usage that follows it.
fn first_paragraph(error: &clap::Error) -> String {
    let rendered = error.to_string();
    let lines: Vec<_> = rendered
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect();

    lines.join(" ").trim_start_matches("error: ").to_owned()
}
