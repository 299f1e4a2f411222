//! Selectors that Go takes, and selectors that it refuses.

use proptest::prelude::*;

use super::*;

fn show(parsed: Option<Vec<Requirement>>) -> String {
    let Some(requirements) = parsed else {
        return "error".into();
    };

    let show_term = |term: &Requirement| {
        let values = term.values.join("|");
        format!("{} {:?} {values}", term.key, term.operator)
    };
    let terms: Vec<_> = requirements.iter().map(show_term).collect();
    terms.join("; ")
}

#[test]
fn label_grammar() {
    for (selector, parsed) in [
        ("", ""),
        ("b=1, a != 2", "a NotIn 2; b In 1"),
        ("a,!b", "a Exists ; b DoesNotExist "),
        ("in in (z,in,z)", "in In in|z"),
        ("a notin (x,)", "a NotIn |x"),
        ("a in ()", "a In "),
        ("a=,b>3", "a In ; b GreaterThan 3"),
    ] {
        assert_eq!(show(labels(selector)), parsed, "{selector}");
    }

    for selector in [
        "a,",
        ",a",
        "a=b=c",
        "a b",
        "!a=b",
        "a>x",
        "a in (x",
        "a in (x,,)",
        "a=é",
        "(",
        "a\0",
    ] {
        assert_eq!(show(labels(selector)), "error", "{selector}");
    }
}

#[test]
fn field_grammar() {
    assert_eq!(show(fields(r"b==1,,a!=x\,y\\")), r"a NotIn x,y\; b In 1");

    for selector in ["a", "a=b=c", r"a=\x", r"a=\"] {
        assert_eq!(show(fields(selector)), "error", "{selector}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_escaped_field_value_comes_back(value in r"[a-c,=\\!é ]{0,8}") {
        let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let requirements = fields(&format!("k={escaped}")).unwrap();

        prop_assert_eq!(&requirements[0].values, &[value]);
    }

    #[test]
    fn spacing_does_not_change_a_label_selector(
        words in prop::collection::vec("a|b|in|notin|,|\\(|\\)|!=|1", 0..9),
    ) {
        let narrow = words.join(" ");
        let wide = format!("\t{}\n", words.join("  "));

        prop_assert_eq!(labels(&narrow), labels(&wide));
    }
}
