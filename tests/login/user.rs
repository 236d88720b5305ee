//! A user with a home of their own, whose browser only notes what it is asked to open.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::Site;
use crate::support::*;

/// Like a real one, it prints, and may stay.
const BROWSER: &str = "#!/bin/sh
echo 'Opening in an existing session.'
echo $$ > \"$HOME/browser.pid\"
printf '%s\\n' \"$1\" >> \"$HOME/opened\"
if [ -e \"$HOME/stay\" ]; then exec sleep 60; fi
";

pub struct User(pub Sandbox);

impl User {
    pub fn new() -> User {
        let sandbox = Sandbox::new();
        sandbox.write("browser", BROWSER);
        User(sandbox)
    }

    pub fn logged_in(site: &Site) -> User {
        let user = User::new();
        user.log_in(site, &[&site.url()]);
        user
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.0.command(args);
        command.env("BROWSER", "/no/such/browser:sh browser %s").env("SECRET", "hunter2-secret");
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args))
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    pub fn call(&self, site: &Site, tool: &str) -> Ran {
        self.run(&["call", tool, "--url", &site.url()])
    }

    pub fn connect(&self, revision: &str, args: &[&str]) -> Client {
        Client::stdio(self.spawn(&[&["connect"], args].concat()), revision, json!({}))
    }

    pub fn opened(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.path("opened")).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Into::into)
            .collect()
    }

    /// The URL that the browser is given after `earlier` others.
    #[track_caller]
    pub fn page(&self, earlier: usize) -> String {
        wait_for("the browser", || self.opened().get(earlier).cloned())
    }

    /// Runs `login ARGS` and agrees. Gives the authorization request.
    #[track_caller]
    pub fn log_in(&self, site: &Site, args: &[&str]) -> String {
        let earlier = self.opened().len();
        let login = self.spawn(&[&["login"], args].concat());
        let request = self.page(earlier);
        assert_contains(visit(&site.approve(&request)), "You are logged in");
        assert_eq!(login.finish().code, Some(0));
        request
    }

    pub fn logins(&self) -> PathBuf {
        self.0.dir().join(".local/state/standpipe/logins")
    }

    pub fn file(&self) -> Option<PathBuf> {
        let mut files = fs::read_dir(self.logins()).ok()?.map(|file| file.unwrap().path());
        files.find(|file| file.extension().unwrap() == "json")
    }

    pub fn stored(&self) -> Value {
        serde_json::from_slice(&fs::read(self.file().unwrap()).unwrap()).unwrap()
    }

    /// Moves the login's expiry into the past.
    pub fn expire(&self) {
        let mut login = self.stored();
        (login["tokens"]["issuedAt"], login["tokens"]["expiresAt"]) = (json!(1), json!(2));
        fs::rename(self.0.write("edited", login), self.file().unwrap()).unwrap();
    }

    pub fn assert_files_are_private(&self) {
        let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(self.logins()), 0o700);
        fs::read_dir(self.logins())
            .unwrap()
            .for_each(|it| assert_eq!(mode(it.unwrap().path()), 0o600));
    }
}

pub fn address(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

/// The whole response to a GET.
pub fn visit(url: &str) -> String {
    let (host, mut page) = (address(url), String::new());
    let mut socket = TcpStream::connect(host).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let target = url.split_once(host).unwrap().1;
    socket.write_all(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut page).unwrap();
    page
}
