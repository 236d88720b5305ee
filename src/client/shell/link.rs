//! Waits for a server's replies, and deals with all else that it sends: progress and log messages
//! go to stderr, and questions to the `Answerer`.

use std::collections::{HashSet, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use super::answerer::{Answer, Answerer};
use super::output::show;
use super::stdio::{ChildEvent, StdioTransport};
use super::terminal::Stop;
use crate::client::error::{Error, log_line};
use crate::client::relay;
use crate::mcp::{Level, Method, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How long the server is listened to between two looks at the terminal.
const MOMENT: Duration = Duration::from_millis(10);
/// With this much put off until a question is answered, the server is not read.
const MAX_BACKLOG: usize = 16 << 20;

/// How a wait for a reply ended.
pub enum Outcome {
    Reply(u64, OwnedMessage),
    TimedOut,
    Exited(Error),
}

pub struct Link {
    stdio: StdioTransport,
    backlog: Backlog,
    answerer: Answerer,
    /// Who the person is told is asking.
    server: String,
    least_level: Option<Level>,
    /// A reply to anything else is skipped, and does not start the timeout again.
    unanswered: HashSet<u64>,
    newest: u64,
    /// The request whose reply makes every open question pointless.
    call: Option<u64>,
}

impl Link {
    pub fn new(stdio: StdioTransport, least_level: Option<Level>) -> Link {
        Link {
            stdio,
            backlog: Backlog::default(),
            answerer: Answerer::default(),
            server: String::new(),
            least_level,
            unanswered: HashSet::new(),
            newest: 0,
            call: None,
        }
    }

    /// Ends the handshake. Until now every question was refused.
    pub fn establish(&mut self, server: &str, answerer: Answerer) {
        self.server = if server.is_empty() { "the server" } else { server }.to_owned();
        self.answerer = answerer;
        self.unanswered.clear();
    }

    pub fn send_request(&mut self, id: u64, method: Method, frame: Vec<u8>) {
        self.unanswered.insert(id);
        (self.newest, self.call) = (id, method.may_ask().then_some(id));
        self.stdio.send(frame);
    }

    pub fn notify(&self, method: Method, params: Option<&[u8]>) {
        self.stdio.send(jsonrpc::notification(method, params));
    }

    pub fn has_read_all(&self) -> bool {
        self.stdio.has_read_all()
    }

    /// Replaces a server that has exited.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.unanswered.clear();
        self.stdio.restart().map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// `timeout` starts again at each progress report, and after each wait for the person.
    pub fn wait(&mut self, timeout: Duration) -> Result<Outcome, Error> {
        let mut deadline = Instant::now() + timeout;
        loop {
            let frame = match self.backlog.pop().map_or_else(|| self.stdio.recv(deadline), Ok)? {
                ChildEvent::Message(frame) => frame,
                ChildEvent::Invalid(id, _) if id > self.newest => continue,
                ChildEvent::Invalid(_, cause) => {
                    let text = format!("the server's reply is not valid: {cause}");
                    return Err(Error::Unavailable(text));
                }
                ChildEvent::TimedOut => return Ok(Outcome::TimedOut),
                ChildEvent::Exited(exit) => {
                    let text = format!("the server ended with {exit} before it replied");
                    return Ok(Outcome::Exited(Error::Unavailable(text)));
                }
            };
            let message = frame.message();
            let params = message.get(Field::Params).unwrap_or(Raw(b"{}"));
            match (message.get(Field::Method), message.get(Field::Id)) {
                (None, id) => {
                    let owner = match (id.filter(|id| !id.is_null()), relay::error_of(message)) {
                        (None, Some(error)) => self.owner_of(error),
                        (id, _) => id.and_then(Raw::as_whole_number),
                    };
                    if let Some(id) = owner.filter(|id| self.unanswered.remove(id)) {
                        return Ok(Outcome::Reply(id, frame));
                    }
                }
                (Some(_), Some(_)) if answer_ping(&self.stdio, message) => {}
                (Some(_), Some(id)) => {
                    let (answer, waited) = self.ask(Raw(message.bytes), Some(id))?;
                    match answer {
                        Answer::Given(result) => {
                            let result = result.to_string();
                            self.stdio.send_answer(jsonrpc::result(id.0, result.as_bytes()));
                        }
                        Answer::Refused(fault) => self.stdio.send_answer(fault.render(Some(id.0))),
                        Answer::Withdrawn => {}
                    }
                    if waited {
                        deadline = Instant::now() + timeout;
                    }
                }
                (Some(method), None) if method.is(Method::Progress.as_str()) => {
                    deadline = Instant::now() + timeout;
                    log_line(progress_line(params).trim_end());
                }
                (Some(method), None) if method.is(Method::Log.as_str()) => self.show_log(params),
                (Some(_), None) => {}
            }
        }
    }

    /// Answers a question that came in a reply, and so has no id.
    pub fn answer(&mut self, question: Raw) -> Result<Answer, Error> {
        Ok(self.ask(question, None)?.0)
    }

    /// Gives the answer, and whether the person was waited for.
    fn ask(&mut self, question: Raw, id: Option<Raw>) -> Result<(Answer, bool), Error> {
        let call = self.call.filter(|id| self.unanswered.contains(id));
        let withdraws = |event: &ChildEvent| withdraws(event, id, call);
        let (stdio, backlog, mut waited) = (&mut self.stdio, &mut self.backlog, false);
        let mut is_withdrawn = None;
        let answer = self.answerer.answer(&self.server, question, &mut || {
            waited = true;
            if *is_withdrawn.get_or_insert_with(|| backlog.events.iter().any(withdraws)) {
                return Err(Stop::Withdrawn);
            }
            if backlog.bytes > MAX_BACKLOG {
                thread::sleep(MOMENT);
                return stdio.check_signals().map_err(Stop::Failed);
            }
            match stdio.recv(Instant::now() + MOMENT).map_err(Stop::Failed)? {
                ChildEvent::TimedOut => {}
                ChildEvent::Message(frame) if answer_ping(stdio, frame.message()) => {}
                event => {
                    is_withdrawn = Some(withdraws(&event));
                    backlog.push(event);
                }
            }
            Ok(())
        })?;
        Ok((answer, waited))
    }

    fn show_log(&self, params: Raw) {
        let level = show(params, "level");
        if Level::parse(level.as_bytes()).is_none_or(|level| Some(level) >= self.least_level) {
            let logger = params.get("logger").and_then(Raw::text);
            let logger = logger.map_or(String::new(), |name| format!("{name}: "));
            log_line(&format!("{level}: {logger}{}", show(params, "data")));
        }
    }

    /// The request that an error with no id answers, if only one can be meant.
    fn owner_of(&self, error: Raw) -> Option<u64> {
        if self.unanswered.len() == 1 {
            return self.unanswered.iter().next().copied();
        }
        log_line(&format!("skipped an error that has no id: {}", show(error, "message")));
        None
    }
}

/// What the server sent while a question was open. It waits, so as not to write over the prompt.
#[derive(Default)]
struct Backlog {
    events: VecDeque<ChildEvent>,
    bytes: usize,
}

impl Backlog {
    fn push(&mut self, event: ChildEvent) {
        self.bytes += Backlog::cost(&event);
        self.events.push_back(event);
    }

    fn pop(&mut self) -> Option<ChildEvent> {
        self.events.pop_front().inspect(|event| self.bytes -= Backlog::cost(event))
    }

    fn cost(event: &ChildEvent) -> usize {
        let text = if let ChildEvent::Message(it) = event { it.message().bytes.len() } else { 0 };
        size_of::<ChildEvent>() + text
    }
}

/// Whether `event` shows that nobody waits for the answer to `question`, asked during `call`.
fn withdraws(event: &ChildEvent, question: Option<Raw>, call: Option<u64>) -> bool {
    let message = match event {
        ChildEvent::Message(frame) => frame.message(),
        ChildEvent::Invalid(id, _) => return call == Some(*id),
        ChildEvent::TimedOut => return false,
        ChildEvent::Exited(_) => return true,
    };
    match jsonrpc::method_of(message) {
        None => call.is_some() && message.get(Field::Id).and_then(Raw::as_whole_number) == call,
        Some(Method::Cancelled) => {
            message.get(Field::RequestId).zip(question).is_some_and(|(one, other)| one.0 == other.0)
        }
        Some(_) => false,
    }
}

/// Whether it was a ping.
fn answer_ping(stdio: &StdioTransport, message: Message) -> bool {
    let id = message.get(Field::Id).filter(|_| jsonrpc::method_of(message) == Some(Method::Ping));
    id.map(|id| stdio.send_answer(jsonrpc::result(id.0, b"{}"))).is_some()
}

fn progress_line(params: Raw) -> String {
    let total =
        params.get("total").map_or(String::new(), |_| format!("/{}", show(params, "total")));
    format!("progress {}{total} {}", show(params, "progress"), show(params, "message"))
}
