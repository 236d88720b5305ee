//! A message's bytes together with the result of scanning them, borrowed or owned. The bytes never
//! change after the scan.

use std::sync::Arc;

use super::{Field, Fields, Raw, ScanError, Span, Splice, scan};

/// A message and the result of scanning it.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub bytes: &'a [u8],
    pub fields: &'a Fields,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn span(self, field: Field) -> Option<Span> {
        Some(self.fields.spans[field as usize]).filter(|span| span.end != 0)
    }

    #[inline]
    pub fn get(self, field: Field) -> Option<Raw<'a>> {
        self.span(field).map(|span| Raw(span.of(self.bytes)))
    }

    /// A copy with another value for `field`, if it has that.
    pub fn with(self, field: Field, value: &[u8]) -> Vec<u8> {
        let mut splice = Splice::new(self.bytes);
        self.span(field).inspect(|&span| splice.replace(span, value));
        splice.to_vec()
    }

    pub fn to_owned_message(self) -> OwnedMessage {
        OwnedMessage(Arc::new((self.bytes.to_vec(), self.fields.clone())))
    }
}

/// An owned, scanned message. Clones share the bytes.
#[derive(Clone, Debug)]
pub struct OwnedMessage(Arc<(Vec<u8>, Fields)>);

impl OwnedMessage {
    pub fn scan(mut bytes: Vec<u8>) -> Result<OwnedMessage, ScanError> {
        let mut fields = Fields::default();
        scan(&mut bytes, &mut fields)?;
        Ok(OwnedMessage::scanned(bytes, fields))
    }

    pub(super) fn scanned(bytes: Vec<u8>, fields: Fields) -> OwnedMessage {
        OwnedMessage(Arc::new((bytes, fields)))
    }

    pub fn message(&self) -> Message<'_> {
        Message { bytes: &self.0.0, fields: &self.0.1 }
    }
}

/// A message that is copied only if it has to be kept.
pub enum CowMessage<'a> {
    Borrowed(Message<'a>),
    Owned(OwnedMessage),
}

impl CowMessage<'_> {
    pub fn message(&self) -> Message<'_> {
        match self {
            CowMessage::Borrowed(message) => *message,
            CowMessage::Owned(message) => message.message(),
        }
    }

    pub fn into_owned(self) -> OwnedMessage {
        if let CowMessage::Owned(owned) = self { owned } else { self.message().to_owned_message() }
    }
}
