//! Resources, templates, completions and subscriptions go to their owner.

use crate::*;

fn gateway() -> Gateway {
    let shared = "--resource test://shared";
    serve(&[full("a", shared), full("b", shared).modern()])
}

#[test]
fn a_resource_is_read_from_the_first_server_that_has_it() {
    for revision in [LEGACY, MODERN] {
        // A new gateway each time, since a read needs no list before it.
        let gateway = gateway();
        let client = gateway.client(Via::Http, revision, json!({}));
        for (uri, owner) in [
            ("test://b/items/7", "b"),
            ("test://a/items/7", "a"),
            ("test://b/readme", "b"),
            ("test://a/readme", "a"),
            ("test://shared", "a"),
        ] {
            let read = client.result("resources/read", json!({"uri": uri}));
            assert_eq!(read["contents"], json!([{"uri": uri, "text": format!("{owner}:{uri}")}]));
        }
        assert_eq!(
            listed(&client, "resources/list", "resources", "uri"),
            ["test://a/readme", "test://shared", "test://b/readme"]
        );
    }
}

#[test]
fn a_listed_resource_beats_an_earlier_servers_template() {
    let gateway = serve(&[bare("a", "--template x://{any}"), bare("b", "--resource x://b")]);
    let read = gateway.legacy().result("resources/read", json!({"uri": "x://b"}));
    assert_eq!(read["contents"][0]["text"], "b:x://b");
}

#[test]
fn a_resource_that_nobody_has_gets_its_eras_error() {
    let gateway = gateway();
    for (client, code) in [(gateway.legacy(), -32002), (gateway.modern(), -32602)] {
        let reply = client.request("resources/read", json!({"uri": "none://x"}));
        assert_eq!(reply["error"]["code"], code, "{reply}");
    }
}

#[test]
fn a_completion_goes_to_the_owner_of_its_prompt_or_template() {
    let gateway = gateway();
    for client in clients(&gateway) {
        for server in ["b", "a"] {
            let template = format!("test://{server}/items/{{id}}");
            for (target, own_name) in [
                (json!({"type": "ref/prompt", "name": format!("{server}__greet")}), "greet"),
                (json!({"type": "ref/resource", "uri": template}), &template),
            ] {
                let params = json!({"ref": target, "argument": {"name": "id", "value": ""}});
                let result = client.result("completion/complete", params);
                assert_eq!(result["completion"]["values"][0], format!("{server}:{own_name}"));
            }
        }
    }
}

#[test]
fn an_update_reaches_only_its_subscribers() {
    for (server, other) in [("a", "b"), ("b", "a")] {
        let gateway = gateway();
        let [uri, other_uri] = [server, other].map(|name| format!("test://{name}/readme"));
        let (subscribers, bystander) = (clients(&gateway), gateway.legacy());
        subscribers.iter().for_each(|client| client.listen(&[&uri]));
        bystander.listen(&[&other_uri]);
        for (server, uri) in [(server, &uri), (other, &other_uri)] {
            assert_eq!(gateway.sandbox.wait_frame(uri).name, server);
            bystander.call(&format!("{server}__update"), json!({"uri": uri}));
        }
        let update =
            |client| hear(client, "notifications/resources/updated")["params"]["uri"].clone();
        for client in &subscribers {
            assert_eq!(update(client), uri);
        }
        assert_eq!(update(&bystander), other_uri);
    }
}

#[test]
fn the_last_unsubscribe_reaches_the_owner() {
    let gateway = gateway();
    let client = gateway.legacy();
    client.listen(&["test://a/readme"]);
    gateway.sandbox.wait_received("resources/subscribe", 1);
    assert_eq!(
        client.result("resources/unsubscribe", json!({"uri": "test://a/readme"})),
        json!({})
    );
    assert_eq!(gateway.sandbox.wait_frame("resources/unsubscribe").name, "a");
}
