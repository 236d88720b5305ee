//! What makes a JWT good.

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair,
};

use crate::issuer::*;
use crate::*;

#[test]
fn a_good_token_is_served_as_its_subject() {
    let (gateway, signer) = with_oauth(&["--access-log", "--token-file", "tokens"]);
    for changes in [
        json!({"sub": "carol"}),
        json!({"aud": ["another", "standpipe"]}),
        json!({"exp": now() as f64 + 600.5, "nbf": now() + 20, "groups": {"odd": 1}}),
    ] {
        gateway.bearer(&signer.token(changes)).legacy().assert_served();
    }
    gateway.wait_log(r#"caller="carol""#);
    let no_key_id = signer.sign(unsigned(json!({"alg": "ES256"}), json!({})));
    gateway.bearer(&no_key_id).modern().assert_served();
    gateway.bearer(BOB).legacy().assert_served();
}

#[test]
fn each_bad_claim_is_refused_by_name() {
    let (gateway, signer) = with_oauth(&[]);
    for (changes, cause) in [
        (json!({"exp": now() - 1}), "expired"),
        (json!({"exp": -1}), "expired"),
        (json!({"exp": null}), "no expiry"),
        (json!({"exp": "never"}), "not valid"),
        (json!({"exp": 1e300}), "not valid"),
        (json!({"nbf": now() + 3000}), "not valid yet"),
        (json!({"aud": "another"}), "audience"),
        (json!({"aud": []}), "audience"),
        (json!({"aud": null}), "audience"),
        (json!({"aud": gateway.url("/mcp")}), "audience"),
        (json!({"iss": format!("{ISSUER}/")}), "--issuer"),
        (json!({"iss": null}), "--issuer"),
        (json!({"sub": null}), "no subject"),
    ] {
        let token = signer.token(changes);
        // The second time, the cache may answer.
        assert_invalid(&gateway, &token, cause);
        assert_invalid(&gateway, &token, cause);
    }
}

#[test]
fn a_token_cannot_choose_how_it_is_checked() {
    let (gateway, signer) = with_oauth(&[]);
    let with = |header| unsigned(header, json!({}));
    for name in ["none", "None", ""] {
        assert_invalid(&gateway, &format!("{}.", with(json!({"alg": name}))), "algorithm");
    }
    let message = with(json!({"alg": "HS256", "kid": "one"}));
    let public_as_secret = hmac::Key::new(hmac::HMAC_SHA256, signer.public());
    let tag = base64(hmac::sign(&public_as_secret, message.as_bytes()));
    assert_invalid(&gateway, &format!("{message}.{tag}"), "algorithm");

    let stranger = Signer::new("one");
    let own_key = stranger.sign(with(json!({"alg": "ES256", "jwk": stranger.jwk()})));
    assert_invalid(&gateway, &own_key, "signature");
    assert_invalid(&gateway, &signer.sign(with(json!({"alg": "RS256"}))), "signature");
    assert_invalid(
        &gateway,
        &signer.sign(with(json!({"alg": "ES256", "crit": ["x"]}))),
        "critical",
    );
}

#[test]
fn an_altered_or_malformed_token_is_refused() {
    let (gateway, signer) = with_oauth(&[]);
    let good = signer.token(json!({}));
    gateway.bearer(&good).legacy().assert_served();
    let (message, signature) = good.rsplit_once('.').unwrap();
    let as_bob = unsigned(json!({"alg": "ES256", "kid": "one"}), json!({"sub": "bob"}));
    assert_invalid(&gateway, &format!("{as_bob}.{signature}"), "signature");
    assert_invalid(&gateway, &format!("{message}."), "signature");
    assert_invalid(&gateway, &Signer::new("one").token(json!({})), "signature");
    for token in [message, "..", "a.b.c", "é.é.é", &"A".repeat(50_000)] {
        assert_invalid(&gateway, token, "not valid");
    }
}

#[test]
fn a_remembered_token_still_expires() {
    let (gateway, signer) = with_oauth(&["--threads", "1"]);
    let status = |token: &str| gateway.bearer(token).get("/status").status;
    let (token, expires) = wait_for("a token to be used in time", || {
        let expires = now() + 2;
        let token = signer.token(json!({"exp": expires}));
        (status(&token) == 200).then_some((token, expires))
    });
    wait_until("its expiry", || now() >= expires);
    assert_invalid(&gateway, &token, "expired");
}

#[test]
fn a_missing_scope_is_a_403_that_lists_them_all() {
    let (gateway, signer) = with_oauth(&["--scope", "mcp:read", "--scope", "mcp:call"]);
    let caller = |changes| gateway.bearer(&signer.token(changes));
    for changes in [json!({}), json!({"scope": "mcp:read"}), json!({"scope": "mcp:read mcp:calls"})]
    {
        let response = initialize(&caller(changes)).send();
        let challenge = response.header("www-authenticate").unwrap().to_string();
        refused(response, 403, "forbidden");
        for part in [r#"error="insufficient_scope""#, r#"scope="mcp:read mcp:call""#, "metadata="] {
            assert_contains(&challenge, part);
        }
    }
    caller(json!({"scope": "openid mcp:call mcp:read"})).legacy().assert_served();
    caller(json!({"scp": ["mcp:call", "mcp:read"]})).legacy().assert_served();
}

#[test]
fn every_algorithm_finds_its_key_among_others() {
    // Signed by Node.js, good until 2200. The modulus has the leading zero that some issuers write.
    let stored: Value = serde_json::from_str(include_str!("stored/signed.json")).unwrap();
    let edwards = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let for_encryption = Signer::new("enc");
    let mut encryption_key = for_encryption.jwk();
    encryption_key["use"] = json!("enc");
    let keys = json!({"keys": [
        encryption_key,
        {"kty": "oct", "k": "c2VjcmV0"},
        {"kty": "unheard-of", "kid": 5},
        stored["rsa"],
        stored["p384"],
        {"kty": "OKP", "crv": "Ed25519", "x": base64(edwards.public_key())},
    ]});
    let sandbox = Sandbox::new();
    sandbox.write("jwks.json", format!("\u{feff}{keys:#}\r\n"));
    let gateway = sandbox.serve_child(&oauth_flags("jwks.json", &[]), &[]);

    for algorithm in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES384"] {
        let token = stored["tokens"][algorithm].as_str().unwrap();
        gateway.bearer(token).legacy().assert_served();
        let signature = token.rsplit('.').next().unwrap();
        let other = unsigned(json!({"alg": algorithm}), json!({"sub": "bob"}));
        assert_invalid(&gateway, &format!("{other}.{signature}"), "signature");
    }
    let message = unsigned(json!({"alg": "EdDSA"}), json!({}));
    let token = format!("{message}.{}", base64(edwards.sign(message.as_bytes())));
    gateway.bearer(&token).legacy().assert_served();
    assert_invalid(&gateway, &for_encryption.token(json!({})), "signature");
}

