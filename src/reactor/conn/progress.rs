//! What a connection needs from its loop after one step.

use super::buffered::Step;
use crate::access::{CallerId, HttpResponse};
use crate::front::http::Request;
use crate::route::Handle;

pub enum Progress<'a> {
    Step(Step),
    /// The next so many bytes of input are this whole request.
    Serve(&'a Request, usize),
    /// `Admission` has answered the request by its head.
    NotAdmitted(HttpResponse),
    Refuse(HttpResponse),
    /// Send this, if the socket will take it, and close.
    TimedOut(HttpResponse),
    MoveTo(usize),
    /// The client of this call sends no more, and nothing will show whether it has left.
    HalfClosed(Handle),
    /// Its request is past `max-connections`, unless another connection gives way.
    WaitForPlace,
    /// Its body cannot be read on until there is room under `max-buffered`.
    WaitForRoom,
    /// It may go on only in its caller's turn: to work on a long body or a batch, or to close.
    WaitForTurn(CallerId),
    /// An envelope's head has been read. Its body is streamed, not gathered.
    BeginEnvelope(Box<Request>),
    PumpEnvelope,
}
