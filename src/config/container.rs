//! Reads the command line of `docker run` and `podman run`, as far as standpipe must understand it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::server::{CALLER, Mode, Server};

const ENGINES: [&str; 3] = ["docker", "podman", "podman-remote"];

/// The options that take no value, before the verb. The letters are their short forms.
const GLOBAL_SWITCHES: Switches = Switches {
    letters: b"Dhrv",
    words: "debug help noout remote syslog tls tlsverify trace transient-store version",
};

/// The same, of `run`. Podman takes some of its global options there too.
const RUN_SWITCHES: Switches = Switches {
    letters: b"Pdiqt",
    words: "detach disable-content-trust env-host help http-proxy init interactive no-healthcheck \
            no-hostname no-hosts oom-kill-disable passwd privileged publish-all quiet read-only \
            read-only-tmpfs replace rm rmi rootfs sig-proxy syslog tls-verify trace transient-store \
            tty unsetenv-all use-api-socket",
};

struct Switches {
    letters: &'static [u8],
    words: &'static str,
}

/// An option's name, with no dashes, and its value.
type Given<'a> = (&'a [u8], Option<&'a OsStr>);

/// A command that starts a container.
pub struct Run<'a> {
    /// The options before the verb, which say what engine is meant.
    pub globals: &'a [OsString],
    /// The index of the argument after `run`.
    pub options_at: usize,
    options: Vec<Given<'a>>,
}

impl<'a> Run<'a> {
    pub fn parse(program: &OsStr, args: &'a [OsString]) -> Option<Run<'a>> {
        if !is_engine(program.as_bytes()) {
            return None;
        }
        let (_, verb_at) = read_options(args, &GLOBAL_SWITCHES);
        let options_at = match &args[verb_at..] {
            [verb, ..] if verb == "run" => verb_at + 1,
            [noun, verb, ..] if noun == "container" && verb == "run" => verb_at + 2,
            _ => return None,
        };
        let (options, _) = read_options(&args[options_at..], &RUN_SWITCHES);
        Some(Run { globals: &args[..verb_at], options_at, options })
    }

    /// The values of the options that have one of these names.
    pub fn values(&self, names: &[&str]) -> Vec<&'a OsStr> {
        self.named(names).filter_map(|&(_, value)| value).collect()
    }

    pub fn is_on(&self, names: &[&str]) -> bool {
        let is_true = |value: &OsStr| matches!(value.as_bytes(), [b't' | b'T' | b'1', ..]);
        self.named(names).last().is_some_and(|(_, value)| value.is_none_or(is_true))
    }

    fn named(&self, names: &[&str]) -> impl Iterator<Item = &Given<'a>> {
        self.options.iter().filter(|(name, _)| names.iter().any(|it| it.as_bytes() == *name))
    }
}

/// The options at the start of `args`, and the index of the first argument that is not one.
fn read_options<'a>(args: &'a [OsString], switches: &Switches) -> (Vec<Given<'a>>, usize) {
    let (mut options, mut at) = (Vec::new(), 0);
    while let Some([b'-', word @ ..]) = args.get(at).map(|arg| arg.as_bytes()) {
        at += 1;
        let (name, attached, is_switch) = match word {
            b"" | b"-" => break,
            [b'-', long @ ..] => {
                let mut parts = long.splitn(2, |&byte| byte == b'=');
                let name = parts.next().unwrap_or_default();
                (name, parts.next(), switches.words.split(' ').any(|it| it.as_bytes() == name))
            }
            // Switches may be joined, as in -it, and the last letter may have a value: -ieA=b.
            mut letters => {
                while switches.letters.contains(&letters[0])
                    && letters.get(1).is_some_and(|&next| next != b'=')
                {
                    options.push((&letters[..1], None));
                    letters = &letters[1..];
                }
                let (name, rest) = letters.split_at(1);
                let value = (!rest.is_empty()).then(|| rest.strip_prefix(b"=").unwrap_or(rest));
                (name, value, switches.letters.contains(&name[0]))
            }
        };
        let mut value = attached.map(OsStr::from_bytes);
        if value.is_none() && !is_switch {
            // A switch that is newer than our list must not swallow the option after it.
            value = args
                .get(at)
                .map(OsString::as_os_str)
                .filter(|next| !next.as_bytes().starts_with(b"--"));
            at += usize::from(value.is_some());
        }
        options.push((name, value));
    }
    (options, at)
}

