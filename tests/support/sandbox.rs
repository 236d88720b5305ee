//! A test's own directory: standpipe's home and working directory, and where its children keep
//! their journal and look for gates.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use super::*;

/// The scripted child. `cargo test --test NAME` builds no examples, so this may have to.
pub fn child_program() -> &'static str {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let profile = Path::new(STANDPIPE).parent().unwrap();
        let program = profile.join("examples/scripted-child");
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let changed = |path: &Path| path.metadata().and_then(|m| m.modified()).ok();
        let mut sources = root.join("tests/child").read_dir().unwrap().flatten();
        if sources.any(|source| changed(&source.path()) > changed(&program)) {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--quiet", "--example", "scripted-child"]).current_dir(root);
            cargo.args(profile.ends_with("release").then_some("--release"));
            // Build scripts watch these, and would rebuild their crates now and at the next `cargo test`.
            let ours =
                |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
            for (name, _) in std::env::vars_os() {
                if name.to_str().is_some_and(ours) {
                    cargo.env_remove(name);
                }
            }
            let built = cargo.output().unwrap();
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        }
        program.to_str().unwrap().to_string()
    });
    &PROGRAM
}

/// One line of the children's journal.
#[derive(Clone, Debug)]
pub struct Entry {
    pub pid: u32,
    /// The child's `--name`.
    pub name: String,
    /// `-` until the handshake.
    pub revision: String,
    /// `start`, `unread` (behind `--start-gate`), `in` (a frame read),
    /// `ask` and `asked` (around a question written), or `eof`.
    pub event: String,
    pub frame: String,
}

impl Entry {
    pub fn message(&self) -> Value {
        serde_json::from_str(&self.frame).unwrap_or_default()
    }
}

/// Clones share the directory, which goes with the last of them.
#[derive(Clone)]
pub struct Sandbox(Arc<Directory>);

struct Directory(tempfile::TempDir);

impl Drop for Directory {
    fn drop(&mut self) {
        traffic::record_children(|| read_journal(self.0.path()));
    }
}

fn read_journal(dir: &Path) -> Vec<Entry> {
    let bytes = std::fs::read(dir.join("journal")).unwrap_or_default();
    let entry = |line: &str| {
        let mut words = line.strip_suffix('\n')?.splitn(5, '\t').map(String::from);
        let (pid, name, revision) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        Some(Entry { pid, name, revision, event: words.next()?, frame: words.next()? })
    };
    String::from_utf8_lossy(&bytes).split_inclusive('\n').filter_map(entry).collect()
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        Sandbox::new()
    }
}

impl Sandbox {
    pub fn new() -> Sandbox {
        system::allow_many_descriptors();
        // Without links, as a child sees its directory. On macOS /var is one.
        let parent = std::env::temp_dir().canonicalize().unwrap();
        Sandbox(Arc::new(Directory(tempfile::tempdir_in(parent).unwrap())))
    }

    pub fn dir(&self) -> &Path {
        self.0.0.path()
    }

    /// The absolute path of a file in it.
    pub fn path(&self, name: &str) -> String {
        self.dir().join(name).to_str().unwrap().to_string()
    }

