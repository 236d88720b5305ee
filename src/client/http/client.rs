//! Chooses between the network and an envelope delegate.

use std::path::PathBuf;

use super::cancel::CancelToken;
use super::direct::Direct;
use super::response::{Response, SendError};
use super::via;
use crate::wire::envelope::Request;

pub enum HttpClient {
    Direct(Box<Direct>),
    Via(PathBuf),
}

impl HttpClient {
    /// Returns once the response's head arrives. `cancel` also stops the reading of its body.
    pub fn send(
        &self,
        request: &Request,
        body: &[u8],
        cancel: &CancelToken,
    ) -> Result<Response, SendError> {
        match self {
            HttpClient::Direct(direct) if body.is_empty() => direct.send(request, (), cancel),
            HttpClient::Direct(direct) => direct.send(request, body, cancel),
            HttpClient::Via(program) => via::send(program, request, body, cancel),
        }
    }
}
