//! Finds what a command needs in order to run: its program, its interpreter, and their libraries.
//!
//! A child can leave a link or a `#!` line in a place that it writes, to have more opened at its
//! next start. So such a trail leads only to an installation of Node or Python.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::job::Target;
use super::paths::{self, entries, name, resolve};
use crate::sys::FileAccess::{List, Read};

/// Lists of files or directories that a runtime loads.
const LOADED: &[&str] = &[
    "PYTHONPATH",
    "NODE_PATH",
    "LD_LIBRARY_PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];
const SCRIPTS: &[&str] =
    &["js", "mjs", "cjs", "ts", "mts", "cts", "py", "pyz", "rb", "pl", "php", "sh", "jar", "dll"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "env"];
const INTERPRETERS: &[&str] = &["node", "python", "pypy", "deno", "bun", "ruby", "perl", "php"];
/// The top of a project has one of these.
const MANIFESTS: [&str; 5] = ["package.json", "pyproject.toml", "setup.py", "deno.json", "Gemfile"];
/// How many programs may lead to one another.
const MAX_PROGRAMS: usize = 32;

pub struct Runtime<'a> {
    grants: &'a mut Grants,
    home: Option<PathBuf>,
    search: Vec<PathBuf>,
    seen: Vec<PathBuf>,
    has_python: bool,
}

/// A program's name without its version, as `python` for `python3.12`.
fn family(program: &Path) -> &str {
    name(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|end| SCRIPTS.iter().any(|it| end == *it)) && path.is_file()
}

/// The directory above the `bin` that a program is in.
fn prefix(program: &Path) -> Option<&Path> {
    program.parent().filter(|directory| name(directory) == "bin")?.parent()
}

fn python_libraries(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&prefix.join("lib")).filter(|it| ["python", "pypy"].contains(&family(it)))
}

fn holds_runtime(prefix: &Path) -> bool {
    prefix.join("lib/node_modules").is_dir() || python_libraries(prefix).next().is_some()
}

