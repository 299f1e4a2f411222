//! Go's duration syntax. Written here because the crates for it differ from Go on fractions and units.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration such as 500ms, 30s or 1h30m")]
pub(crate) struct InvalidDuration;

/// Parses a duration that may not be negative.
pub(crate) fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).ok_or(InvalidDuration)?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return Err(InvalidDuration),
        };
        nanoseconds += number.parse::<f64>().map_err(|_| InvalidDuration)? * scale;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    // Go's own limit, about 292 years, which also keeps sums with an `Instant` from overflowing.
    if nanoseconds >= 9.223e18 {
        return Err(InvalidDuration);
    }
    Duration::try_from_secs_f64(nanoseconds / 1e9).map_err(|_| InvalidDuration)
}

pub(crate) fn positive(text: &str) -> Result<Duration, &'static str> {
    parse(text)
        .ok()
        .filter(|time| !time.is_zero())
        .ok_or("expected a duration above zero, such as 500ms, 30s or 1h30m")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn go_syntax() {
        for (text, millis) in [
            ("0", 0),
            ("1.5s", 1500),
            (".5s", 500),
            ("1h1m", 3_660_000),
            ("+2000us", 2),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in [
            "", "5", "s", "1d", "1 s", "-1s", ".s", "1e3s", "1s2", "9999999h",
        ] {
            assert_eq!(parse(text), Err(InvalidDuration), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn parts_add_up(hours in 0..100u64, minutes in 0..100u64, seconds in 0..100u64) {
            let parsed = parse(&format!("{hours}h{minutes}m{seconds}s"));
            prop_assert_eq!(parsed, Ok(Duration::from_secs(hours * 3600 + minutes * 60 + seconds)));
        }
    }
}