fn is_engine(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    ENGINES.iter().any(|engine| engine.as_bytes() == name)
}

/// Whether an argument seems to run an engine with one of these verbs, as in `sudo docker run` and
/// `sh -c 'docker run'`, but not `uv --directory /srv/docker run`.
fn is_wrapped(args: &[OsString], verbs: &[&str]) -> bool {
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || b";&|(\"'".contains(byte);
    let words = args.iter().flat_map(|arg| arg.as_bytes().split(ends_word));
    let is_directory =
        |word: &[u8]| word.starts_with(b"/") && Path::new(OsStr::from_bytes(word)).is_dir();
    let mut after = words.skip_while(|word| !is_engine(word) || is_directory(word));
    after.any(|word| verbs.iter().any(|verb| verb.as_bytes() == word))
}

/// Fails for a command whose work is done in a container, since that is no descendant of the child.
pub fn check_memory_limit(program: &OsStr, args: &[OsString]) -> Result<(), String> {
    if is_engine(program.as_bytes()) || is_wrapped(args, &["run", "exec"]) {
        return Err("max-child-memory cannot count a container's memory, which is the engine's: \
                    give the container --memory, and leave max-child-memory off for this server"
            .to_owned());
    }
    Ok(())
}

/// What `check` says of a server that runs a container.
pub fn warnings(server: &Server) -> Vec<&'static str> {
    let (program, args) = (&server.launch.program, &server.launch.args);
    let has = |words: &[&str]| args.iter().any(|arg| words.iter().any(|word| arg == word));
    let (run, is_wrapped) = (Run::parse(program, args), is_wrapped(args, &["run"]));
    let is_unmanaged =
        run.is_none() && (is_wrapped || is_engine(program.as_bytes()) && has(&["run"]));
    let wants_terminal = run
        .as_ref()
        .map_or(is_unmanaged && has(&["-it", "-ti", "--tty"]), |run| run.is_on(&["t", "tty"]));
    let has_several = |name: &&OsStr| {
        let is_personal = name.to_string_lossy().contains(CALLER);
        let has_tenants =
            server.mode == Mode::Caller && !is_personal || !server.env_from_header.is_empty();
        server.pool > 1 || server.envelope || server.mode == Mode::Session || has_tenants
    };
    let warnings = [
        (
            is_unmanaged && !has(&["--init", "--init=true"]),
            "docker run without --init may leave its container running: standpipe removes it only \
             if the command is docker run or podman run itself",
        ),
        (wants_terminal, "docker run with -t needs a terminal: give it only -i"),
        (
            run.is_some_and(|run| run.values(&["name"]).iter().any(has_several)),
            "docker run with --name can run only one child at a time: leave the name out",
        ),
    ];
    warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> (OsString, Vec<OsString>) {
        let mut words = line.split(' ').map(OsString::from);
        (words.next().unwrap(), words.collect())
    }

    #[test]
    fn the_verb_is_found_after_global_options() {
        for (line, expected) in [
            ("docker run image", Some((0, 1))),
            ("/usr/bin/podman container run image", Some((0, 2))),
            ("docker -D --tls --context run run image", Some((4, 5))),
            ("docker -Hunix:///s --log-level=warn -c far container run image", Some((4, 6))),
            ("podman --remote --url ssh://far run image", Some((3, 4))),
            ("podman --trace run image", Some((1, 2))),
            ("docker exec -i box run", None),
            ("docker compose run service", None),
            ("docker --context", None),
            ("not-docker run image", None),
        ] {
            let (program, args) = words(line);
            let run = Run::parse(&program, &args);
            assert_eq!(run.map(|run| (run.globals.len(), run.options_at)), expected, "{line}");
        }
    }

    #[test]
    fn options_end_at_the_image() {
        for (options, names, removes) in [
            ("-i --rm --name a image --name b", vec!["a"], true),
            ("-ie A=b --name=a --rm=false image --rm", vec!["a"], false),
            ("-ieA=b -i=true --new-switch --name a image", vec!["a"], false),
            ("--transient-store image --name a", vec![], false),
            ("--cpu-quota -1 --rm=true image", vec![], true),
            ("--init -- image --name a", vec![], false),
        ] {
            let (program, args) = words(&format!("docker run {options}"));
            let run = Run::parse(&program, &args).unwrap();
            assert_eq!(run.values(&["name"]), names, "{options}");
            assert_eq!(run.is_on(&["rm"]), removes, "{options}");
        }
    }
}
