//! Makes one list of servers from the entries of all the files.

use std::collections::{HashMap, HashSet};

use super::entry::{Entry, Outcome};
use super::fields::Fields;
use super::reader::{File, RawEntry};
use super::restrictions::Restrictions;
use super::self_reference;
use crate::config::environment::Environment;
use crate::config::gateway::Config;
use crate::config::server::Server;
use crate::config::settings::ServerBuilder;

/// Returns the servers and the warnings, or else the first error of every faulty entry. `defaults`
/// has one item for each file.
pub fn servers(
    files: &[File],
    defaults: Vec<ServerBuilder>,
    config: &Config,
    environment: &Environment,
) -> Result<(Vec<ServerBuilder>, Vec<String>), Vec<String>> {
    let paths: Vec<_> = files.iter().filter_map(|file| file.path().canonicalize().ok()).collect();
    let serving = self_reference::serving_list(&paths, environment).map_err(|one| vec![one])?;
    let restrictions: Vec<_> = files.iter().map(File::restrictions).collect();
    let doubt = files.iter().find_map(File::doubt);
    let (mut builders, mut warnings, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    let (mut replaced, mut taken) = (HashMap::new(), HashMap::new());

    // The last file is read first, so that an entry which it replaces need not be valid.
    for (file, mut defaults) in files.iter().zip(defaults).rev() {
        defaults.serving = Some(serving.clone());
        let binding = files.iter().zip(&restrictions).filter(|(other, _)| other.binds(file));
        let binding: Vec<_> = binding.collect();
        let entries = file.entries(files.len() > 1, &mut warnings).map_err(|one| vec![one])?;
        let (mut names, mut own) = (HashSet::new(), Vec::new());
        for RawEntry { name, node, project } in entries {
            let subject = format!("server {name:?}");
            let skip = |why| (Ok(Outcome::Skipped), vec![node.report(format!("skipped: {why}"))]);
            let fields = Fields::of(node);
            let (result, notes) = if !names.insert(name) {
                (Err(node.report("the name is repeated")), Vec::new())
            } else if let Some(later) = replaced.get(name) {
                skip(format!("{later} has a server of that name"))
            } else if let Some(why) =
                doubt.clone().or_else(|| refusal(name, &fields, file, &binding))
            {
                skip(why)
            } else {
                let builder = defaults.named(name);
                Entry::new(node, fields, builder, file.resolver(project), config, &paths)
                    .read(file.root())
            };
            // An entry that points a client at this gateway does not hide the server behind it.
            if !matches!(result, Ok(Outcome::Itself)) {
                replaced.entry(name).or_insert(file.path().display());
            }
            let notes = notes.into_iter().map(|note| file.locate(&subject, note));
            match result {
                Ok(Outcome::Skipped | Outcome::Itself) => warnings.extend(notes),
                Ok(Outcome::Served(mut builder)) => {
                    warnings.extend(notes);
                    binding.iter().for_each(|(_, restrictions)| restrictions.narrow(&mut builder));
                    let clash = claim(&mut taken, &builder.server).err();
                    errors.extend(clash.map(|why| file.locate(&subject, node.report(why))));
                    own.push(*builder);
                }
                // The warnings go with the error, because a misspelled key is often its cause.
                Err(error) => errors.extend(notes.chain([file.locate(&subject, error)])),
            }
        }
        builders.splice(0..0, own);
    }
    if builders.is_empty() {
        let names: Vec<_> = files.iter().map(|file| file.path().to_string_lossy()).collect();
        warnings.push(format!("{}: there is no server to serve", names.join(", ")));
    }
    if errors.is_empty() { Ok((builders, warnings)) } else { Err(errors) }
}

/// Why the restrictions of the files that are `binding` stop an entry of `file`.
fn refusal(
    name: &str,
    fields: &Fields,
    file: &File,
    binding: &[(&File, &Restrictions)],
) -> Option<String> {
    binding.iter().find_map(|(other, restrictions)| {
        let is_own = std::ptr::eq(*other, file);
        let why = restrictions.refusal(name, is_own, fields.get("command").is_some())?;
        Some(if is_own { why } else { format!("in {}, {why}", other.path().display()) })
    })
}

/// Reserves a server's route and prefix. Fails if another server has either.
fn claim(taken: &mut HashMap<(&str, String), String>, server: &Server) -> Result<(), String> {
    for (kind, word) in [("route", &server.slug), ("prefix", &server.prefix)] {
        if let Some(other) = taken.insert((kind, word.clone()), server.name.clone())
            && !word.is_empty()
        {
            return Err(format!("has the same {kind} as server {other:?}, {word:?}: change one"));
        }
    }
    Ok(())
}
