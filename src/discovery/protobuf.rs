//! Writes protobuf field by field. portico only encodes, from data that already has serde types or
//! none, so generated structs would be a second copy of every schema.

use prost::encoding::{WireType, encode_key, encode_varint};

#[derive(Default)]
pub(crate) struct Message(pub Vec<u8>);

impl Message {
    pub(crate) fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend_from_slice(value.as_ref());
        self
    }

    pub(crate) fn each(
        self,
        field: u32,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        values
            .into_iter()
            .fold(self, |message, value| message.bytes(field, value))
    }

    pub(crate) fn varint(mut self, field: u32, value: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    pub(crate) fn double(mut self, field: u32, value: f64) -> Self {
        encode_key(field, WireType::SixtyFourBit, &mut self.0);
        self.0.extend(value.to_le_bytes());
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A message that starts with this field.
pub(crate) fn message(field: u32, value: impl AsRef<[u8]>) -> Message {
    Message::default().bytes(field, value)
}
