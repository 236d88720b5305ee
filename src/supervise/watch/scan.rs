//! One look at the files that some globs match. It goes only where a glob leads, nearest first, and
//! stops at a bound. What cannot be read is taken not to exist.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foldhash::HashSet;

use crate::config::literal_name;

/// How many names one glob may have us look at.
pub const MAX_NAMES: usize = 20_000;

/// `**` does not enter these. One is huge, and a child writes the other as it starts.
const GENERATED: [&str; 2] = ["node_modules", "__pycache__"];

/// An editor that saves by renaming changes the inode, even if it keeps the time.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    modified: Option<SystemTime>,
    size: u64,
    inode: u64,
}

#[derive(Default)]
pub struct Scan {
    files: BTreeMap<OsString, Stamp>,
    /// How many names were looked at.
    pub cost: usize,
    /// The globs that passed the bound, and those that matched no file, by position.
    pub cut: Vec<usize>,
    pub unmatched: Vec<usize>,
}

/// One component of a glob, and whether `**` precedes it.
struct Step<'a> {
    pattern: &'a OsStr,
    name: Option<OsString>,
    is_deep: bool,
}

impl Step<'_> {
    fn matches(&self, name: &OsStr) -> bool {
        if let Some(own) = &self.name {
            return own == name;
        }
        let (pattern, name) = (self.pattern.as_bytes(), name.as_bytes());
        // As in a shell, a wildcard passes over hidden files. Editors' copies are passed over too.
        let is_marked = (name.starts_with(b".") && !pattern.starts_with(b"."))
            || matches!(name, [.., b'~'] | [b'#', .., b'#']);
        // The slash keeps a leading `!` from negating.
        let fits = || fast_glob::glob_match([b"/", pattern].concat(), [b"/", name].concat());
        // A directory may really be called `[id]`.
        name == pattern || (!is_marked && fits())
    }
}

/// A glob's steps, and how many of them lead to a file. Any more lead on from a directory.
fn steps(glob: &Path) -> (Vec<Step<'_>>, usize) {
    let (mut steps, mut is_deep) = (Vec::new(), false);
    for pattern in glob {
        if pattern != "**" {
            steps.push(Step { pattern, name: literal_name(pattern.as_bytes()), is_deep });
        }
        is_deep = pattern == "**";
    }
    let own = steps.len() + usize::from(is_deep);
    if is_deep || steps.last().is_some_and(|last| last.name.is_some()) {
        steps.push(Step { pattern: OsStr::new("*"), name: None, is_deep: true });
    }
    (steps, own)
}

impl Scan {
    pub fn new(globs: &[PathBuf]) -> Scan {
        let mut scan = Scan::default();
        for (index, glob) in globs.iter().enumerate() {
            let (files, cost) = walk(glob);
            scan.cut.extend((cost > MAX_NAMES).then_some(index));
            scan.unmatched.extend(files.is_empty().then_some(index));
            scan.cost += cost;
            scan.files.extend(files);
        }
        scan
    }

    /// A file that has come, gone or changed since `earlier`.
    pub fn change_since(&self, earlier: &Scan) -> Option<PathBuf> {
        let (now, then) = (self.files.iter().map(Some), earlier.files.iter().map(Some));
        let pairs = now.chain([None]).zip(then.chain([None]));
        let (now, then) = pairs.into_iter().find(|(now, then)| now != then)?;
        now.into_iter().chain(then).map(|(path, _)| path).min().map(PathBuf::from)
    }

    /// A file that was written between `time` and now.
    pub fn written_since(&self, time: SystemTime) -> Option<PathBuf> {
        let span = time..=SystemTime::now();
        let is_new = |stamp: &Stamp| stamp.modified.is_some_and(|it| span.contains(&it));
        self.files.iter().find(|(_, stamp)| is_new(stamp)).map(|(path, _)| path.into())
    }
}

fn stamp(file: &Metadata) -> Stamp {
    Stamp { modified: file.modified().ok(), size: file.len(), inode: file.ino() }
}

