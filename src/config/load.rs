//! Applies the settings in order of precedence. A flag overrides the file's `standpipe` key, and
//! a server's own entry overrides both. Of several files, the later overrides the earlier.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::commands::{COMMAND, Commands};
use super::environment::Environment;
use super::file::{self, File};
use super::gateway::{Config, Listen, check_socket_path};
use super::secrets;
use super::settings::{self, RawSetting, ServerBuilder, Setting};
use super::tracing::Tracing;
use crate::mcp::Transport;

/// What the command line says.
#[derive(Clone)]
pub struct Flags {
    /// The items given for each setting, by its name.
    pub settings: BTreeMap<&'static str, Vec<String>>,
    pub stdio: bool,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    Command { program: OsString, args: Vec<OsString> },
    Files { paths: Vec<PathBuf>, inputs: BTreeMap<String, String> },
}

pub struct Loaded {
    pub config: Config,
    /// The servers of `config`, each with the settings that it was built from.
    pub builders: Vec<ServerBuilder>,
    pub warnings: Vec<String>,
    /// It has a `${cmd:...}` that was not run, so it cannot be served.
    pub lacks_commands: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Flags(String),
    /// One line for each error.
    #[error("{}", .0.join("; "))]
    File(Vec<String>),
}

fn file_error(text: String) -> Error {
    Error::File(vec![text])
}

impl Flags {
    /// Runs no command.
    pub fn load(&self, environment: &Environment) -> Result<Loaded, Error> {
        self.resolve(environment, false, Commands::default())
    }

    /// Differs from `load` only where an error would leave a new restriction unenforced.
    pub fn reload(&self, environment: &Environment) -> Result<Loaded, Error> {
        self.resolve(environment, true, Commands::default())
    }

    /// Reads the files again and runs their commands, once `load` or `reload` has found no error.
    pub fn run_commands(
        &self,
        environment: &Environment,
        is_reload: bool,
    ) -> Result<Loaded, Error> {
        self.resolve(environment, is_reload, Commands::running(is_reload))
    }

    fn resolve(
        &self,
        environment: &Environment,
        is_reload: bool,
        commands: Commands,
    ) -> Result<Loaded, Error> {
        let environment = &Environment { commands: Arc::new(commands), ..environment.clone() };
        let mut config = Config::new(Vec::new());
        let defaults;
        let (mut builders, mut warnings) = match &self.source {
            Source::Command { program, args } => {
                self.apply_to_gateway(&mut config, environment)?;
                defaults = self.defaults([].iter(), environment)?;
                let builder = self.lone_command(&defaults, program, args, environment);
                self.finish(&mut config, environment).map_err(Error::Flags)?;
                (vec![builder.map_err(Error::Flags)?], Vec::new())
            }
            Source::Files { paths, inputs } => {
                let files = paths.iter().map(|path| File::read(path, inputs, environment));
                let files = files.collect::<Result<Vec<_>, _>>().map_err(file_error)?;
                for file in &files {
                    file.check_own_keys(is_reload).map_err(file_error)?;
                    file.apply_to_gateway(&mut config).map_err(file_error)?;
                }
                self.apply_to_gateway(&mut config, environment)?;
                defaults = self.defaults(files.iter(), environment)?;
                self.finish(&mut config, environment).map_err(file_error)?;
                config.merged = true;
                // A file's own defaults come last, so that no other loosens them for its servers.
                let each = files.iter().map(|own| {
                    let others = files.iter().filter(|other| !std::ptr::eq(*other, own));
                    self.defaults(others.chain([own]), environment)
                });
                let each = each.collect::<Result<_, _>>()?;
                let unrun = (environment.commands.skipped() > 0)
                    .then(|| format!("standpipe: env: {COMMAND} was not run; serve runs it"));
                let (builders, warnings) =
                    file::servers(&files, each, &config, environment).map_err(Error::File)?;
                (builders, unrun.into_iter().chain(warnings).collect())
            }
        };
        let tracing = Tracing::resolve(&config.otlp_endpoint, environment, &mut warnings);
        config.tracing = tracing.map_err(file_error)?;
        warnings.extend(builders.iter().filter_map(ServerBuilder::ignored_by_envelope));
        warnings.extend(self.keep_secrets(&mut builders, &config, environment));
        config.max_message = defaults.server.max_message;
        config.session_idle = defaults.server.session_idle;
        let servers = builders.iter().map(|it| it.server.with_groups(&config.access.groups));
        config.servers = servers.map(Arc::new).collect();
        let lacks_commands = environment.commands.skipped() > 0;
        Ok(Loaded { config, builders, warnings, lacks_commands })
    }

