//! Boolean flags as Go programs take them: `--flag`, or `--flag=false`.

use clap::{Arg, ArgAction};

#[derive(Debug, thiserror::Error)]
#[error("expected true or false")]
struct InvalidBool;

/// Lets `#[arg(go_bool = DEFAULT)]` declare such a flag.
pub(crate) trait GoBool {
    fn go_bool(self, default: bool) -> Self;
}

impl GoBool for Arg {
    fn go_bool(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .required(false)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value(default.to_string())
            .value_parser(parse)
    }
}

fn parse(text: &str) -> Result<bool, InvalidBool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(InvalidBool),
    }
}