    /// Writes a file, text or a `Value`, and gives its path.
    pub fn write(&self, name: &str, content: impl ToString) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, content.to_string()).unwrap();
        path
    }

    /// The command line of a scripted child that keeps its journal here.
    pub fn child(&self, args: &[&str]) -> Vec<String> {
        let words = [child_program(), "--dir", self.dir().to_str().unwrap()];
        words.iter().chain(args).map(|word| word.to_string()).collect()
    }

    /// The same, as a server's entry in a config file.
    pub fn entry(&self, args: &[&str]) -> Value {
        let words = self.child(args);
        json!({"command": words[0], "args": words[1..]})
    }

    /// `standpipe ARGS`, run here, with no variable but PATH and HOME.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(STANDPIPE);
        command.args(args).current_dir(self.dir()).env_clear().env("HOME", self.dir());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
    }

    /// Runs `standpipe ARGS` to its end, with no input.
    pub fn run(&self, args: &[&str]) -> Ran {
        Process::spawn(self.command(args)).finish()
    }

    /// `standpipe serve FLAGS`, on a free port unless the flags have `--listen` or `--stdio`.
    pub fn serve_command(&self, flags: &[&str]) -> Command {
        let mut command = self.command(&["serve"]);
        if !flags.contains(&"--listen") && !flags.contains(&"--stdio") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(flags);
        command
    }

    /// The same with `-- CHILD`, for a test to add variables to and give to [`Self::launch`].
    pub fn serve_child_command(&self, flags: &[&str], child: &[&str]) -> Command {
        let mut command = self.serve_command(flags);
        command.arg("--").args(self.child(child));
        command
    }

    /// Starts a gateway and waits only until it listens.
    #[track_caller]
    pub fn launch(&self, command: Command) -> Gateway {
        Gateway::launch(self.clone(), command)
    }

    /// Starts `standpipe serve FLAGS` and waits until it is ready.
    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> Gateway {
        self.launch(self.serve_command(flags)).ready()
    }

    /// Starts `standpipe serve FLAGS -- CHILD` and waits until it is ready.
    #[track_caller]
    pub fn serve_child(&self, flags: &[&str], child: &[&str]) -> Gateway {
        self.launch(self.serve_child_command(flags, child)).ready()
    }

    /// Opens a gate, releasing whatever waits on it.
    pub fn open(&self, gate: &str) {
        self.write(gate, "");
    }

    pub fn close(&self, gate: &str) {
        std::fs::remove_file(self.path(gate)).unwrap();
    }

    /// Everything that has happened to the children so far. Reading it makes no call.
    pub fn journal(&self) -> Vec<Entry> {
        read_journal(self.dir())
    }

    pub fn events(&self, event: &str) -> Vec<Entry> {
        self.journal().into_iter().filter(|entry| entry.event == event).collect()
    }

    /// `wipe` is the tool that tests deny. It is looked for in any case, and with its `w` escaped.
    #[track_caller]
    pub fn assert_no_child_read_wipe(&self) {
        let frames = self.events("in");
        let names_it = |frame: &str| frame.replace("\\u0077", "w").to_lowercase().contains("wipe");
        let leaked: Vec<_> = frames.iter().filter(|entry| names_it(&entry.frame)).collect();
        assert!(leaked.is_empty(), "{leaked:?}");
    }

    /// The pid of each child started so far, oldest first.
    pub fn started(&self) -> Vec<u32> {
        self.events("start").iter().map(|entry| entry.pid).collect()
    }

    /// The messages with this method that the children have read.
    pub fn received(&self, method: &str) -> Vec<Value> {
        let messages = self.events("in").into_iter().map(|entry| entry.message());
        messages.filter(|message| message["method"] == method).collect()
    }

    /// Waits for at least `count` of them.
    #[track_caller]
    pub fn wait_received(&self, method: &str, count: usize) -> Vec<Value> {
        let what = format!("{count} of {method} at the child");
        wait_for(&what, || Some(self.received(method)).filter(|all| all.len() >= count))
    }

    /// The frames read so far that contain `part`.
    pub fn frames(&self, part: &str) -> Vec<Entry> {
        self.events("in").into_iter().filter(|entry| entry.frame.contains(part)).collect()
    }

    /// Waits for a child to read a frame that contains `part`.
    #[track_caller]
    pub fn wait_frame(&self, part: &str) -> Entry {
        wait_for(&format!("{part} at the child"), || self.frames(part).into_iter().next())
    }

    /// Waits for a child to read a call that names this gate.
    #[track_caller]
    pub fn wait_held(&self, gate: &str) -> Entry {
        self.wait_frame(&format!(r#""gate":"{gate}""#))
    }
}