/// The files that one glob matches, and how many names were looked at.
fn walk(glob: &Path) -> (Vec<(OsString, Stamp)>, usize) {
    let (steps, own) = steps(glob);
    let (mut files, mut cost, mut entered) = (Vec::new(), 0, HashSet::default());
    let mut queue = VecDeque::from([(PathBuf::new(), 0)]);
    while let Some((path, at)) = queue.pop_front() {
        if let Some(Step { name: Some(name), is_deep: false, .. }) = steps.get(at) {
            queue.push_front((path.join(name), at + 1));
            continue;
        }
        let Ok(found) = fs::metadata(&path) else { continue };
        if found.is_file() && at >= own {
            files.push((path.into_os_string(), stamp(&found)));
            continue;
        }
        // Symbolic links are followed, but to no directory twice.
        let is_new = found.is_dir() && entered.insert((found.dev(), found.ino(), at));
        let Some(step) = steps.get(at).filter(|_| is_new && cost <= MAX_NAMES) else { continue };
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let entries = entries
            .take(MAX_NAMES + 1 - cost)
            .map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_file())));
        // In order, so that of two paths to one directory the same is always taken.
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable();
        cost += entries.len();
        for (name, is_file) in entries {
            if step.matches(&name) {
                queue.push_back((path.join(&name), at + 1));
            }
            let is_skipped =
                name.as_bytes().starts_with(b".") || GENERATED.iter().any(|it| name == *it);
            if step.is_deep && !is_file && !is_skipped {
                queue.push_back((path.join(&name), at));
            }
        }
    }
    (files, cost)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::config::watch_glob;

    struct Tree(tempfile::TempDir);

    impl Tree {
        fn new(files: &[&str]) -> Tree {
            let tree = Tree(tempfile::Builder::new().prefix("a [1] {b,c}*").tempdir().unwrap());
            files.iter().for_each(|file| tree.write(file, ""));
            tree
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join(name)
        }

        fn write(&self, name: &str, text: &str) {
            fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            fs::write(self.path(name), text).unwrap();
        }

        fn scan(&self, glob: &str) -> Scan {
            Scan::new(&[watch_glob(glob, self.0.path()).unwrap()])
        }

        fn found(&self, glob: &str) -> String {
            let start = self.0.path().as_os_str().len() + 1;
            let names = self.scan(glob).files.into_keys();
            names.map(|it| it.to_str().unwrap()[start..].to_owned()).collect::<Vec<_>>().join(" ")
        }
    }

    #[test]
    fn a_glob_matches_sources_and_not_what_editors_and_tools_leave() {
        let tree = Tree::new(&[
            ".env",
            "!x.md",
            "app/[id]/r.ts",
            "m.py",
            "src/#a.py#",
            "src/.a.py.swp",
            "src/.venv/v.py",
            "src/__pycache__/a.pyc",
            "src/a.py",
            "src/a.py~",
            "src/deep/er/b.js",
            "src/node_modules/p/i.js",
        ]);
        for (glob, expected) in [
            ("m.py", "m.py"),
            ("*.py", "m.py"),
            (".env", ".env"),
            (".e*", ".env"),
            ("./!*.md", "!x.md"),
            ("**/*.py", "m.py src/a.py"),
            ("**/b.js", "src/deep/er/b.js"),
            ("src/**/*.{js,py}", "src/a.py src/deep/er/b.js"),
            ("src/*", "src/a.py"),
            ("src/**", "src/a.py src/deep/er/b.js"),
            ("src/", "src/a.py src/deep/er/b.js"),
            ("src/node_modules/**", "src/node_modules/p/i.js"),
            ("src/../*.py", "src/../m.py"),
            ("app/[id]/*.ts", "app/[id]/r.ts"),
            ("missing/**", ""),
        ] {
            assert_eq!(tree.found(glob), expected, "{glob}");
        }
    }

    #[test]
    fn links_are_followed_but_not_in_circles() {
        let tree = Tree::new(&["src/a.py", "lib/b.py"]);
        for (target, link) in [(".", "self"), ("../lib", "lib"), ("loop", "loop"), ("no", "c.py")] {
            symlink(target, tree.path("src").join(link)).unwrap();
        }
        symlink("../src", tree.path("lib/back")).unwrap();
        assert_eq!(tree.found("src/**/*.py"), "src/a.py src/lib/b.py");
    }

    #[test]
    fn a_file_that_is_replaced_added_or_removed_is_named() {
        let tree = Tree::new(&["src/b"]);
        let changed = |change: &dyn Fn()| {
            let before = tree.scan("src");
            change();
            tree.scan("src").change_since(&before)
        };
        let replace = || {
            // Its size and time stay as they were.
            let time = tree.path("src/b").metadata().unwrap().modified().unwrap();
            fs::File::create(tree.path("new")).unwrap().set_modified(time).unwrap();
            fs::rename(tree.path("new"), tree.path("src/b")).unwrap();
        };
        assert_eq!(changed(&replace), Some(tree.path("src/b")));
        assert_eq!(changed(&|| tree.write("src/.b.swp", "x")), None);
        for name in ["src/a", "src/z/z"] {
            assert_eq!(changed(&|| tree.write(name, "")), Some(tree.path(name)));
            let remove = || fs::remove_file(tree.path(name)).unwrap();
            assert_eq!(changed(&remove), Some(tree.path(name)));
        }
    }

    #[test]
    fn a_huge_tree_is_cut_short_and_its_nearest_files_are_kept() {
        let tree = Tree::new(&["z.js", "big/0"]);
        for name in 1..MAX_NAMES + 10 {
            fs::hard_link(tree.path("big/0"), tree.path(&format!("big/{name}"))).unwrap();
        }
        let scan = tree.scan("**");
        assert_eq!((scan.cost, &scan.cut[..]), (MAX_NAMES + 1, &[0][..]));
        assert!(scan.files.contains_key(tree.path("z.js").as_os_str()));
        assert_eq!(tree.scan("**").change_since(&scan), None);
    }
}
