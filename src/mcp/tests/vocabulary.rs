use std::collections::HashSet;

use serde_json::json;

use super::parsed;
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, Transport, allows};
use crate::wire::Raw;

#[test]
fn the_matrix_answers_every_revision_and_transport() {
    let columns = ["stdio", "sse", "http", "http-stateless"];
    let rows = [
        ("2024-11-05", [true, true, false, false]),
        ("2025-03-26", [true, false, true, false]),
        ("2025-06-18", [true, false, true, false]),
        ("2025-11-25", [true, false, true, false]),
        ("2026-07-28", [true, false, true, true]),
    ];
    assert_eq!(Transport::ALL.iter().map(|t| t.as_str()).collect::<Vec<_>>(), columns);
    assert_eq!(Revision::ALL.iter().map(|r| r.as_str()).collect::<Vec<_>>(), rows.map(|row| row.0));
    for (revision, expected) in rows {
        for (&transport, expected) in Transport::ALL.iter().zip(expected) {
            let allowed = allows(Revision::parse(revision.as_bytes()), transport);
            assert_eq!(allowed, expected, "{revision} over {transport}");
        }
    }
}

#[test]
fn the_manual_shows_the_matrix() {
    let page = include_str!("../../../man/standpipe-protocol.7").replace("\\-", "-");
    let lines = page.lines().skip_while(|line| !line.starts_with("revision  "));
    let shown: Vec<Vec<_>> = lines
        .take_while(|line| *line != ".EE")
        .map(|line| line.split_whitespace().collect())
        .collect();

    let row = |name, cell: &dyn Fn(Transport) -> &'static str| -> Vec<_> {
        [name].into_iter().chain(Transport::ALL.iter().copied().map(cell)).collect()
    };
    let mut expected = vec![row("revision", &Transport::as_str)];
    for revision in Revision::ALL.iter().copied().map(Some).chain([None]) {
        let cell = |transport| if allows(revision, transport) { "yes" } else { "no" };
        expected.push(row(revision.map_or("unknown", Revision::as_str), &cell));
    }
    assert_eq!(shown, expected);
}

#[test]
fn an_unknown_revision_allows_nothing() {
    for revision in ["", "2024-10-07", "2027-01-01", "2025-11-25 ", "draft"] {
        for &transport in Transport::ALL {
            assert!(
                !allows(Revision::parse(revision.as_bytes()), transport),
                "{revision} over {transport}"
            );
        }
    }
}

#[test]
fn revisions_are_ordered_by_date_and_only_the_last_is_modern() {
    assert!(Revision::ALL.is_sorted_by_key(|revision| revision.as_str()));
    let modern: Vec<_> = Revision::ALL.iter().filter(|revision| revision.is_modern()).collect();
    assert_eq!(modern, [&Revision::MODERN]);
}

#[test]
fn error_codes_are_distinct_and_reserved_ones_are_the_specifications() {
    let errors: Vec<_> = Reason::ALL.iter().filter(|reason| reason.code() != 0).collect();
    let got = errors.iter().map(|reason| reason.code()).collect::<HashSet<_>>().len();
    assert_eq!(got, errors.len());
    let reserved = errors.iter().filter(|reason| (-32099..=-32000).contains(&reason.code()));
    assert_eq!(
        reserved
            .map(|reason| (reason.as_str(), reason.code(), reason.status()))
            .collect::<Vec<_>>(),
        [
            ("header_mismatch", -32020, 400),
            ("missing_capability", -32021, 400),
            ("unsupported_revision", -32022, 400)
        ]
    );
}

#[test]
fn a_fault_keeps_its_text_as_text_and_omits_an_id_that_it_lacks() {
    let fault = Fault::new(Reason::Timeout, "server \"a\":\nsilent").data(r#""n":1"#.to_owned());
    let error = json!({"code": -31002, "message": "server \"a\":\nsilent", "data": {"reason": "timeout", "n": 1}});
    let got = parsed(fault.render(Some(br#""x""#)));
    assert_eq!(got, json!({"jsonrpc": "2.0", "id": "x", "error": error}));
    assert_eq!(parsed(fault.render(None)), json!({"jsonrpc": "2.0", "error": error}));
}

#[test]
fn capabilities_of_every_revision_are_read() {
    for (capabilities, expected) in [
        ("{}", Capabilities::NONE),
        ("null", Capabilities::NONE),
        (r#"{"sampling":null,"elicitation":false,"roots":[]}"#, Capabilities::NONE),
        (
            r#"{"sampling":{},"roots":{"listChanged":true}}"#,
            Capabilities::SAMPLING.with(Capabilities::ROOTS),
        ),
        (r#"{"sampling":{"tools":{}}}"#, Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS)),
        (r#"{"elicitation":{}}"#, Capabilities::ELICIT_FORM),
        (r#"{"elicitation":{"form":{},"url":null}}"#, Capabilities::ELICIT_FORM),
        (r#"{"elicitation":{"url":{}}}"#, Capabilities::ELICIT_URL),
        (
            r#"{"elicitation":{"url":{},"form":{}}}"#,
            Capabilities::ELICIT_URL.with(Capabilities::ELICIT_FORM),
        ),
    ] {
        assert_eq!(
            Capabilities::from_json(Raw(capabilities.as_bytes())),
            expected,
            "{capabilities}"
        );
    }
}

#[test]
fn every_set_of_abilities_survives_being_declared() {
    let possible = |set: &Capabilities| {
        set.contains(Capabilities::SAMPLING) || !set.contains(Capabilities::SAMPLING_TOOLS)
    };
    for set in (0..32).map(Capabilities).filter(possible) {
        let declared = set.to_json();
        assert!(parsed(&declared).is_object());
        assert_eq!(Capabilities::from_json(Raw(declared.as_bytes())), set);
    }
}

#[test]
fn a_question_needs_the_ability_for_its_mode() {
    let needs =
        |method, params: &str| Capabilities::needed_for(method, Some(Raw(params.as_bytes())));
    let with_tools = Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS);
    assert_eq!(needs(Method::Sampling, r#"{"tools":null}"#), Some(Capabilities::SAMPLING));
    assert_eq!(needs(Method::Sampling, r#"{"tools":[]}"#), Some(with_tools));
    assert_eq!(needs(Method::Sampling, r#"{"toolChoice":{}}"#), Some(with_tools));
    assert_eq!(needs(Method::Elicitation, "{}"), Some(Capabilities::ELICIT_FORM));
    assert_eq!(needs(Method::Elicitation, r#"{"mode":"url"}"#), Some(Capabilities::ELICIT_URL));
    assert_eq!(Capabilities::needed_for(Method::Roots, None), Some(Capabilities::ROOTS));
    assert_eq!(Capabilities::needed_for(Method::Ping, None), None);
}
