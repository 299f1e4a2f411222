//! Reads the identity that a front proxy puts in a request's headers.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{
    authorities::published::IdentityHeaders,
    user::{User, UserInfo},
};
use crate::api::header;

/// The proxy named someone, in bytes that are not UTF-8.
pub(super) struct NotText;

/// `None` if the headers name nobody.
pub(super) fn relayed_user(
    headers: &HeaderMap,
    names: &IdentityHeaders,
) -> Result<Option<Arc<User>>, NotText> {
    let Some(username) = first_value(headers, &names.username)? else {
        return Ok(None);
    };

    Ok(Some(User::authenticated(UserInfo {
        username,
        uid: first_value(headers, &names.uid)?.unwrap_or_default(),
        groups: all_values(headers, &names.groups)?,
        extra: extra(headers, names)?,
    })))
}

fn first_value(headers: &HeaderMap, names: &[HeaderName]) -> Result<Option<String>, NotText> {
    let mut values = names.iter().filter_map(|name| headers.get(name));
    let first = values.find(|value| !value.is_empty());

    first.map(text).transpose()
}

fn all_values(headers: &HeaderMap, names: &[HeaderName]) -> Result<Vec<String>, NotText> {
    let values = names.iter().flat_map(|name| headers.get_all(name));

    values.filter(|value| !value.is_empty()).map(text).collect()
}

fn extra(
    headers: &HeaderMap,
    names: &IdentityHeaders,
) -> Result<BTreeMap<String, Vec<String>>, NotText> {
    let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();

    for prefix in &names.extra_prefixes {
        for (name, value) in headers {
            let Some(escaped) = name.as_str().strip_prefix(prefix.as_str()) else {
                continue;
            };

            let key = header::unescape_extra_key(escaped);
            extra.entry(key).or_default().push(text(value)?);
        }
    }

    Ok(extra)
}

fn text(value: &HeaderValue) -> Result<String, NotText> {
    header::text(value).map(str::to_owned).ok_or(NotText)
}
