//! `standpipe share`: a stdio server that hands its stdin and stdout to the user's daemon, and
//! waits. It answers for a daemon that dies, and runs the command itself where there can be none.

mod args;
mod connect;
mod direct;
mod ledger;
mod stdio;

use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub use args::ShareArgs;
pub use connect::replace_daemon;
use ledger::Ledger;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use stdio::ClientStdio;

use super::error::{Error, log_line};
use crate::config::ShareRequest;
use crate::supervise::confine::check_confinement;
use crate::sys;
use crate::wire::link::Note;

/// A sleeping reader would be woken by every note, and each call would pay for that.
const NOTE_PAUSE: Duration = Duration::from_millis(5);
/// After this many daemons in a row have gone without taking a line, no other is tried.
const MAX_FRUITLESS: u32 = 5;

/// How the link to a daemon ended.
enum LinkEnd {
    Done,
    /// Another daemon has taken its place.
    Moved,
    /// The daemon has stopped or died, perhaps before it had read anything.
    Lost {
        had_input: bool,
    },
}

pub fn share(args: ShareArgs) -> Result<(), Error> {
    // The links in it are read now, while they lead to this program.
    let _ = sys::installed_path();
    let (request, command) = (args.request()?, args.command);
    if let Some(sandbox) = &request.sandbox {
        check_confinement(&request.launch()).map_err(|why| Error::Unavailable(why.to_string()))?;
        sandbox.warnings().iter().for_each(|warning| log_line(&format!("standpipe: {warning}")));
    }
    let mut link = match connect::daemon() {
        Ok(link) => link,
        Err(cause) => {
            do_without_daemon(&request, &cause)?;
            return direct::run(&command, &request);
        }
    };
    let failed = |error: io::Error| Error::Unavailable(format!("stdin or stdout: {error}"));
    let (stdio, mut ledger, mut fruitless) =
        (ClientStdio::new().map_err(failed)?, Ledger::default(), 0);
    loop {
        stdio.set_blocking(false).map_err(failed)?;
        let end = serve(link, &request, &stdio, &mut ledger);
        stdio.set_blocking(true).map_err(failed)?;
        if matches!(end, LinkEnd::Done) || stdio.write(&ledger.fail_calls()).is_err() {
            return Ok(());
        }
        if let LinkEnd::Lost { had_input } = end {
            // A daemon that was told to stop stays so until a client needs it.
            if !stdio.wait_for_input() {
                return Ok(());
            }
            fruitless = if had_input { 0 } else { fruitless + 1 };
        }
        let next = match fruitless {
            ..MAX_FRUITLESS => connect::daemon(),
            _ => Err("the daemon keeps closing its connection".to_owned()),
        };
        link = match next {
            Ok(link) => link,
            Err(cause) => {
                do_without_daemon(&request, &cause)?;
                return direct::resume(&command, &request, &ledger.replay(), &stdio);
            }
        };
    }
}

/// Says that the server is not shared, or fails if it has a limit that only a daemon enforces.
fn do_without_daemon(request: &ShareRequest, cause: &str) -> Result<(), Error> {
    if request.max_child_memory.is_some() {
        return Err(Error::Unavailable(format!("--max-child-memory needs the daemon: {cause}")));
    }
    log_line(&format!("standpipe: this server is not shared: {cause}"));
    Ok(())
}

fn serve(
    link: UnixStream,
    request: &ShareRequest,
    stdio: &ClientStdio,
    ledger: &mut Ledger,
) -> LinkEnd {
    // If that fails part of the way, the daemon drops what it has got, and the read below ends.
    if hand_over(&link, request, stdio, ledger).is_err() {
        let _ = link.shutdown(std::net::Shutdown::Write);
    }
    let (mut notes, mut line, mut had_input) =
        (BufReader::with_capacity(NOTES_READ, link), Vec::new(), false);
    let mut since_pause = 0;
    while let Ok(count @ 1..) = notes.read_until(b'\n', &mut line) {
        match Note::parse(&line) {
            Some(Note::Done) => return LinkEnd::Done,
            Some(Note::Moved) => return LinkEnd::Moved,
            Some(Note::Stderr(text)) => drop(io::stderr().write_all(&[text, b"\n"].concat())),
            Some(note) => {
                had_input = true;
                ledger.note(note);
            }
            None => {}
        }
        line.clear();
        since_pause += count;
        if notes.buffer().is_empty() && std::mem::take(&mut since_pause) < NOTES_READ {
            std::thread::sleep(NOTE_PAUSE);
        }
    }
    LinkEnd::Lost { had_input }
}

/// How much is read at once. After less than this, there is nothing more to read.
const NOTES_READ: usize = 8 * 1024;

fn hand_over(
    mut link: &UnixStream,
    request: &ShareRequest,
    stdio: &ClientStdio,
    ledger: &Ledger,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(&(request, ledger.replay()))?;
    line.push(b'\n');
    let (descriptors, mut space) =
        (stdio.both(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    let sent = sendmsg(link, &[IoSlice::new(&line[..1])], &mut attached, SendFlags::empty())?;
    link.write_all(&line[sent..])
}
