//! The one list of ways that a request can end. It feeds an error's `data.reason`, the log, the
//! `outcome` label and the manual.

use super::string_enum::string_enum;

string_enum! {
    Reason {
        Ok = "ok",
        Error = "error",
        InputRequired = "input_required",
        Cancelled = "cancelled",
        ChildExited = "child_exited",
        OutOfMemory = "out_of_memory",
        Timeout = "timeout",
        Unavailable = "unavailable",
        Overloaded = "overloaded",
        TooLarge = "too_large",
        BadReply = "bad_reply",
        Draining = "draining",
        InvalidJson = "invalid_json",
        InvalidRequest = "invalid_request",
        InvalidParams = "invalid_params",
        UnknownMethod = "unknown_method",
        UnknownSession = "unknown_session",
        NotFound = "not_found",
        DuplicateId = "duplicate_id",
        HeaderMismatch = "header_mismatch",
        MissingCapability = "missing_capability",
        UnsupportedRevision = "unsupported_revision",
        UnknownOwner = "unknown_owner",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        RateLimited = "rate_limited",
        SlowClient = "slow_client",
    }
}

impl Reason {
    /// The JSON-RPC code, the HTTP status and the manual's description. The first four reasons are
    /// only outcomes, which standpipe never writes as errors.
    const fn entry(self) -> (i32, u16, &'static str) {
        use Reason::*;
        match self {
            Ok => (0, 200, "The child gave a result."),
            Error => (0, 200, "The child gave an error."),
            InputRequired => (0, 200, "The call needs the client's input, and a retry."),
            Cancelled => (0, 200, "The client cancelled the call, or left."),
            ChildExited => {
                (-31001, 502, "The child ended before it replied. The call may have run.")
            }
            OutOfMemory => {
                (-31020, 502, "The child was ended for max-child-memory. The call may have run.")
            }
            Timeout => (-31002, 504, "The call was silent for longer than timeout."),
            Unavailable => (-31003, 502, "No child can take the call. It has not run."),
            Overloaded => (-31004, 503, "A limit was reached; the message names it."),
            TooLarge => (-31005, 413, "A message is longer than max-message."),
            BadReply => (-31006, 502, "The child's reply is not valid."),
            Draining => (-31007, 503, "standpipe is stopping."),
            InvalidJson => (-32700, 400, "The body is not one JSON message in UTF-8."),
            InvalidRequest => (-32600, 400, "The request is not valid HTTP or JSON-RPC."),
            InvalidParams => (-32602, 400, "A parameter is missing, unknown, forged or expired."),
            UnknownMethod => (-32601, 404, "The method is not served here."),
            UnknownSession => (-31008, 404, "The session has ended, or is another caller's."),
            NotFound => (-31009, 404, "There is no such route or server."),
            DuplicateId => (-31010, 409, "A call with this id is in flight on the same stream."),
            HeaderMismatch => {
                (-32020, 400, "A header that mirrors the body is missing or differs.")
            }
            MissingCapability => {
                (-32021, 400, "The call needs a capability that the client did not declare.")
            }
            UnsupportedRevision => (-32022, 400, "The protocol revision is not served here."),
            UnknownOwner => (-31011, 409, "To a child: its question has no certain owner."),
            Unauthorized => (-31012, 401, "The token is missing or not valid."),
            Forbidden => (-31013, 403, "The origin, host or caller is not allowed."),
            RateLimited => (-31014, 429, "The caller is past rate."),
            SlowClient => (-31015, 408, "The client sent or read too slowly."),
        }
    }

    /// Whether the client was given an error.
    pub const fn is_failure(self) -> bool {
        !matches!(self, Reason::Ok | Reason::InputRequired | Reason::Cancelled)
    }

    pub const fn code(self) -> i32 {
        self.entry().0
    }

    /// The HTTP status of a request that is refused for this reason.
    pub const fn status(self) -> u16 {
        self.entry().1
    }

    /// Whether a child was given the call, and then hung or ended.
    pub const fn is_child_failure(self) -> bool {
        matches!(self, Reason::ChildExited | Reason::OutOfMemory | Reason::Timeout)
    }

    pub const fn meaning(self) -> &'static str {
        self.entry().2
    }
}