    /// Tells each sandbox which files are standpipe's own, and returns the warnings about that.
    fn keep_secrets(
        &self,
        builders: &mut [ServerBuilder],
        config: &Config,
        environment: &Environment,
    ) -> Vec<String> {
        let mut secrets = secrets::paths(config);
        if let Source::Files { paths, .. } = &self.source {
            secrets.extend(paths.iter().map(|path| environment.directory.join(path)));
        }
        secrets.extend(builders.iter().filter_map(|builder| builder.env_file.clone()));
        let mut warnings = Vec::new();
        for ServerBuilder { server, .. } in builders {
            let Some(sandbox) = &mut server.launch.sandbox else { continue };
            sandbox.secrets = secrets.clone();
            let named = |text| format!("server {:?}: {text}", server.name);
            warnings.extend(sandbox.warnings().into_iter().map(named));
        }
        warnings
    }

    fn apply_to_gateway(
        &self,
        config: &mut Config,
        environment: &Environment,
    ) -> Result<(), Error> {
        if self.stdio {
            // A client starts this process, and another standpipe may hold the usual ports.
            config.listen.clear();
        }
        settings::gateway_wide().try_for_each(|each| self.set(each, config, environment))
    }

    /// What a server starts from: the defaults of `files`, in order, and then the flags.
    fn defaults<'a>(
        &self,
        mut files: impl Iterator<Item = &'a File<'a>>,
        environment: &Environment,
    ) -> Result<ServerBuilder, Error> {
        let mut defaults = ServerBuilder::default();
        files.try_for_each(|file| file.apply_to_servers(&mut defaults)).map_err(file_error)?;
        settings::SERVER.iter().try_for_each(|each| self.set(each, &mut defaults, environment))?;
        Ok(defaults)
    }

    fn set<T>(
        &self,
        setting: &Setting<T>,
        target: &mut T,
        environment: &Environment,
    ) -> Result<(), Error> {
        let Some(items) = self.settings.get(setting.name) else { return Ok(()) };
        let raw = RawSetting { items, base: &environment.directory, environment };
        (setting.set)(target, &raw)
            .map_err(|why| Error::Flags(format!("--{}: {why}", setting.name)))
    }

    fn lone_command(
        &self,
        defaults: &ServerBuilder,
        program: &OsStr,
        args: &[OsString],
        environment: &Environment,
    ) -> Result<ServerBuilder, String> {
        let name = Path::new(program).file_name().unwrap_or(program);
        let mut builder = defaults.named(&name.to_string_lossy());
        let server = &mut builder.server;
        if server.envelope && self.stdio {
            return Err("--envelope serves HTTP, and cannot go with --stdio".to_owned());
        }
        server.launch.program = program.to_owned();
        server.launch.args = args.to_vec();
        server.required |= !server.lazy && server.idle.is_none();
        builder.inherit_env = true;
        builder.finish(environment)?;
        Ok(builder)
    }

    fn finish(&self, config: &mut Config, environment: &Environment) -> Result<(), String> {
        config.stdio = self.stdio;
        if self.stdio && config.listen.is_empty() {
            // Only the loop that writes stdout can hold its children back while that is unread.
            config.threads = 1;
        }
        if self.stdio && !config.transports.contains(&Transport::Stdio) {
            config.transports.push(Transport::Stdio);
        }
        if !config.listen.is_empty() && config.transports.iter().all(|t| *t == Transport::Stdio) {
            return Err("transports leaves a listener nothing to serve: use --stdio".to_owned());
        }
        for listen in &config.listen {
            if let Listen::Unix(path) = listen {
                check_socket_path(path).map_err(|why| format!("{why} (listen)"))?;
            }
        }
        if let Some((cert, key)) = &config.access.tls
            && (cert.as_os_str().is_empty() || key.as_os_str().is_empty())
        {
            return Err("tls-cert and tls-key go together".to_owned());
        }
        if config.audit_bodies && config.audit_log.is_none() {
            return Err("audit-bodies needs audit-log".to_owned());
        }
        let token = environment.variables.get(OsStr::new("STANDPIPE_TOKEN"));
        config.access.token = token.map(|token| token.to_string_lossy().into_owned());
        Ok(())
    }
}
