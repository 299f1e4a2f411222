//! A distinguished name, and the parts of it that name a Kubernetes user.

use asn1::{Asn1Read, ObjectIdentifier, Sequence, Set, Tlv, oid};

use super::{der, malformed::Malformed};

const COMMON_NAME: ObjectIdentifier = oid!(2, 5, 4, 3);
const ORGANIZATION: ObjectIdentifier = oid!(2, 5, 4, 10);
const KUBERNETES_UID: ObjectIdentifier = oid!(1, 3, 6, 1, 4, 1, 57683, 2);

const UTF8_STRING: u8 = 12;
const NUMERIC_STRING: u8 = 18;
const PRINTABLE_STRING: u8 = 19;
const T61_STRING: u8 = 20;
const IA5_STRING: u8 = 22;
const BMP_STRING: u8 = 30;

#[derive(Debug, Default)]
pub(crate) struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
    pub uids: Vec<String>,
}

#[derive(Asn1Read)]
struct Attribute<'a> {
    id: ObjectIdentifier,
    value: Tlv<'a>,
}

impl Subject {
    /// Every value must be text, whatever its attribute.
    pub(super) fn parse(name: &Tlv<'_>) -> Result<Self, Malformed> {
        name.parse::<Sequence<'_>>()?;

        let mut subject = Self::default();
        for set in der::elements(name.data())? {
            set.parse::<Set<'_>>()?;

            for attribute in der::elements(set.data())? {
                subject.add(&attribute.parse()?)?;
            }
        }

        Ok(subject)
    }

    fn add(&mut self, attribute: &Attribute<'_>) -> Result<(), Malformed> {
        der::check_oid(&attribute.id)?;
        let text = decode(&attribute.value).ok_or(Malformed::Name)?;

        match attribute.id {
            // Of several, Go keeps the last.
            COMMON_NAME => self.common_name = text,
            ORGANIZATION => self.organizations.push(text),
            KUBERNETES_UID => self.uids.push(text),
            _ => {}
        }

        Ok(())
    }
}

fn decode(value: &Tlv<'_>) -> Option<String> {
    let bytes = value.data();
    let latin1 = || bytes.iter().copied().map(char::from).collect();

    // Go also allows `*` and `&`, which the standard does not.
    let is_printable = |byte: &u8| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte);
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b' ';

    match *value.tag_bytes() {
        [UTF8_STRING] => str::from_utf8(bytes).ok().map(Into::into),
        [PRINTABLE_STRING] => bytes.iter().all(is_printable).then(latin1),
        [NUMERIC_STRING] => bytes.iter().all(is_numeric).then(latin1),
        [IA5_STRING] => bytes.is_ascii().then(latin1),
        [T61_STRING] => Some(latin1()),
        [BMP_STRING] => decode_bmp(bytes),
        _ => None,
    }
}

/// Two bytes to a character, with no surrogates or noncharacters, and perhaps a closing NUL.
fn decode_bmp(bytes: &[u8]) -> Option<String> {
    let (units, []) = bytes.as_chunks::<2>() else {
        return None;
    };
    let units = units.strip_suffix(&[[0, 0]]).unwrap_or(units);

    let character = |unit: &[u8; 2]| match u16::from_be_bytes(*unit) {
        0xfdd0..=0xfdef | 0xfffe.. => None,
        code => char::from_u32(code.into()),
    };
    units.iter().map(character).collect()
}