#[test]
fn an_edwards_key_and_its_tokens_may_each_use_either_name() {
    let (sandbox, pair) = (Sandbox::new(), Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
    let (names, x) = (["EdDSA", "Ed25519"], base64(pair.public_key()));
    let key = |name| json!({"kty": "OKP", "crv": "Ed25519", "x": x, "alg": name, "kid": name});
    sandbox.write("jwks.json", json!({"keys": names.map(key)}));
    let gateway = sandbox.serve_child(&oauth_flags("jwks.json", &[]), &[]);
    let token = |algorithm, id| {
        let message = unsigned(json!({"alg": algorithm, "kid": id}), json!({}));
        format!("{message}.{}", base64(pair.sign(message.as_bytes())))
    };
    for id in names {
        for algorithm in names {
            gateway.bearer(&token(algorithm, id)).modern().assert_served();
        }
        assert_invalid(&gateway, &token("Ed448", id), "algorithm");
        assert_invalid(&gateway, &token("ES256", id), "signature");
    }
}

#[test]
fn es512_is_verified_by_a_p521_key() {
    let pair = EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap();
    let (x, y) = pair.public_key().as_ref()[1..].split_at(66);
    let key = json!({"kty": "EC", "crv": "P-521", "alg": "ES512", "x": base64(x), "y": base64(y)});
    let sandbox = Sandbox::new();
    sandbox.write("jwks.json", json!({"keys": [key]}));
    let gateway = sandbox.serve_child(&oauth_flags("jwks.json", &[]), &[]);
    let message = |subject| unsigned(json!({"alg": "ES512"}), json!({"sub": subject}));
    let ann = message("ann");
    let signature = base64(pair.sign(&SystemRandom::new(), ann.as_bytes()).unwrap());
    gateway.bearer(&format!("{ann}.{signature}")).modern().assert_served();
    assert_invalid(&gateway, &format!("{}.{signature}", message("bob")), "signature");
}

#[test]
fn a_session_outlives_a_refresh_but_is_not_a_namesakes() {
    let (gateway, signer) = with_oauth(&["--token-file", "tokens"]);
    let client = gateway.bearer(&signer.token(json!({"jti": 1}))).legacy();
    moved(&client, &gateway.bearer(&signer.token(json!({"jti": 2})))).assert_served();
    for other in [ANN, &signer.token(json!({"sub": "bob"}))] {
        refused(echo(&moved(&client, &gateway.bearer(other)), "x").send(), 404, "unknown_session");
    }
}

#[test]
fn settings_that_would_check_too_little_do_not_start() {
    let sandbox = Sandbox::new();
    Signer::new("one").trusted(&sandbox, &[]);
    sandbox.write("secret.json", json!({"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}));
    sandbox.write("page.html", "<html>");
    for (flags, cause) in [
        (vec!["--jwks", "jwks.json", "--audience", "standpipe"], "--issuer"),
        (vec!["--jwks", "jwks.json", "--issuer", ISSUER], "--audience"),
        (vec!["--issuer", ISSUER], "--jwks"),
        (oauth_flags("absent.json", &[]), "absent.json"),
        (oauth_flags("secret.json", &[]), "no RSA"),
        (oauth_flags("page.html", &[]), "not a key set"),
        (oauth_flags("jwks.json", &["--scope", "a\"b"]), "--scope"),
    ] {
        assert_contains(fails_to_start(&sandbox, &flags), cause);
    }
}
