//! All that one run will do: it is made, shown, and then carried out file by file.

use std::path::{Path, PathBuf};

use super::backup::{self, Backups};
use super::change::Verdict;
use super::file_plan::{FilePlan, Outcome};
use super::places;
use super::program::Program;
use super::rules::Rules;
use super::user::User;
use crate::config::Environment;

pub struct Request {
    pub clients: Vec<String>,
    pub files: Vec<PathBuf>,
    pub is_undo: bool,
    /// The word that the user ran.
    pub invoked: PathBuf,
}

pub struct Plan {
    user: User,
    /// `None` when undoing.
    program: Option<Program>,
    files: Vec<FilePlan>,
    renews_copy: bool,
    /// Why each file that cannot be read or changed is left out.
    pub faults: Vec<String>,
}

impl Plan {
    pub fn new(request: &Request, environment: Environment) -> Result<Plan, String> {
        let user = User::new(environment)?;
        let program = (!request.is_undo).then(|| Program::choose(&request.invoked, &user));
        let program = program.transpose()?;
        let (mut rules, mut files, mut faults) = (Rules::new(&user), Vec::new(), Vec::new());
        let mut all = places::find(&request.clients, &request.files, &user);
        if request.is_undo && request.clients.is_empty() && request.files.is_empty() {
            places::add_changed(&mut all, backup::originals(&user));
        }
        for found in all {
            let is_named = found.place.is_none() && !request.files.is_empty();
            match FilePlan::new(&found, program.as_ref(), &mut rules, &user) {
                Ok(file) if file.verdicts.is_empty() && is_named => {
                    faults.push(format!("{} has no servers", found.path.display()));
                }
                Ok(file) => files.push(file),
                Err(fault) => faults.push(fault),
            }
        }
        let renews_copy = program.as_ref().is_some_and(|program| {
            let is_chosen = Path::new(&program.path) == program.copy;
            let runs_it = |file: &FilePlan| {
                is_chosen && file.changes() > 0
                    || file.programs.contains(&program.copy) && (is_chosen || program.copy.exists())
            };
            files.iter().any(runs_it) && program.is_copy_stale()
        });
        Ok(Plan { user, program, files, renews_copy, faults })
    }

    /// What will change and what will not, as lines.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for file in &self.files {
            let entries = self.describe_entries(file);
            if !entries.is_empty() {
                lines.push(file.title.clone());
                lines.extend(entries.into_iter().map(|line| format!("  {line}")));
                lines.push(String::new());
            }
        }
        if let Some(program) = &self.program {
            let show = |path: &Path| self.user.show(path);
            let (own, copy) = (show(&self.user.environment.executable), show(&program.copy));
            if self.renews_copy && Path::new(&program.path) == program.copy {
                lines.push(format!("{own} may not last, so it will be copied to {copy}."));
            } else if self.renews_copy {
                lines.push(format!("Some entries run {copy}, so {own} will be copied there."));
            }
            if self.changes() > 0 {
                lines.push(format!("The entries will run {}.", show(Path::new(&program.path))));
            }
            if self.files.iter().all(|file| file.verdicts.is_empty()) && self.faults.is_empty() {
                lines.push("Found no servers. For a file elsewhere, give --config FILE.".into());
            }
        }
        lines
    }

    fn describe_entries(&self, file: &FilePlan) -> Vec<String> {
        if let Outcome::Left(why) = file.outcome {
            return vec![format!("left alone: {why}; to change it, name it with --config")];
        }
        let line = |(name, verdict): &(String, Verdict)| match verdict {
            Verdict::Change(change) => Some(format!("* {name} -> {}", change.summary)),
            Verdict::Left(why) => Some(format!("  {name} is left alone: {why}")),
            Verdict::Done => self.program.as_ref().map(|_| format!("  {name} is already shared")),
        };
        file.verdicts.iter().filter_map(line).collect()
    }

    fn changes(&self) -> usize {
        self.files.iter().map(FilePlan::changes).sum()
    }

    /// What to ask the user. `None` if there is nothing to do.
    pub fn question(&self) -> Option<String> {
        let files = self.files.iter().filter(|file| file.changes() > 0).count();
        match self.changes() {
            0 => self.renews_copy.then(|| "Copy it?".to_owned()),
            entries => Some(format!("Change {}?", count(entries, files))),
        }
    }

    /// Returns what was done, and what failed. A file that fails does not stop the others.
    pub fn carry_out(&self) -> (Vec<String>, Vec<String>) {
        let (mut done, mut failures) = (Vec::new(), Vec::new());
        if let Some(program) = self.program.as_ref().filter(|_| self.renews_copy) {
            let copy = self.user.show(&program.copy);
            if let Err(why) = program.renew_copy() {
                let failure =
                    format!("cannot write {copy}: {why} (XDG_DATA_HOME); nothing changed");
                return (done, vec![failure]);
            }
            done.push(format!("Copied standpipe to {copy}. Running adopt again renews it."));
        }
        let backups = Backups::new(&self.user);
        let kept = self.user.show(&backups.directory);
        let (mut entries, mut files) = (0, 0);
        for file in &self.files {
            let Outcome::Write(text) = &file.outcome else { continue };
            let written = (backups.keep(&file.snapshot))
                .map_err(|why| format!("cannot keep a backup in {kept}: {why} (XDG_STATE_HOME)"))
                .and_then(|()| file.snapshot.replace(text).map_err(|why| why.to_string()));
            match written {
                Ok(()) => (entries, files) = (entries + file.changes(), files + 1),
                Err(why) => failures.push(format!("gave up on {}: {why}", file.title)),
            }
        }
        if files > 0 {
            done.push(format!("Changed {}. The old text is in {kept}.", count(entries, files)));
            done.push("A client that is running sees the change when it restarts.".to_owned());
            if self.program.is_some() {
                done.push("To see what is shared then: standpipe status local".to_owned());
                done.push("To take the change back:    standpipe adopt --undo".to_owned());
            }
        }
        (done, failures)
    }
}

fn count(entries: usize, files: usize) -> String {
    let entry = if entries == 1 { "entry" } else { "entries" };
    format!("{entries} {entry} in {files} file{}", if files == 1 { "" } else { "s" })
}
