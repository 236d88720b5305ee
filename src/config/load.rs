//! Applies the settings in order of precedence. A flag overrides the file's `standpipe` key, and
//! a server's own entry overrides both.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::environment::Environment;
use super::file::File;
use super::model::Config;
use super::settings::{self, RawSetting, ServerBuilder, Setting};
use crate::mcp::Transport;

/// What the command line says.
pub struct Flags {
    /// The items given for each setting, by its name.
    pub settings: BTreeMap<&'static str, Vec<String>>,
    pub stdio: bool,
    pub source: Source,
}

pub enum Source {
    Command { program: OsString, args: Vec<OsString> },
    File { path: PathBuf, inputs: BTreeMap<String, String> },
}

pub struct Loaded {
    pub config: Config,
    /// The servers of `config`, each with the settings that it was built from.
    pub builders: Vec<ServerBuilder>,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Flags(String),
    /// One line for each error.
    #[error("{}", .0.join("; "))]
    File(Vec<String>),
}

impl Flags {
    pub fn load(&self, environment: &Environment) -> Result<Loaded, Error> {
        let mut config = Config::new(Vec::new());
        let mut defaults = ServerBuilder::default();
        let (builders, warnings) = match &self.source {
            Source::Command { program, args } => {
                self.apply(&mut config, &mut defaults, environment).map_err(Error::Flags)?;
                let builder = self.lone_command(&defaults, program, args, environment);
                self.finish(&mut config, environment).map_err(Error::Flags)?;
                (vec![builder.map_err(Error::Flags)?], Vec::new())
            }
            Source::File { path, inputs } => {
                let file_error = |text| Error::File(vec![text]);
                let file = File::read(path, inputs, environment).map_err(file_error)?;
                file.apply_own_key(&mut config, &mut defaults).map_err(file_error)?;
                self.apply(&mut config, &mut defaults, environment).map_err(Error::Flags)?;
                self.finish(&mut config, environment).map_err(file_error)?;
                config.merged = true;
                file.servers(&config, &defaults).map_err(Error::File)?
            }
        };
        config.max_message = defaults.server.max_message;
        config.session_idle = defaults.server.session_idle;
        config.servers = builders.iter().map(|builder| Arc::new(builder.server.clone())).collect();
        Ok(Loaded { config, builders, warnings })
    }

    fn apply(
        &self,
        config: &mut Config,
        defaults: &mut ServerBuilder,
        environment: &Environment,
    ) -> Result<(), String> {
        if self.stdio {
            // A client starts this process, and another standpipe may hold the usual ports.
            config.listen.clear();
        }
        settings::gateway_wide().try_for_each(|each| self.set(each, config, environment))?;
        settings::SERVER.iter().try_for_each(|each| self.set(each, defaults, environment))
    }

    fn set<T>(
        &self,
        setting: &Setting<T>,
        target: &mut T,
        environment: &Environment,
    ) -> Result<(), String> {
        let Some(items) = self.settings.get(setting.name) else { return Ok(()) };
        let raw = RawSetting { items, base: &environment.directory, environment };
        (setting.set)(target, &raw).map_err(|why| format!("--{}: {why}", setting.name))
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
        if let Some((cert, key)) = &config.access.tls
            && (cert.as_os_str().is_empty() || key.as_os_str().is_empty())
        {
            return Err("tls-cert and tls-key go together".to_owned());
        }
        let token = environment.variables.get(OsStr::new("STANDPIPE_TOKEN"));
        config.access.token = token.map(|token| token.to_string_lossy().into_owned());
        Ok(())
    }
}
