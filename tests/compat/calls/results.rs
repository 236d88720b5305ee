//! Legacy results that only legacy clients would take as they are.

use crate::support::*;

#[test]
fn a_modern_client_gets_the_members_that_a_legacy_one_would_do_without() {
    let gateway = Gateway::start(&[], &[]);
    let server = json!({meta_key("serverInfo"): gateway.legacy().hello["serverInfo"]});
    for (result, content) in [
        (json!({}), json!([])),
        (json!({"_meta": null, "structuredContent": {"content": 1}}), json!([])),
        (json!({"isError": false, "content": ["kept"]}), json!(["kept"])),
    ] {
        let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#);
        let reply = gateway.modern().call("raw", json!({"text": line + "\n", "silent": true}));
        assert_eq!((&reply["result"]["content"], &reply["result"]["_meta"]), (&content, &server));
    }
}
