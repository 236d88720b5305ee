use std::path::Path;
use std::process::Command;

use crate::support::*;

const VERBS: &[&str] = &[
    "adopt",
    "restart",
    "reload",
    "upgrade",
    "stop",
    "tail",
    "serve",
    "share",
    "check",
    "connect",
    "probe",
    "call",
    "login",
    "logout",
    "status",
    "completions",
    "manual",
];

fn output(args: &[&str]) -> String {
    let ran = Sandbox::new().command(args).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

fn flags_of(verb: &str) -> Vec<String> {
    let help = output(&[verb, "--help"]);
    let flags = help.lines().filter(|line| line.starts_with("      --"));
    let name = |line: &str| line.trim().split([' ', '[']).next().unwrap().to_string();
    flags.map(name).collect()
}

#[test]
fn the_pages_are_not_stale() {
    for page in ["standpipe.1", "standpipe.5", "standpipe-share.7"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("man").join(page);
        let fresh = output(&["manual", page]);
        if std::env::var_os("UPDATE_MANUAL").is_some() {
            std::fs::write(&path, &fresh).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == fresh,
            "man/{page} is stale: run UPDATE_MANUAL=1 cargo test --test cli manual"
        );
    }
}

#[test]
fn every_page_is_printed_and_installed() {
    let sandbox = Sandbox::new();
    let program = sandbox.dir().join("bin/standpipe");
    std::fs::create_dir(sandbox.dir().join("bin")).unwrap();
    // Not copied here: a process that another test forks meanwhile would hold it open for writing.
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_standpipe")).arg(&program).status();
    assert!(copied.unwrap().success());
    // The pages go beside the program, wherever a link to it lies.
    let link = sandbox.dir().join("deep/down/standpipe");
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&program, &link).unwrap();
    for args in [&["manual", "--install"][..], &["manual", "--install", "my pages"]] {
        let ran = Command::new(&link).args(args).current_dir(sandbox.dir()).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }
    for page in Path::new(env!("CARGO_MANIFEST_DIR")).join("man").read_dir().unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        let (title, section) = name.rsplit_once('.').unwrap();
        let printed = output(&["manual", &name]);
        let heading = format!(".TH {} {section} ", title.to_uppercase());
        assert_contains(printed.replace("\\-", "-"), &heading);
        for root in ["share/man", "my pages"] {
            let path = sandbox.dir().join(format!("{root}/man{section}/{name}"));
            assert!(std::fs::read_to_string(path).unwrap() == printed, "{root} {name}");
        }
    }
}

#[test]
fn a_page_is_found_by_any_usual_spelling() {
    for (page, spellings) in [
        ("standpipe.1", &["standpipe", "standpipe(1)", "STANDPIPE(1)", "1 standpipe"][..]),
        ("standpipe.5", &["standpipe(5)", "5 standpipe", "standpipe 5", "5"]),
        ("standpipe-delegate.1", &["standpipe-delegate", "delegate", "1 delegate"]),
        ("standpipe-protocol.7", &["standpipe-protocol(7)", "protocol.7", "7 standpipe-protocol"]),
    ] {
        let expected = output(&["manual", page]);
        for spelling in spellings {
            let args: Vec<_> = ["manual"].into_iter().chain(spelling.split(' ')).collect();
            assert!(output(&args) == expected, "{spelling}");
        }
    }
    for args in [&["manual", "standpipe.7"][..], &["manual", "5", "protocol"]] {
        let ran = Sandbox::new().run(args);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(64), ""));
        assert_contains(ran.stderr, "standpipe.5, standpipe-audit.5");
    }
}

#[test]
fn a_page_that_cannot_be_installed_is_named() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", "");
    let ran = sandbox.command(&["manual", "--install", &file]).output().unwrap();
    assert_eq!(ran.status.code(), Some(74));
    assert_contains(String::from_utf8_lossy(&ran.stderr), "file/man1/standpipe.1: Not a directory");
}

#[test]
fn every_verb_and_flag_is_in_the_manual() {
    let page = output(&["manual"]).replace("\\-", "-");
    for verb in VERBS {
        assert_contains(&page, &format!("\\fBstandpipe {verb}\\fR"));
        for flag in flags_of(verb) {
            assert_contains(&page, &format!("\\fB{flag}\\fR"));
        }
    }
    assert_contains(&page, "\\fBchild_exited\\fR (-31001, HTTP 502)");
}

#[test]
fn every_metric_is_in_the_manual() {
    let page = output(&["manual"]);
    let metrics = Gateway::start(&[], &[]).get("/metrics").text();
    let families: Vec<_> = metrics.lines().filter_map(|l| l.strip_prefix("# TYPE ")).collect();
    assert!(!families.is_empty());
    for family in families {
        assert_contains(&page, family.split(' ').next().unwrap());
    }
}

#[test]
fn help_gives_the_defaults() {
    let help = output(&["serve", "--help"]).split_whitespace().collect::<Vec<_>>().join(" ");
    for default in ["127.0.0.1:8808", "32MiB", "5m", "30m", "15s", "sampling,elicitation,ui"] {
        assert_contains(&help, &format!("Default: {default}."));
    }
}

#[test]
fn completions_offer_every_flag_and_no_hidden_verb() {
    let flags = flags_of("serve");
    assert!(flags.len() > 40, "{flags:?}");
    for shell in ["bash", "zsh", "fish"] {
        let script = output(&["completions", shell]);
        for flag in &flags {
            assert!(script.contains(flag.trim_start_matches('-')), "{flag} for {shell}");
        }
        assert!(!script.contains("warden"), "{shell}");
    }
}
