//! Does what `uvx` would, in two steps: `uv tool install`, and then the package's program.

use std::io;
use std::path::{Path, PathBuf};

use super::manager::{Context, Manager, is_path, value};
use crate::supervise::confine::job::Target;
use crate::supervise::confine::paths::entries;

/// The options that `uv tool install` takes too: those with a value, and those without.
const VALUED: &str = "--with -w --python -p --index --default-index --index-url -i \
                      --extra-index-url --index-strategy --prerelease --resolution \
                      --exclude-newer --python-preference";
const SWITCHES: &str =
    "--quiet -q --native-tls --system-certs --managed-python --no-managed-python --no-progress";
/// Every download is into an empty directory, so these change nothing.
const NEEDLESS: &str = "--isolated --refresh --no-cache -n";

pub struct Uvx<'a> {
    context: Context<'a>,
    options: Vec<String>,
    package: String,
    program: String,
    /// How many of the command's last arguments are the program's.
    rest: usize,
}

impl<'a> Uvx<'a> {
    /// `None` for an option that is not known here, or a package that is named by a path.
    pub(super) fn parse(words: &[&str], context: Context<'a>) -> Option<Uvx<'a>> {
        let (mut words, mut options, mut from) = (words.iter().copied(), Vec::new(), None);
        let first = loop {
            let word = words.next()?;
            let flag = word.split('=').next()?;
            let is_among = |list: &str| list.split(' ').any(|known| known == flag);
            match flag {
                "--from" => from = Some(value(word, &mut words)?),
                "--" => break words.next()?,
                _ if is_among(VALUED) => options.extend([flag.into(), value(word, &mut words)?]),
                _ if is_among(SWITCHES) => options.push(word.to_owned()),
                _ if is_among(NEEDLESS) => {}
                _ if word.starts_with('-') => return None,
                _ => break word,
            }
        };
        let program = first.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).next()?;
        let package = Some(from.unwrap_or_else(|| first.to_owned())).filter(|it| !is_path(it))?;
        Some(Uvx { context, options, package, program: program.to_owned(), rest: words.count() })
    }
}

impl Manager for Uvx<'_> {
    fn request(&self) -> Vec<String> {
        self.options.iter().chain([&self.package]).cloned().collect()
    }

    fn variable_prefix(&self) -> &'static str {
        "UV_"
    }

    fn prepare(&self, directory: &Path, uv: &mut Target) -> io::Result<Vec<PathBuf>> {
        uv.program.set_file_name("uv");
        // Building a package from its source runs its code.
        let unbuilt = (!self.context.has_network).then_some("--no-build");
        let words = ["tool", "install"].into_iter().chain(unbuilt).map(str::to_owned);
        uv.args = words.chain(self.request()).map(Into::into).collect();

        let in_home = |path: &str| self.context.home.map(|home| home.join(path));
        let chosen = |name: &str| uv.variable(name).map(PathBuf::from);
        let pythons = chosen("UV_PYTHON_INSTALL_DIR").or(in_home(".local/share/uv/python"));
        let settings = chosen("UV_CONFIG_FILE").or(in_home(".config/uv/uv.toml"));
        let settings = settings.and_then(|path| self.context.settings(path));
        if settings.is_some() {
            uv.env.extend(in_home(".config").map(|base| ("XDG_CONFIG_HOME".into(), base.into())));
        }
        for (name, part) in [
            ("UV_TOOL_DIR", "tools"),
            ("UV_TOOL_BIN_DIR", "bin"),
            ("UV_PYTHON_INSTALL_DIR", "python"),
            ("UV_CACHE_DIR", "home/cache"),
        ] {
            uv.env.insert(name.into(), directory.join(part).into());
        }
        // uv can write only in `directory`, so it finds the Pythons that it has installed by PATH.
        let installed = pythons.iter().flat_map(|all| entries(all)).map(|one| one.join("bin"));
        uv.extend_path(vec![directory.join("bin")], installed.collect());
        Ok(pythons.into_iter().chain(settings).chain(["/etc/uv".into()]).collect())
    }

    /// The server cannot write its own bytecode. With `-I -S`, Python loads nothing of the package's.
    fn speed_up(&self, directory: &Path) -> Option<Target> {
        let mut pythons = entries(&directory.join("tools")).map(|tool| tool.join("bin/python"));
        let args = ["-I", "-S", "-m", "compileall", "-qq", "tools"].map(Into::into).to_vec();
        Some(Target { program: pythons.find(|it| it.is_file())?, args, env: Default::default() })
    }

    fn run(&self, directory: &Path, target: &mut Target) -> Result<(), String> {
        let mut programs = entries(&directory.join("tools")).map(|tool| tool.join("bin"));
        let programs = programs.find(|programs| programs.join(&self.program).is_file());
        let programs = programs.ok_or_else(|| {
            format!("its package has no program {:?}: name the package with --from", self.program)
        })?;
        target.program = programs.join(&self.program);
        target.args.drain(..target.args.len() - self.rest);
        target.extend_path(vec![programs], Vec::new());
        Ok(())
    }
}
