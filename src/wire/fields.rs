//! What a scan records about a message: where the members that we route on lie. It holds offsets,
//! never the message's bytes.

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

/// A member whose position the scan records.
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
    /// It routes nothing, so it alone may be given twice. The last counts.
    IsError,

    /// `error.code`
    Code,
}

/// What a scan found.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// The values, indexed by [`Field`]. A span that ends at 0 means that the member is absent.
    pub(super) spans: [Span; Field::Code as usize + 1],
    /// How many members `params._meta` has.
    pub meta_members: u32,
    /// The top level is an array, so no spans were recorded.
    pub batch: bool,
    /// That is the value of a member of the message, or of an object in it that has a [`Field`].
    pub has_null_or_array: bool,
    /// Some key differs only by case from one that decides what a call does or who gets its reply.
    /// Go's decoder ignores case, so a child could read the message differently than we did.
    pub lookalike: bool,
}
