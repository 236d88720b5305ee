//! The child's arguments. A gate is a file in `--dir`: it is open while the file exists.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
pub struct Options {
    /// The one revision that it speaks, known or not, or `both` for 2025-11-25 and 2026-07-28.
    #[arg(long, default_value = "2025-11-25")]
    pub revision: String,
    /// Its `serverInfo.name`, which also marks its journal entries and its resources' text.
    #[arg(long, default_value = "scripted")]
    pub name: String,
    /// Where its journal and gates are.
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// What a legacy child does with `server/discover`. `list` is -32022 with its revision.
    #[arg(long, default_value = "error", value_parser = ["error", "silent", "exit", "list"])]
    pub probe: String,
    /// Reads nothing for this long.
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    pub start_delay: Duration,
    /// Reads nothing until this gate opens.
    #[arg(long)]
    pub start_gate: Option<String>,
    /// Exits 1 at start while this gate is open.
    #[arg(long)]
    pub fail_while: Option<String>,
    /// Writes lines that are not JSON-RPC at start.
    #[arg(long)]
    pub banner: bool,
    /// Ignores end of input.
    #[arg(long)]
    pub linger: bool,
    /// Ignores end of input and SIGTERM.
    #[arg(long)]
    pub stubborn: bool,
    /// Gives lists in pages of this many.
    #[arg(long)]
    pub page: Option<usize>,
    /// The `ttlMs` of its modern lists.
    #[arg(long, default_value_t = 60_000)]
    pub ttl: u64,
    /// The `cacheScope` of its modern lists.
    #[arg(long, default_value = "public")]
    pub scope: String,
    /// A further tool, whose text is `NAME:TOOL`. Repeatable, as are the next three.
    #[arg(long, allow_hyphen_values = true)]
    pub tool: Vec<String>,
    /// A further prompt, beside `greet`. Its text is `NAME:PROMPT`.
    #[arg(long)]
    pub prompt: Vec<String>,
    /// A further resource, beside `test://NAME/readme`. Its text is `NAME:URI`.
    #[arg(long)]
    pub resource: Vec<String>,
    /// A further template, beside `test://NAME/items/{id}`.
    #[arg(long)]
    pub template: Vec<String>,
    /// A tool that declares `readOnlyHint`: true, or false while the gate `TOOL-writes` is open.
    #[arg(long)]
    pub reader: Vec<String>,
    /// Answers `tools/list` with -32603 while this gate is open.
    #[arg(long)]
    pub unlisted_while: Option<String>,
    /// Lists only what `--tool` and the three after it add. The usual tools can still be called.
    #[arg(long)]
    pub bare: bool,
    /// A capability to leave out, with its methods: tools, prompts, resources, completions, logging.
    #[arg(long)]
    pub without: Vec<String>,
    /// Neither declares `listChanged` nor announces a change.
    #[arg(long)]
    pub unannounced: bool,
    /// Offers tasks.
    #[arg(long)]
    pub tasks: bool,
    /// A method that it never answers.
    #[arg(long)]
    pub stall: Vec<String>,
    /// A method that it answers with -32603.
    #[arg(long)]
    pub refuse: Vec<String>,
    /// Only stays alive: what the `fork` tool starts.
    #[arg(long)]
    pub grandchild: bool,
    /// Only runs the rest as a command, in a new session. macOS has no `setsid` program.
    #[arg(long)]
    pub setsid: bool,
    /// Ignored, but shown by the `about` tool.
    pub rest: Vec<String>,
}

impl Options {
    pub fn parse() -> Options {
        <Options as Parser>::parse()
    }
}
