//! Entry points for the targets in `fuzz/`. Compiled only by `cargo fuzz`.

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use rustls::pki_types::CertificateDer;

use crate::{
    api::{
        accept, attributes::Attributes, discovery, duration, header, selector, target::Target,
        version,
    },
    auth::{credentials, impersonate, token_file::TokenFile, user::User},
    net::{address::Address, file},
    source::manifest::Manifest,
    tls::{
        chain::{Chain, Usage},
        pem,
        roots::Roots,
    },
};

/// A request target on the first line, then headers.
pub fn request(data: &[u8]) {
    let mut lines = data.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    if let Ok(text) = str::from_utf8(first) {
        let _ = (
            selector::labels(text),
            selector::fields(text),
            duration::parse(text),
            version::rank(text),
            Address::from_url(text),
        );
        assert_eq!(
            header::unescape_extra_key(&header::escape_extra_key(text)),
            text
        );
    }
    if let Ok(uri) = http::Uri::try_from(first)
        && let Ok(target) = Target::parse(&uri)
        && let Ok(attributes) = Attributes::parse(&Method::GET, &target)
    {
        attributes.forbidden("user", "").into_response();
        // The query that is forwarded must ask for what was authorized.
        if let Some(query) = target.safe_query() {
            let forwarded = format!("{}?{query}", uri.path())
                .parse()
                .expect("a part of a valid URI");
            let forwarded = Target::parse(&forwarded).expect("the same path");
            assert_eq!(Attributes::parse(&Method::GET, &forwarded), Ok(attributes));
        }
    }
    let parse = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(&value[1..]).ok()?,
        ))
    };
    let headers: HeaderMap = lines.take(100).filter_map(parse).collect();
    let _ = (
        accept::clauses(&headers),
        credentials::bearer(&headers),
        credentials::websocket(&headers, http::Version::HTTP_11),
    );
    let _ = impersonate::requested(&headers).map(|wanted| wanted.map(User::authenticated));
}

/// A manifest, and a token file.
pub fn files(data: &[u8]) {
    if let Ok(text) = file::decode(data) {
        let _ = (Manifest::parse(&text, 64), TokenFile::parse(&text));
    }
}

/// What a backend sends as discovery or OpenAPI.
pub fn documents(data: &[u8]) {
    let _ = serde_json::from_slice::<discovery::GroupList>(data);
    if let Ok(list) = discovery::ResourceList::parse(data) {
        discovery::ResourceList::from_v2(String::new(), &list.into_v2());
    }
    crate::discovery::openapi::fuzz(data);
}

/// A leaf and then its root, in DER.
pub fn certificates(data: &[u8]) {
    let _ = pem::bundle(data);

    let Ok((leaf, root)) = asn1::strip_tlv(data) else {
        return;
    };
    let presented = [CertificateDer::from(root.to_vec())];
    if let Ok(chain) = Chain::parse(leaf.full_data(), &presented) {
        let _ = chain.verify(
            &Roots::new(presented.to_vec()),
            Usage::Client,
            jiff::Timestamp::now(),
        );
    }
}
