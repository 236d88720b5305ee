//! The columns of the table of clients, and the values that each can have.

use crate::config::expand::Syntax;

/// A path of keys has `/` between them, and `*` for any key.
pub struct Client {
    pub name: &'static str,
    /// How the paths of its user-level files end. The first part may be `$VARIABLE`, and the last
    /// `*` for any file or `**` for any depth. A project file in the home directory is one too.
    pub(in crate::config) user_files: &'static [&'static str],
    /// Its files, from the directory of their project.
    pub(in crate::config) project_files: &'static [&'static str],
    /// Where `adopt` looks.
    pub places: &'static [Place],
    /// It joins the entries of one name in its files, key by key.
    pub joins_entries: bool,
    /// The variable that makes it run in a sandbox.
    pub sandbox_variable: Option<&'static str>,
    /// Paths of keys that show a file to be this client's, when its place does not.
    pub(in crate::config) signs: &'static [&'static str],
    /// Where its servers are. `--emit` writes to the first.
    pub containers: &'static [Container],
    /// Its keys in an entry, beyond those that all clients have.
    pub(in crate::config) keys: &'static [(&'static str, Key)],
    /// The unit of a `timeout` that is a bare number.
    pub(in crate::config) timeout_unit: Option<&'static str>,
    pub(in crate::config) syntax: Syntax,
    /// The variables that it defines. The environment's value comes first.
    pub(in crate::config) variables: &'static [(&'static str, Directory)],
    /// What marks the root of a plugin, and the variable that gives that root to its children.
    pub(in crate::config) plugin: Option<(&'static str, &'static str)>,
    /// The paths of its inputs, which may have a `default`: by name, or in an array with an `id`.
    pub(in crate::config) inputs: &'static [&'static str],
    /// The keys outside the entries by which it restricts servers or tools.
    pub(in crate::config) restrictions: &'static [(&'static str, Restriction)],
    pub emit: Option<Emit>,
}

/// A path that is not absolute, and starts with neither `~` nor `$VARIABLE`, is in a project. Two
/// variables are ours: `$CONFIG` is each directory of applications' settings, and `$VSCODE` the
/// `User` directory of VS Code and of each editor made from it. A part may start with `*`.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Servers that the user has added.
    Added(&'static str),
    /// The servers of a plugin or an extension.
    Bundled(&'static str),
    /// An administrator's servers and settings.
    Managed(&'static str),
    /// A file that allows or denies servers by their commands, if it holds this text.
    Rules(&'static str, &'static str),
}

/// The key of a rule that matches a server's command, in Claude Code's and Copilot's settings.
pub const SERVER_COMMAND: &str = "serverCommand";

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    /// Every member of this object is an entry.
    Own(&'static str),
    /// This object holds other settings too.
    Mixed(&'static str),
    /// The whole file, if it holds nothing but entries.
    Bare,
}

impl Container {
    pub fn path(self) -> &'static str {
        match self {
            Container::Own(path) | Container::Mixed(path) => path,
            Container::Bare => "",
        }
    }
}

/// What a client's key in an entry means.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::config) enum Key {
    /// The same as this key.
    Is(&'static str),
    /// The time limit of a call, as a number of this unit.
    Timeout(&'static str),
    /// The only tools to offer, of those that other settings allow.
    OnlyTools,
    /// Unless it is off, it asks for this, which standpipe cannot give.
    Unenforced(&'static str),
    /// It asks for a sandbox, or describes one.
    Confines,
    /// It says how to log in with OAuth.
    OAuth,
    /// A way to log in that standpipe lacks.
    Login,
    /// Without a command or a url, the entry adjusts a server that is defined elsewhere.
    Adjusts,
    /// A line of shell that prints headers.
    HeadersHelper(Dialect),
}

/// Whose rules a headers helper is run by.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::config) enum Dialect {
    ClaudeCode,
    Codex,
}

#[derive(Clone, Copy)]
pub(in crate::config) enum Directory {
    Project,
    /// The root of the plugin or extension that the file is part of.
    Plugin,
}

/// A spelling is what precedes a tool's name in the client, with `{}` for the server's name.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::config) enum Restriction {
    OnlyServers,
    NotServers,
    /// Like `NotServers`, for the client's other files only.
    NotOthersServers,
    /// An array of globs, in any of these spellings.
    NotTools(&'static [&'static str]),
    /// An array of globs for the only tools to offer.
    ListedTools(&'static [&'static str]),
    /// An array of globs for the tools that need the user's approval.
    AskTools(&'static [&'static str]),
    /// Globs that each allow, deny or ask. The last that matches decides.
    ToolRules(&'static [&'static str]),
    /// Like `ToolRules`, for one agent. Only the client knows which agent is calling.
    AgentRules(&'static [&'static str]),
    /// Zed's agent, whose default profile chooses tools.
    Profiles,
    /// Unless it is off, the client's children run in a sandbox.
    Sandbox,
}

/// How `--emit` spells an entry.
pub struct Emit {
    pub is_toml: bool,
    /// A name may have only the characters of a slug.
    pub needs_slugs: bool,
    pub http: Remote,
    pub sse: Remote,
    pub secrets: Secrets,
    pub tools: ToolLists,
    /// The keys that only the client can act on, which are copied from its own file.
    pub kept: &'static [&'static str],
    /// The values among those that make it ask before a call.
    pub asks: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Remote {
    /// The key of the URL, and the entry's `type`.
    Url(&'static str, Option<&'static str>),
    /// The client cannot reach the URL, and runs `standpipe connect`.
    Connect,
}

/// How a credential gets into a header without being written in the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    /// This, a variable's name and `}`.
    Reference(&'static str),
    /// `${input:NAME}`, which the client prompts for.
    Inputs,
    /// Keys that name variables.
    Named,
    /// The user fills in `env`.
    Placeholders,
}

#[derive(Clone, Copy)]
pub enum ToolLists {
    None,
    /// The entry's keys for the names to allow and to deny.
    Keys(&'static str, &'static str),
    /// Two top-level objects of `SERVER_GLOB`: one with true or false, and one with "ask".
    Switches(&'static str, &'static str),
}
