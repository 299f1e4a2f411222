//! Writes protobuf field by field. portico only encodes, from data that already has serde types or
//! none, so generated structs would be a second copy of every schema.

use prost::encoding::{WireType, encode_key, encode_varint};

#[derive(Default)]
pub(super) struct Message(Vec<u8>);

/// A message that starts with this field.
pub(super) fn message(field: u32, value: impl AsRef<[u8]>) -> Message {
    Message::default().bytes(field, value)
}

impl Message {
    /// Adds a string, or a nested message.
    pub(super) fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();

        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.len() as u64, &mut self.0);
        self.0.extend_from_slice(value);
        self
    }

    /// Adds a repeated field.
    pub(super) fn each(
        mut self,
        field: u32,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        for value in values {
            self = self.bytes(field, value);
        }
        self
    }

    pub(super) fn varint(mut self, field: u32, value: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    pub(super) fn double(mut self, field: u32, value: f64) -> Self {
        encode_key(field, WireType::SixtyFourBit, &mut self.0);
        self.0.extend(value.to_le_bytes());
        self
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
