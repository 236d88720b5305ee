//! A scanned message: its bytes, and where in them the members that we route on lie.

use std::sync::Arc;

use super::{Raw, ScanError, scan};

/// A range of bytes in a message or a head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The empty span before the byte at `pos`.
    pub fn at(pos: u32) -> Span {
        Span { start: pos, end: pos }
    }

    /// The span's bytes, in the buffer that it was taken from.
    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

/// A member whose place the scan notes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Jsonrpc,
    Id,
    Method,
    Params,
    Result,
    Error,

    // In `params`.
    Name,
    Uri,
    Arguments,
    /// `params._meta`
    Meta,
    /// `params.progressToken`, as a progress notification has it.
    Token,
    RequestId,
    RequestState,
    InputResponses,
    Task,
    TaskId,

    // In `params._meta`.
    ProgressToken,
    ProtocolVersion,
    ClientCapabilities,
    ClientInfo,
    LogLevel,
    SubscriptionId,

    // In `result`.
    ResultType,
    /// `result._meta`
    ResultMeta,
    TtlMs,
    CacheScope,

    /// `error.code`
    Code,
}

/// What a scan found.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// The spans of the values. No value ends at 0, so that stands for an absent one.
    pub(super) spans: [Span; Field::Code as usize + 1],
    /// How many members `params._meta` has.
    pub meta_members: u32,
    /// The top level is an array, and so no spans were noted.
    pub batch: bool,
    /// A key differs only by case from one that decides what a call does or who is answered.
    /// Go's decoder folds case, so a child could read another message than we did.
    pub lookalike: bool,
}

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
        Ok(OwnedMessage(Arc::new((bytes, fields))))
    }

    pub fn message(&self) -> Message<'_> {
        Message { bytes: &self.0.0, fields: &self.0.1 }
    }
}
