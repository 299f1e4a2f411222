//! Go's duration syntax, without negative values.

use std::time::Duration;

/// Go's own limit, about 292 years, which also keeps sums with an `Instant` from overflowing.
const MAX: Duration = Duration::from_nanos(i64::MAX as u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration such as 500ms, 30s or 1h30m")]
pub(crate) struct InvalidDuration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration above zero, such as 500ms, 30s or 1h30m")]
pub(crate) struct NotPositive;

/// Parses a duration that may not be negative.
pub(crate) fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    // kube is laxer than Go at both ends: it takes "", "+", "+-1s" and "1s0".
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let has_sign = unsigned.starts_with(['+', '-']);
    let lacks_unit = unsigned != "0" && !unsigned.ends_with(char::is_alphabetic);
    if has_sign || lacks_unit {
        return Err(InvalidDuration);
    }

    let parsed: kube::core::Duration = unsigned.parse().map_err(|_| InvalidDuration)?;
    if parsed > MAX {
        return Err(InvalidDuration);
    }

    Ok(parsed.into())
}

pub(crate) fn positive(text: &str) -> Result<Duration, NotPositive> {
    match parse(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(NotPositive),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn takes_what_go_takes() {
        for (text, millis) in [
            ("0", 0),
            ("+0", 0),
            ("1.5s", 1500),
            (".5s", 500),
            ("1.s", 1000),
            ("1h1m", 3_660_000),
            ("+2000us", 2),
            ("2000\u{b5}s", 2),
            ("2000\u{3bc}s", 2),
            ("2000000ns", 2),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_a_missing_or_unknown_part() {
        for text in [
            "", "5", "s", "1d", "1 s", ".s", "1e3s", "1s2", "1s0", "infs",
        ] {
            assert_eq!(parse(text), Err(InvalidDuration), "{text}");
        }
    }

    #[test]
    fn refuses_any_sign_but_one_leading_plus() {
        for text in ["+", "-", "-1s", "++1s", "+-1s", "1s-1s", "1s+1s"] {
            assert_eq!(parse(text), Err(InvalidDuration), "{text}");
        }
    }

    #[test]
    fn refuses_what_overflows_in_go() {
        assert!(parse("2562047h").is_ok());

        let infinite = "9".repeat(400) + "h";
        let overflowing_sum = "10000000000000000000s".repeat(2);
        for text in ["2562048h", "9999999h", &infinite, &overflowing_sum] {
            assert_eq!(parse(text), Err(InvalidDuration), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn parts_add_up(hours in 0..100u64, minutes in 0..100u64, seconds in 0..100u64) {
            let expected = Duration::from_secs(hours * 3600 + minutes * 60 + seconds);

            prop_assert_eq!(parse(&format!("{hours}h{minutes}m{seconds}s")), Ok(expected));
        }
    }
}
