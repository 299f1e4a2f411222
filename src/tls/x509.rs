//! A certificate that is about to be judged, read at least as strictly as Go reads it.
//!
//! x509-parser is not used for this. It skips what it cannot read, and a name constraint that is
//! skipped constrains nothing.

#![expect(clippy::result_large_err, reason = "the error is the asn1 crate's")]

mod der;
pub(super) mod extensions;
pub(super) mod host_names;
mod malformed;
mod name;

use std::ops::RangeInclusive;

use asn1::{Asn1Read, BigUint, BitString, ObjectIdentifier, Sequence, SequenceOf, Tlv, oid};
use jiff::{Timestamp, civil, tz::Offset};

use extensions::{Extension, Extensions};
pub(crate) use malformed::Malformed;
pub(crate) use name::Subject;

const RSA: ObjectIdentifier = oid!(1, 2, 840, 113549, 1, 1, 1);
const ECDSA: ObjectIdentifier = oid!(1, 2, 840, 10045, 2, 1);
const ED25519: ObjectIdentifier = oid!(1, 3, 101, 112);

/// The first byte of a curve point that has both coordinates. Go reads no other form.
const UNCOMPRESSED_POINT: u8 = 4;

/// The certificate's field counts from 0.
const VERSION_3: u8 = 2;

pub(crate) struct Certificate<'a> {
    pub(super) der: &'a [u8],
    /// The part that is signed.
    pub(super) body: &'a [u8],
    /// The content of the signature's `AlgorithmIdentifier`.
    pub(super) algorithm: &'a [u8],
    pub(super) signature: &'a [u8],
    pub(super) is_version_3: bool,
    /// The two names as they are encoded, which is how they are compared.
    pub(super) raw_issuer: &'a [u8],
    pub(super) raw_subject: &'a [u8],
    pub(super) validity: RangeInclusive<Timestamp>,
    /// The whole `SubjectPublicKeyInfo`.
    pub(super) public_key: &'a [u8],
    pub(super) extensions: Extensions<'a>,
    pub subject: Subject,
}

#[derive(Asn1Read)]
struct Signed<'a> {
    body: Tlv<'a>,
    algorithm: Tlv<'a>,
    signature: BitString<'a>,
}

#[derive(Asn1Read)]
struct Body<'a> {
    #[explicit(0)]
    version: Option<u8>,
    serial: Tlv<'a>,
    algorithm: Tlv<'a>,
    issuer: Tlv<'a>,
    validity: Validity,
    subject: Tlv<'a>,
    public_key: Tlv<'a>,
    #[implicit(1)]
    _issuer_id: Option<BitString<'a>>,
    #[implicit(2)]
    _subject_id: Option<BitString<'a>>,
    #[explicit(3)]
    extensions: Option<SequenceOf<'a, Extension<'a>>>,
}

#[derive(Asn1Read)]
struct Validity {
    not_before: Time,
    not_after: Time,
}

#[derive(Asn1Read)]
enum Time {
    Short(asn1::UtcTime),
    Long(asn1::X509GeneralizedTime),
}

#[derive(Asn1Read)]
struct PublicKey<'a> {
    algorithm: Algorithm<'a>,
    key: BitString<'a>,
}

#[derive(Asn1Read)]
struct Algorithm<'a> {
    id: ObjectIdentifier,
    _parameters: Option<Tlv<'a>>,
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, Malformed> {
        let signed: Signed<'_> = asn1::parse_single(der)?;
        let body: Body<'_> = signed.body.parse()?;

        let version = body.version.unwrap_or_default();
        if version > VERSION_3 || (version < VERSION_3 && body.extensions.is_some()) {
            return Err(Malformed::Version);
        }

        if body.serial.parse::<BigUint<'_>>().is_err() {
            return Err(Malformed::Serial);
        }

        body.algorithm.parse::<Sequence<'_>>()?;
        let same_algorithm = body.algorithm.full_data() == signed.algorithm.full_data();
        if !same_algorithm || signed.signature.padding_bits() != 0 {
            return Err(Malformed::Signature);
        }

        check_key(&body.public_key.parse()?)?;
        Subject::parse(&body.issuer)?;

        Ok(Self {
            der,
            body: signed.body.full_data(),
            algorithm: signed.algorithm.data(),
            signature: signed.signature.as_bytes(),
            is_version_3: version == VERSION_3,
            raw_issuer: body.issuer.full_data(),
            raw_subject: body.subject.full_data(),
            validity: body.validity.not_before.timestamp()?
                ..=body.validity.not_after.timestamp()?,
            public_key: body.public_key.full_data(),
            extensions: Extensions::parse(body.extensions.into_iter().flatten())?,
            subject: Subject::parse(&body.subject)?,
        })
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.raw_issuer == self.raw_subject
    }
}

/// The provider checks the rest of a key when it uses it, but it takes more kinds than Go.
fn check_key(key: &PublicKey<'_>) -> Result<(), Malformed> {
    let is_known = match key.algorithm.id {
        RSA | ED25519 => true,
        ECDSA => key.key.as_bytes().first() == Some(&UNCOMPRESSED_POINT),
        _ => false,
    };

    if is_known {
        Ok(())
    } else {
        Err(Malformed::Key)
    }
}

impl Time {
    fn timestamp(&self) -> Result<Timestamp, Malformed> {
        let time = match self {
            Self::Short(time) => time.as_datetime(),
            Self::Long(time) => time.as_datetime(),
        };

        let time = civil::DateTime::new(
            time.year().cast_signed(),
            time.month().cast_signed(),
            time.day().cast_signed(),
            time.hour().cast_signed(),
            time.minute().cast_signed(),
            time.second().cast_signed(),
            0,
        );
        let time = time.map_err(|_| Malformed::Dates)?;

        // 9999-12-31, which stands for "never", is a day past the last `Timestamp`.
        Ok(Offset::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
    }
}