/// The start of a regular file. Opening any other kind might wait for ever.
fn head(path: &Path) -> String {
    let mut bytes = Vec::new();
    let file = Some(path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
    file.map(|file| file.take(4096).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Runtime<'_> {
    /// `home` is the real one.
    pub fn grant(grants: &mut Grants, home: Option<&Path>, target: &mut Target) {
        let (home, search) = (home.map(|home| resolve(home).real), target.directories("PATH"));
        let mut runtime = Runtime { grants, home, search, seen: Vec::new(), has_python: false };
        runtime.program(&target.program, true);
        runtime.arguments(target);
        for path in LOADED.iter().flat_map(|variable| target.directories(variable)) {
            if path.is_absolute() && !runtime.is_too_wide(&resolve(&path).real) {
                runtime.grants.add(&path, Read);
            }
        }
        // Where `pip install --user` puts packages.
        if let Some(base) = runtime.home.map(|home| home.join(".local"))
            && runtime.has_python
            && python_libraries(&base).next().is_some()
        {
            python_libraries(&base).for_each(|library| grants.add(&library, Read));
            target.set_default("PYTHONUSERBASE", base);
        }
    }

    /// Whether a directory holds much more than a program, whatever lies in it.
    fn is_too_wide(&self, directory: &Path) -> bool {
        let personal = self.home.iter().map(|home| home.join(".local"));
        let shared = ["/home", "/root", "/tmp", "/var/tmp", "/etc"].map(PathBuf::from);
        // The script may lie in the home of another user than the child's.
        directory.parent() == Some(&resolve(Path::new("/home")).real)
            || personal.chain(shared).any(|wide| wide.starts_with(directory))
    }

    fn program(&mut self, path: &Path, is_trusted: bool) {
        let resolved = resolve(path);
        if self.seen.len() >= MAX_PROGRAMS || self.seen.iter().any(|seen| seen == path) {
            return;
        }
        self.seen.push(path.to_owned());
        let is_trusted = is_trusted && self.grants.is_trusted(&resolved);
        let real = &resolved.real;
        // A virtual environment's Python is a link, and its packages lie beside the link.
        for place in resolved.links.iter().chain([real]).filter(|place| place.is_file()) {
            let is_runtime = ["node", "python", "pypy"].contains(&family(place));
            self.has_python |= family(place) == "python";
            match prefix(place) {
                Some(prefix) if is_trusted || is_runtime && holds_runtime(prefix) => {
                    self.installation(prefix, is_trusted)
                }
                _ if is_trusted => self.shim(place),
                _ => {}
            }
        }
        let head = head(real);
        let line = head.strip_prefix("#!").and_then(|rest| rest.lines().next());
        if is_trusted && real.is_file() {
            match line.is_some() && !prefix(real).is_some_and(holds_runtime) {
                true => self.script(real),
                false => self.packaged(real),
            }
        }
        let is_trusted = is_trusted && self.grants.has_trusted_content(real);
        let mut words = line.unwrap_or_default().split_whitespace();
        let Some(interpreter) = words.next().map(Path::new) else { return };
        self.program(interpreter, is_trusted);
        let named = words.find(|word| !word.starts_with('-') && !word.contains('='));
        let named = named.filter(|_| name(interpreter) == "env");
        named.inspect(|word| self.command(word, is_trusted));
        if SHELLS.contains(&named.unwrap_or(name(interpreter))) && !is_shim(real) {
            self.usual_runtimes();
        }
    }

    /// What a shell's script most often starts.
    fn usual_runtimes(&mut self) {
        ["node", "python3"].iter().for_each(|word| self.command(word, true));
    }

    /// A program that is looked for in `PATH`, unless it has a slash.
    fn command(&mut self, word: &str, is_trusted: bool) {
        if word.contains('/') {
            return self.program(Path::new(word), is_trusted);
        }
        let mut places = self.search.iter().map(|directory| directory.join(word));
        if let Some(found) = places.find(|place| place.is_file()) {
            self.program(&found, is_trusted || INTERPRETERS.contains(&family(&found)));
        }
    }

    /// The `bin` and the libraries of a prefix, such as nvm's, conda's or a virtual environment.
    fn installation(&mut self, prefix: &Path, is_trusted: bool) {
        let is_whole = !self.is_too_wide(prefix)
            && (holds_runtime(prefix) || prefix.join("lib/modules").is_file());
        let rest = ["share", "include", "ssl", "conf"].iter().filter(|_| is_whole);
        for part in ["bin", "lib", "lib64", "libexec", "pyvenv.cfg"].iter().chain(rest) {
            self.grants.add(&prefix.join(part), Read);
        }
        let settings = head(&prefix.join("pyvenv.cfg"));
        let mut settings = settings.lines().filter_map(|line| line.split_once('='));
        let Some((_, base)) = settings.find(|(key, _)| key.trim() == "home") else { return };
        self.program(&Path::new(base.trim()).join("python3"), false);
        // An editable package is a line that names its source.
        let packages = python_libraries(prefix).flat_map(|it| entries(&it.join("site-packages")));
        for list in packages.filter(|it| is_trusted && name(it).ends_with(".pth")) {
            let lines = if self.grants.has_trusted_content(&list) { head(&list) } else { continue };
            for source in lines.lines().map(Path::new).filter(|it| it.is_absolute()) {
                if !self.is_too_wide(source) {
                    self.grants.add(source, Read);
                }
            }
        }
    }

    /// pyenv and its like choose a version by a file in the working directory or above.
    fn shim(&mut self, program: &Path) {
        let Some(root) = program.ancestors().nth(2).filter(|_| is_shim(program)) else { return };
        self.grants.add(root, Read);
        for directory in resolve(Path::new(".")).real.ancestors() {
            for file in [".python-version", ".node-version", ".ruby-version"] {
                self.grants.add(&directory.join(file), Read);
            }
        }
    }

    fn arguments(&mut self, target: &Target) {
        let family = family(&target.program);
        let mut words: Vec<_> = target.args.iter().filter_map(|arg| arg.to_str()).collect();
        if SHELLS.contains(&family) {
            let within = words.iter().flat_map(|arg| arg.split([' ', '\n', ';', '"', '\'']));
            words.extend(within.collect::<Vec<_>>());
            self.usual_runtimes();
        }
        let is_operand = |word: &&&str| !word.starts_with('-') && !word.contains('=');
        let first = words.iter().find(is_operand).copied().unwrap_or_default();
        let after = |flag: &str| words.iter().skip_while(|word| **word != flag).nth(1).copied();
        let mut base = PathBuf::new();
        match (family, after("-m")) {
            ("env", _) => self.command(first, true),
            ("python" | "pypy", Some(module)) => self.module(module),
            ("uv", _) if words.contains(&"run") => {
                base.extend(after("--directory"));
                self.uv_project(&base.join(after("--project").unwrap_or(".")));
            }
            _ if INTERPRETERS.contains(&family) || SHELLS.contains(&family) => {
                // Node runs a directory by its manifest.
                let manifest = Path::new(first).join("package.json");
                self.script(if manifest.is_file() { &manifest } else { Path::new(first) });
            }
            _ => {}
        }
        let files = words.iter().map(|word| base.join(word));
        files.filter(|file| is_script(file)).for_each(|file| self.script(&file));
    }

    fn uv_project(&mut self, directory: &Path) {
        self.script(&directory.join("pyproject.toml"));
        self.program(&directory.join(".venv/bin/python"), true);
    }

    /// `python -m` looks in the working directory first.
    fn module(&mut self, module: &str) {
        let top = module.split('.').next().unwrap_or_default();
        for path in [top.to_owned(), format!("{top}.py")].map(PathBuf::from) {
            if !top.is_empty() && path.exists() {
                self.grants.add(Path::new("."), List);
                self.grants.add(&path, Read);
                self.script(&path);
            }
        }
    }

    /// A file, with the `node_modules` that it lies in.
    fn packaged(&mut self, file: &Path) {
        let outermost = file.ancestors().filter(|it| name(it) == "node_modules").last();
        self.grants.add(outermost.unwrap_or(file), Read);
    }

    /// A script, with its project or else the modules beside it.
    fn script(&mut self, path: &Path) {
        let resolved = resolve(path);
        let file = &resolved.real;
        if !self.grants.is_trusted(&resolved) || !file.is_file() {
            return;
        }
        self.packaged(file);
        let above = || file.ancestors().skip(1);
        for directory in above() {
            self.grants.add(&directory.join("node_modules"), Read);
            self.grants.add(&directory.join("package.json"), Read);
        }
        let is_project = |it: &&Path| MANIFESTS.iter().any(|manifest| it.join(manifest).is_file());
        if let Some(project) = above().take_while(|it| !self.is_too_wide(it)).find(is_project) {
            return self.grants.add(project, Read);
        }
        let Some(directory) = above().next().filter(|it| !self.is_too_wide(it)) else { return };
        let is_module = |it: &PathBuf| {
            it.extension().is_some_and(|end| file.extension() == Some(end))
                || it.join("__init__.py").is_file()
        };
        for module in paths::entries(directory).filter(|it| it != file).filter(is_module) {
            self.grants.add(directory, List);
            self.grants.add(&module, Read);
        }
    }
}

fn is_shim(program: &Path) -> bool {
    let directory = program.parent().filter(|directory| name(directory) == "shims");
    directory.is_some_and(|shims| shims.with_file_name("versions").is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_users_home_is_taken_for_a_project() {
        let grants = &mut Grants::listed(&Default::default()).unwrap();
        let (home, search, seen) = (Some("/var/lib/mcp".into()), Vec::new(), Vec::new());
        let runtime = Runtime { grants, home, search, seen, has_python: false };
        let another = resolve(Path::new("/home")).real.join("ann");
        for home in [another, "/root".into(), "/var/lib/mcp".into()] {
            assert!(runtime.is_too_wide(&home), "{home:?}");
            assert!(!runtime.is_too_wide(&home.join("app")), "{home:?}");
        }
    }
}
