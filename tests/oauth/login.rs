//! standpipe's own client logs in to it.

use crate::*;

#[test]
fn login_and_logout_work_against_it_and_a_refused_token_is_refreshed() {
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (address, public) = (free.to_string(), format!("http://{free}/tools"));
    let flags = [&FLAGS[..6], &[&public, "--listen", &address]].concat();
    let gateway = with_tokens().serve_child(&flags, &[]);
    let (user, url) = (Sandbox::new(), format!("{public}/mcp"));
    let call = || user.run(&["call", "echo", "text=hello", "--url", &url]);
    assert_contains(call().stderr, "standpipe login");

    let login = Process::spawn(user.command(&["login", &url, "--no-browser"]));
    let line = login.wait_log("/tools/authorize?");
    let target = line[line.find("/tools/authorize?").unwrap()..].split_whitespace().next().unwrap();
    let back = filled(&gateway, gateway.get(target), ANN).send();
    login.write(format!("{}\n", back.header("location").unwrap()));
    assert_eq!(login.finish().code, Some(0));
    assert_eq!(call().stdout, "hello\n");

    let files = std::fs::read_dir(user.path(".local/state/standpipe/logins")).unwrap();
    let mut files = files.map(|file| file.unwrap().path());
    let file = files.find(|file| file.extension().is_some_and(|it| it == "json")).unwrap();
    let stored = || serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap()).unwrap();
    let mut spoilt = stored();
    spoilt["tokens"]["access"] = json!("no-longer-good");
    std::fs::write(&file, spoilt.to_string()).unwrap();
    assert_eq!(call().stdout, "hello\n");
    let access = stored()["tokens"]["access"].as_str().unwrap().to_owned();
    assert!(admits(&gateway, &access));

    assert_contains(user.run(&["logout", &url]).stdout, "revoked");
    assert!(!admits(&gateway, &access));
}
