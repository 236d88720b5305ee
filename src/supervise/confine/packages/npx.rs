//! Does what `npx` would, in two steps: `npm install`, and then the package's program.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::manager::{Context, Manager, is_path, value};
use crate::supervise::confine::job::Target;
use crate::supervise::confine::paths::resolve;

pub const SETTINGS: &str = ".npmrc";

/// Where npm's links in a global `bin` lead.
const GLOBAL_MODULES: &str = "../lib/node_modules";

pub struct Npx<'a> {
    context: Context<'a>,
    options: Vec<String>,
    packages: Vec<String>,
    /// Given with `--package`. Otherwise the one package says what its program is.
    program: Option<String>,
    /// How many of the command's last arguments are the program's.
    rest: usize,
    project_settings: Option<PathBuf>,
}

impl<'a> Npx<'a> {
    /// `None` for an option that is not known here, or a package that is not from a registry.
    pub(super) fn parse(words: &[&str], context: Context<'a>) -> Option<Npx<'a>> {
        let (mut words, mut options, mut packages) =
            (words.iter().copied(), Vec::new(), Vec::new());
        let first = loop {
            let word = words.next()?;
            match word.split('=').next()? {
                "-y" | "--yes" | "-q" | "--quiet" | "-s" | "--silent" => {}
                "--prefer-online" | "--prefer-offline" => {}
                "-p" | "--package" => packages.push(value(word, &mut words)?),
                flag if flag == "--registry" || flag.starts_with("--@") => {
                    options.push(format!("{flag}={}", value(word, &mut words)?))
                }
                "--" => break words.next()?,
                _ if word.starts_with('-') => return None,
                _ => break word,
            }
        };
        let program = (!packages.is_empty()).then(|| first.to_owned());
        packages.extend(program.is_none().then(|| first.to_owned()));
        let project_settings = context.settings(resolve(Path::new(".")).real.join(SETTINGS));
        let npx =
            Npx { context, options, packages, program, rest: words.count(), project_settings };
        Some(npx).filter(|npx| !npx.packages.iter().any(|package| is_path(package)))
    }

    /// Makes `target` the program that is installed in the project or beside npx, if there is one.
    /// npx looks there first, and the registry may have somebody else's package of that name.
    pub fn run_installed(&self, target: &mut Target) -> bool {
        let program_in = |modules: &Path| match (&self.packages[..], &self.program) {
            ([package], None) => program_of(modules, package).or(Some(package.clone())),
            (all, program) => program
                .clone()
                .filter(|_| all.iter().all(|it| manifest(&modules.join(it)).is_some())),
        };
        let here = resolve(Path::new(".")).real;
        let local = here.ancestors().map(|it| it.join("node_modules")).find_map(|modules| {
            let (programs, program) = (modules.join(".bin"), program_in(&modules)?);
            programs.join(&program).is_file().then_some((programs, program))
        });
        let found = local.or_else(|| {
            let programs = target.program.parent()?.to_owned();
            let program = program_in(&programs.join(GLOBAL_MODULES))?;
            let link = fs::read_link(programs.join(&program)).ok()?;
            link.starts_with(GLOBAL_MODULES).then_some((programs, program))
        });
        found.map(|(programs, program)| self.start(programs, &program, target)).is_some()
    }

    fn start(&self, programs: PathBuf, program: &str, target: &mut Target) {
        // `npx --package` may also run a program of the system, such as `node`.
        let places = [programs.clone()].into_iter().chain(target.directories("PATH"));
        let found = places.map(|place| place.join(program)).find(|path| path.is_file());
        target.program = found.unwrap_or_else(|| program.into());
        target.args.drain(..target.args.len() - self.rest);
        target.extend_path(vec![programs], Vec::new());
    }
}

fn manifest(directory: &Path) -> Option<Value> {
    let path = Some(directory.join("package.json")).filter(|path| path.is_file())?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A package's only program, or else the one that has its name.
fn program_of(modules: &Path, package: &str) -> Option<String> {
    let manifest = manifest(&modules.join(package))?;
    let own = manifest["name"].as_str()?.rsplit('/').next()?;
    let name = match &manifest["bin"] {
        Value::String(_) => own,
        Value::Object(all) if all.contains_key(own) => own,
        Value::Object(all) => {
            all.iter().next().filter(|(_, first)| all.values().all(|it| it == *first))?.0
        }
        _ => return None,
    };
    // npm links a program under the last part of its name.
    name.rsplit('/').next().map(str::to_owned)
}

impl Manager for Npx<'_> {
    fn request(&self) -> Vec<String> {
        let settings = self.project_settings.iter().map(|it| it.to_string_lossy().into_owned());
        self.options.iter().chain(&self.packages).cloned().chain(settings).collect()
    }

    fn variable_prefix(&self) -> &'static str {
        "NPM_"
    }

    fn prepare(&self, directory: &Path, npm: &mut Target) -> io::Result<Vec<PathBuf>> {
        npm.program.set_file_name("npm");
        // It makes the directory a project, so that npm looks no higher.
        fs::write(directory.join("package.json"), "{}")?;
        if let Some(settings) = &self.project_settings {
            fs::copy(settings, directory.join(SETTINGS))?;
        }
        let mut args = ["install", "--save", "--no-audit", "--no-fund", "--no-update-notifier"]
            .map(str::to_owned)
            .to_vec();
        args.push(format!("--cache={}", directory.join("home/.npm").display()));
        if !self.context.has_network {
            // A package from git is built by its own scripts, whatever npm is told.
            args.extend(["--ignore-scripts", "--git=false"].map(str::to_owned));
        }
        let chosen = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"];
        let chosen = chosen.iter().find_map(|name| npm.variable(name)).map(PathBuf::from);
        let own = chosen.or(self.context.home.map(|home| home.join(SETTINGS)));
        let own = own.and_then(|path| self.context.settings(path));
        args.extend(own.iter().map(|path| format!("--userconfig={}", path.display())));
        let request = self.options.iter().chain(&self.packages).cloned();
        npm.args = args.into_iter().chain(request).map(Into::into).collect();
        let global = npm.program.ancestors().nth(2).map(|prefix| prefix.join("etc/npmrc"));
        Ok(own.into_iter().chain(global).chain(["/etc/npmrc".into()]).collect())
    }

    fn run(&self, directory: &Path, target: &mut Target) -> Result<(), String> {
        let modules = directory.join("node_modules");
        let program = self.program.clone().or_else(|| {
            let project = manifest(directory)?;
            program_of(&modules, project["dependencies"].as_object()?.keys().next()?)
        });
        let program = program.ok_or("its package has no one program: name it, with --package")?;
        self.start(modules.join(".bin"), &program, target);
        Ok(())
    }
}
