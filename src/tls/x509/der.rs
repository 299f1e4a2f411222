//! The two places where Go's DER reader differs from the `asn1` crate's.

use asn1::{ObjectIdentifier, ParseError, ParseErrorKind, ParseResult, Tlv};

/// The elements in `content`. Unlike `asn1::SetOf`, Go takes them in any order, and it knows only
/// tags of one byte.
pub(super) fn elements(mut content: &[u8]) -> ParseResult<Vec<Tlv<'_>>> {
    let mut elements = Vec::new();

    while !content.is_empty() {
        let (element, rest) = asn1::strip_tlv(content)?;
        if element.tag_bytes().len() > 1 {
            return Err(ParseError::new(ParseErrorKind::InvalidTag));
        }

        elements.push(element);
        content = rest;
    }

    Ok(elements)
}

/// Outside certificate policies, Go holds each part of an OID in 31 bits. One made from a UUID
/// does not fit.
pub(super) fn check_oid(oid: &ObjectIdentifier) -> ParseResult<()> {
    let is_last_byte = |byte: &u8| byte & 0x80 == 0;
    // Each byte gives 7 bits, which leaves 3 for the first of five.
    let fits = |part: &[u8]| part.len() < 5 || (part.len() == 5 && part[0] & 0x7f < 8);

    if oid.as_der().split_inclusive(is_last_byte).all(fits) {
        Ok(())
    } else {
        Err(ParseError::new(ParseErrorKind::IntegerOverflow))
    }
}
