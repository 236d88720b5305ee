//! `standpipe probe`: what a server speaks and offers.

use super::arguments;
use super::output::{items, print, print_text, show, table};
use super::peer::{Handshake, Options, Peer};
use crate::client::args::ProbeArgs;
use crate::client::error::{Error, log_line};
use crate::client::relay::WHICH_TRANSPORT;
use crate::mcp::{Method, Transport};
use crate::wire::{Raw, quote};

/// The capability, the method, and the member of its result.
const LISTS: [(&str, Method, &str); 4] = [
    ("tools", Method::ToolsList, "tools"),
    ("prompts", Method::PromptsList, "prompts"),
    ("resources", Method::ResourcesList, "resources"),
    ("resources", Method::TemplatesList, "resourceTemplates"),
];

pub fn probe(args: ProbeArgs) -> Result<(), Error> {
    let (mut peer, handshake) = Peer::open(&args.target, Options::default())?;
    let transport = match args.target.url {
        Some(_) => show(Raw(&peer.request(WHICH_TRANSPORT, b"{}")?), "transport"),
        None => Transport::Stdio.to_string(),
    };
    let mut report = summary(&handshake, &transport);
    for (capability, method, key) in LISTS {
        let is_offered = handshake.info.has(&[capability]);
        let listed = if is_offered { peer.list(method, key) } else { Ok(b"[]".to_vec()) };
        match listed {
            Ok(list) => report = Raw(&report).edit(&[(key, Some(&list))]),
            // Many servers offer resources and do not implement templates.
            Err(Error::Refused(message)) => log_line(&format!("standpipe: {message}")),
            Err(error) => return Err(error),
        }
    }
    if args.json { print_text(report) } else { print(describe(Raw(&report))) }
}

fn summary(Handshake { info, result }: &Handshake, transport: &str) -> Vec<u8> {
    let member = |key| Raw(result).get(key).map(|value| value.0);
    let only = format!(r#"["{}"]"#, info.revision);
    Raw(b"{}").edit(&[
        ("name", Some(quote(&info.name).as_bytes())),
        ("version", Some(quote(&info.version).as_bytes())),
        ("revision", Some(quote(info.revision.as_str()).as_bytes())),
        ("supportedVersions", member("supportedVersions").or(Some(only.as_bytes()))),
        ("transport", Some(quote(transport).as_bytes())),
        ("capabilities", member("capabilities")),
        ("instructions", member("instructions")),
    ])
}

fn describe(report: Raw) -> String {
    let revision = show(report, "revision");
    let others =
        items(report, "supportedVersions").filter_map(Raw::text).filter(|other| *other != revision);
    let offered = report.get("capabilities").into_iter().flat_map(Raw::members);
    let offered: Vec<_> = offered.filter_map(|(name, _)| name.text()).collect();
    let facts = [
        ("server", format!("{} {}", show(report, "name"), show(report, "version"))),
        ("revision", revision.clone()),
        ("also speaks", others.collect::<Vec<_>>().join(", ")),
        ("transport", show(report, "transport")),
        ("capabilities", offered.join(", ")),
        ("instructions", first_line(report, "instructions")),
    ];
    let facts = facts.into_iter().filter(|(_, fact)| !fact.is_empty());
    let mut text = table("", &facts.map(|(name, fact)| [name.into(), fact]).collect::<Vec<_>>());

    type Label = fn(Raw) -> String;
    let sections: [(&str, &str, Label); 4] = [
        ("tools", "tools", |tool| signature(tool, arguments::names(tool))),
        ("prompts", "prompts", |prompt| {
            let named = |argument| (show(argument, "name"), show(argument, "required") == "true");
            signature(prompt, items(prompt, "arguments").map(named).collect())
        }),
        ("resources", "resources", |resource| show(resource, "uri")),
        ("templates", "resourceTemplates", |template| show(template, "uriTemplate")),
    ];
    for (title, key, label) in sections {
        let rows: Vec<_> =
            items(report, key).map(|item| [label(item), first_line(item, "description")]).collect();
        if !rows.is_empty() {
            text += &format!("\n{title} ({})\n{}", rows.len(), table("  ", &rows));
        }
    }
    text
}

/// `name(required, optional?)`
fn signature(item: Raw, arguments: Vec<(String, bool)>) -> String {
    let marked =
        arguments.into_iter().map(|(name, required)| if required { name } else { name + "?" });
    format!("{}({})", show(item, "name"), marked.collect::<Vec<_>>().join(", "))
}

fn first_line(object: Raw, key: &str) -> String {
    const LONGEST: usize = 80;
    let text = show(object, key);
    let line = text.trim().lines().next().unwrap_or_default();
    match line.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line.to_owned(),
    }
}
