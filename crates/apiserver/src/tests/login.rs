use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::object_name;
use evenkeel_pki::secret;

use super::constraints::SHOP;
use super::reads::{events, summary};
use super::*;
use crate::http::Query;

pub(super) const USERS: &str = "/apis/user.openshift.io/v1";
const OAUTH: &str = "/apis/oauth.openshift.io/v1";
const ME: &str = "GET /apis/user.openshift.io/v1/users/~";
const SETTINGS: &str = "/apis/config.openshift.io/v1/oauths/cluster";
const HOST: (&str, &str) = ("host", "api.test:6443");
const CLI: &str = "client_id=openshift-challenging-client";
/// Of `sesame`.
const HASH: &str = "{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw=";

/// The code, the parameters in `Location`, and the body.
struct Answer(u16, Query, String);

impl Api {
    /// With the provider `staff`, at which alice and bob have the password `sesame`.
    pub(super) async fn with_staff(self) -> Self {
        let file =
            json!({"metadata": {"name": "staff"}, "stringData": {"htpasswd": format!("alice:{HASH}\nbob:{HASH}\n")}});
        self.create("/api/v1/namespaces/openshift-config/secrets", file).await;
        self.patch(SETTINGS, json!({"spec": {"identityProviders": [provider("staff", "claim")]}})).await;
        self
    }

    /// Returns the value of an `authorization` header.
    pub(super) async fn log_in(&self, name: &str, scope: &str) -> String {
        let answer =
            self.challenge(&format!("{CLI}&response_type=token&scope={scope}"), &format!("{name}:sesame")).await;
        assert_eq!(answer.0, 302, "{}", answer.2);
        format!("Bearer {}", answer.1.text("access_token"))
    }

    async fn challenge(&self, query: &str, credentials: &str) -> Answer {
        let basic = format!("Basic {}", STANDARD.encode(credentials));
        self.visit(&format!("GET /oauth/authorize?{query}"), &[("authorization", &basic), ("x-csrf-token", "1")], "")
            .await
    }

    async fn visit(&self, line: &str, headers: &[(&str, &str)], form: &str) -> Answer {
        let (head, body) = self.send(line, &[headers, &[HOST]].concat(), form.to_owned()).await.into_parts();
        let location = head.headers.get("location").map_or("", |it| it.to_str().unwrap());
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Answer(head.status.as_u16(), Query::parse(location.split_once(['?', '#']).unwrap_or_default().1), body)
    }

    /// The token's scope, or the error.
    async fn exchange(&self, form: &str) -> String {
        let answer = self.visit("POST /oauth/token", &[], &format!("grant_type=authorization_code&{form}")).await;
        let answer: Value = serde_json::from_str(&answer.2).unwrap();
        answer["scope"].as_str().unwrap_or(answer["error"].text()).into()
    }
}

fn provider(name: &str, method: &str) -> Value {
    json!({"name": name, "mappingMethod": method, "type": "HTPasswd", "htpasswd": {"fileData": {"name": "staff"}}})
}

fn hidden<'p>(page: &'p str, name: &str) -> &'p str {
    page.split_once(&format!("name=\"{name}\" value=\"")).expect(page).1.split('"').next().unwrap()
}

#[tokio::test]
async fn whoever_saves_a_file_of_passwords_is_told_of_a_bad_line() {
    let api = Api::start().await;
    for (namespace, name, file, expected) in [
        ("openshift-config", "saved", format!("\u{feff}# staff\r\n\r\nalice:{HASH}\r\n"), ""),
        ("openshift-config", "bad", format!("alice:{HASH}\n\nbob {HASH}\n"), "line 3 of htpasswd"),
        ("default", "foreign", "bob".into(), ""),
    ] {
        let secret = json!({"metadata": {"name": name}, "stringData": {"htpasswd": file}});
        let (code, warning) = api.told(&format!("POST /api/v1/namespaces/{namespace}/secrets"), &[], &secret).await;
        assert_eq!((code, warning.split(" lets nobody in").next()), (201, Some(expected)), "{name}");
    }
}

#[tokio::test]
async fn the_issuer_is_the_server_as_its_client_knows_it() {
    let api = Api::start().await;
    for (host, issuer) in [
        ("api.test:8443", json!("https://api.test:8443")),
        ("kubernetes.default.svc", json!("https://192.0.2.1:6443")),
        ("172.30.0.1:443", json!("https://192.0.2.1:6443")),
        ("a@b", Value::Null),
    ] {
        let headers = [("host", host), ("authorization", "Bearer expired")];
        assert_eq!(
            api.ask("GET /.well-known/oauth-authorization-server", &headers, &Value::Null).await.1["issuer"],
            issuer
        );
    }
    let Answer(code, _, text) = api.challenge(&format!("{CLI}&response_type=token"), "admin:admin").await;
    assert!(code == 401 && text.contains("evenkeel user add"), "there is no default password: {text}");
}

#[tokio::test]
async fn a_code_is_good_once_and_only_for_whoever_asked_for_it() {
    let api = Api::start().await.with_staff().await;
    let verifier = "v".repeat(43);
    let query =
        format!("{CLI}&response_type=code&code_challenge_method=S256&code_challenge={}", secret::digest(&verifier));
    for (form, expected) in [
        (format!("{CLI}&code_verifier={verifier}"), "user:full"),
        (format!("{CLI}&code_verifier=other"), "invalid_grant"),
        (CLI.into(), "invalid_grant"),
        (
            format!("{CLI}&code_verifier={verifier}&redirect_uri=https://api.test:6443/oauth/token/implicit/x"),
            "invalid_grant",
        ),
        (format!("client_id=openshift-browser-client&code_verifier={verifier}"), "invalid_grant"),
    ] {
        let code = api.challenge(&query, "alice:sesame").await.1.text("code").to_owned();
        assert_eq!(api.exchange(&format!("code={code}&{form}")).await, expected, "{form}");
        assert_eq!(api.exchange(&format!("code={code}&{CLI}&code_verifier={verifier}")).await, "invalid_grant");
    }
}

#[tokio::test]
async fn a_bad_request_gets_no_token_and_sends_nobody_astray() {
    let api = Api::start().await.with_staff().await;
    for (query, code, error) in [
        (format!("{CLI}&response_type=token&redirect_uri=https://example.net/"), 400, ""),
        ("client_id=nobody&response_type=token".into(), 400, ""),
        (format!("{CLI}&response_type=token&scope=user:all"), 302, "invalid_scope"),
        (format!("{CLI}&response_type=id_token"), 302, "unsupported_response_type"),
        (format!("{CLI}&response_type=code&code_challenge=short"), 302, "invalid_request"),
        (
            "client_id=openshift-cli-client&response_type=code&redirect_uri=http://127.0.0.1:9/callback".into(),
            302,
            "invalid_request",
        ),
    ] {
        let answer = api.challenge(&query, "alice:sesame").await;
        assert_eq!((answer.0, answer.1.text("error")), (code, error), "{query}");
    }
    let remembered = format!("Basic {}", STANDARD.encode("alice:sesame"));
    let line = format!("GET /oauth/authorize?{CLI}&response_type=token");
    assert_eq!(api.visit(&line, &[("authorization", &remembered)], "").await.0, 401);
    assert_eq!(api.get(&format!("{OAUTH}/oauthaccesstokens")).await["items"], json!([]));
}

#[tokio::test]
async fn guesses_are_throttled_and_recorded() {
    let (api, query) = (Api::start().await.with_staff().await, format!("{CLI}&response_type=token"));
    assert!(api.challenge(&query, "mallory:sesame").await.2.contains("wrong"), "another's password is no use");
    for _ in 0..5 {
        assert!(api.challenge(&query, "alice:guess").await.2.contains("wrong"));
    }
    assert!(api.challenge(&query, "alice:sesame").await.2.contains("Too many logins"));
    let token = api.log_in("bob", "").await;
    api.server.stop().await;
    let [named, anonymous] =
        ["audit.log", "audit.anonymous.log"].map(|it| std::fs::read_to_string(api.folder.path().join(it)).unwrap());
    assert!(named.contains(r#"username":"bob""#) && !named.contains("alice") && !named.contains(&token[7..]));
    assert_eq!(anonymous.matches(r#"decision":"deny""#).count(), 6);
}

#[tokio::test]
async fn a_token_ends_by_logout_by_age_and_with_its_user() {
    let api = Api::start().await.with_staff().await;
    let [first, second, bob] =
        [api.log_in("alice", "user:info").await, api.log_in("alice", "").await, api.log_in("bob", "").await];
    let code = async |line: &str, token: &str| api.code(line, &[("authorization", token)]).await;
    let delete = |plural: &str, token: &str| format!("DELETE {OAUTH}/{plural}/{}", object_name(&token[7..]).unwrap());
    assert_eq!(code(ME, &format!("Bearer {}", object_name(&first[7..]).unwrap())).await, 401, "the hash is no token");
    let own = api.ok(&format!("GET {OAUTH}/useroauthaccesstokens"), &[("authorization", &second)], &Value::Null).await;
    assert_eq!(own["items"].items().iter().map(|it| it["userName"].text()).collect::<Vec<_>>(), ["alice"; 2]);
    assert_eq!(code(&delete("oauthaccesstokens", &first), &bob).await, 403);
    assert_eq!(code(&delete("useroauthaccesstokens", &first), &bob).await, 404);
    assert_eq!(
        [code(&delete("oauthaccesstokens", &first), &first).await, code(ME, &first).await, code(ME, &second).await],
        [200, 401, 200]
    );

    api.code(&format!("DELETE {USERS}/users/alice"), &[]).await;
    api.create(&format!("{USERS}/users"), named("alice")).await;
    assert_eq!(code(ME, &second).await, 401);

    let (name, tomorrow) =
        (object_name(&bob[7..]).unwrap(), jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24));
    assert!(matches!(
        crate::access::login::user(&api.server.0, name, tomorrow),
        Err(crate::access::token::Refusal::Time)
    ));
    api.patch(SETTINGS, json!({"spec": {"tokenConfig": {"accessTokenMaxAgeSeconds": 600}}})).await;
    api.log_in("bob", "").await;
    let left = api.get(&format!("{OAUTH}/oauthaccesstokens")).await;
    let mut ages: Vec<_> = left["items"].items().iter().map(|it| it["expiresIn"].int()).collect();
    ages.sort_unstable();
    assert_eq!(ages, [600, 86400], "a login clears dead tokens away");
}

#[tokio::test]
async fn a_watch_ends_with_its_login_or_its_right_and_no_sooner() {
    let api = Api::with_shop().await.with_staff().await;
    let watch = async |token: &str| {
        let answer = api
            .send(
                &format!("GET {SHOP}/pods?watch=1&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"),
                &[("authorization", token)],
                "",
            )
            .await;
        assert_eq!(answer.status(), 200);
        answer
    };
    let shows = async |watch: &mut Response, name: &str| {
        api.create(&format!("{SHOP}/pods"), pod(name)).await;
        assert_eq!(summary(&events(watch, 1).await), [format!("ADDED {name}")]);
    };
    let ends = async |watch: &mut Response, name: &str| {
        api.create(&format!("{SHOP}/pods"), pod(name)).await;
        assert!(watch.frame().await.is_none(), "{name}");
    };
    let token_path = |token: &str| format!("{OAUTH}/oauthaccesstokens/{}", object_name(&token[7..]).unwrap());
    let group = json!({"metadata": {"name": "staff"}, "users": ["bob"]});
    api.create(&format!("{USERS}/groups"), group).await;
    api.bind_in_shop("tenant", json!({"kind": "Group", "name": "staff"})).await;
    for (name, user, line) in [
        ("logout", "alice", None),
        ("group", "bob", Some(format!("DELETE {USERS}/groups/staff"))),
        ("user", "alice", Some(format!("DELETE {USERS}/users/alice"))),
    ] {
        let (token, other) = (api.log_in(user, "").await, api.log_in(user, "").await);
        let mut watch = watch(&token).await;
        shows(&mut watch, &format!("first-{name}")).await;
        api.code(&format!("DELETE {}", token_path(&other)), &[]).await;
        api.bind_in_shop("tenant", json!({"kind": "User", "name": name})).await;
        shows(&mut watch, &format!("second-{name}")).await;
        api.code(&line.unwrap_or_else(|| format!("DELETE {}", token_path(&token))), &[]).await;
        ends(&mut watch, name).await;
    }

    api.bind_in_shop("tenant", json!({"kind": "User", "name": "bob"})).await;
    api.patch(SETTINGS, json!({"spec": {"tokenConfig": {"accessTokenMaxAgeSeconds": 2}}})).await;
    let line = format!("GET {SHOP}/services?watch=1");
    let answer = api.send(&line, &[("authorization", &api.log_in("bob", "").await)], "").await;
    // On a slow machine the token is dead before the watch opens.
    assert!([200, 401].contains(&answer.status().as_u16()));
    tokio::time::timeout(Duration::from_secs(120), answer.into_body().collect()).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_idle_token_ends_and_one_that_is_used_goes_on() {
    let api = Api::start().await.with_staff().await;
    api.patch(SETTINGS, json!({"spec": {"tokenConfig": {"accessTokenInactivityTimeout": "5m"}}})).await;
    let token = api.log_in("bob", "").await;
    let name = object_name(&token[7..]).unwrap();
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(6);
    assert!(crate::access::login::user(&api.server.0, name.clone(), later).is_err());
    let path = format!("{OAUTH}/oauthaccesstokens/{name}");
    api.patch(&path, json!({"inactivityTimeoutSeconds": 200})).await;
    assert_eq!(api.code(ME, &[("authorization", &token)]).await, 200);
    api.until(&path, |token| token["inactivityTimeoutSeconds"].int() >= 360).await;
}

#[tokio::test]
async fn scopes_limit_a_token_wherever_it_is_judged() {
    let api = Api::with_shop().await.with_staff().await;
    let (role, bob) = (json!({"kind": "ClusterRole", "name": "cluster-admin"}), json!({"kind": "User", "name": "bob"}));
    let binding = json!({"metadata": {"name": "bob"}, "roleRef": role, "subjects": [bob]});
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    let lines = [
        ME.into(),
        format!("GET {SHOP}/pods"),
        format!("GET {SHOP}/secrets"),
        format!("GET {PODS}"),
        "GET /apis".into(),
    ];
    for (user, scope, expected) in [
        ("bob", "user:full", [200, 200, 200, 200, 200]),
        ("bob", "user:info", [200, 403, 403, 403, 200]),
        ("bob", "role:cluster-admin:shop", [403, 200, 403, 403, 200]),
        ("bob", "role:cluster-admin:shop:!+user:info", [200, 200, 200, 403, 200]),
        ("bob", "role:tenant:*", [403, 200, 403, 200, 200]),
        ("bob", "role:absent:*", [403, 403, 403, 403, 200]),
        ("alice", "role:cluster-admin:*:!", [200, 200, 403, 403, 200]),
    ] {
        let token = api.log_in(user, scope).await;
        for (line, expected) in lines.iter().zip(expected) {
            assert_eq!(api.code(line, &[("authorization", &token)]).await, expected, "{scope}: {line}");
        }
        // As another server would ask.
        let review =
            api.create("/apis/authentication.k8s.io/v1/tokenreviews", json!({"spec": {"token": token[7..]}})).await;
        let (user, asked) =
            (&review["status"]["user"], json!({"verb": "list", "resource": "secrets", "namespace": "shop"}));
        let spec = json!({"user": user["username"], "extra": user["extra"], "resourceAttributes": asked});
        let review = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec})).await;
        assert_eq!(review["status"]["allowed"], expected[2] == 200, "{scope}");
    }
    let token = api.log_in("bob", "role:cluster-admin:*").await;
    let disguised = [("authorization", token.as_str()), ("impersonate-user", "system:admin")];
    assert_eq!([api.code(&lines[1], &disguised).await, api.code(&lines[2], &disguised).await], [200, 403]);
    let token = api.log_in("alice", "user:check-access+role:system:heapster:shop+role:tenant:default").await;
    let line = "POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
    let review = api.ok(line, &[("authorization", &token)], &json!({"spec": {"namespace": "shop"}})).await;
    let rules = review["status"]["resourceRules"].to_string();
    assert!(rules.contains("selfsubjectaccessreviews") && !rules.contains("pods"), "{rules}");
}

#[tokio::test]
async fn the_mapping_method_decides_who_gets_a_name() {
    let api = Api::start().await.with_staff().await;
    api.log_in("alice", "").await;
    let providers = [provider("claims", "claim"), provider("adds", "add"), provider("looks", "lookup")];
    api.patch(SETTINGS, json!({"spec": {"identityProviders": providers}})).await;
    let through =
        async |idp: &str| api.challenge(&format!("{CLI}&response_type=token&idp={idp}"), "alice:sesame").await.0;
    assert_eq!([through("claims").await, through("adds").await, through("looks").await], [401, 302, 401]);
    api.create(&format!("{USERS}/identities"), json!({"providerName": "looks", "providerUserName": "alice"})).await;
    let mappings = format!("{USERS}/useridentitymappings");
    let mapping = |user| json!({"identity": {"name": "looks:alice"}, "user": {"name": user}});
    assert_eq!(api.ask(&format!("POST {mappings}"), &[], &mapping("nobody")).await.0, 422);
    api.create(&mappings, mapping("alice")).await;
    assert_eq!(through("looks").await, 302);
    assert_eq!(api.code(&format!("DELETE {mappings}/looks:alice"), &[]).await, 200);
    assert_eq!(through("looks").await, 401);
    assert_eq!(api.get(&format!("{USERS}/users/alice")).await["identities"], json!(["staff:alice", "adds:alice"]));
}

#[tokio::test]
async fn an_account_is_a_client_that_needs_consent_and_stays_in_its_project() {
    let (api, account) = (Api::with_shop().await.with_staff().await, format!("{SHOP}/serviceaccounts/default"));
    let annotations = json!({"serviceaccounts.openshift.io/oauth-redirecturi.a": "https://shop.test/in"});
    api.patch(&account, json!({"metadata": {"annotations": annotations}})).await;
    let client = "client_id=system:serviceaccount:shop:default";
    let url = |scope: &str| format!("/oauth/authorize?{client}&response_type=code&state=s&scope={scope}");
    for scope in ["", "role:view:default", "role:view:*"] {
        assert_eq!(api.visit(&format!("GET {}", url(scope)), &[], "").await.0, 400, "{scope}");
    }
    let (url, ours, theirs) =
        (url("user:info"), ("cookie", "a=b; __Host-login=ours"), ("cookie", "__Host-login=theirs"));
    let (page, post) = (api.visit(&format!("GET {url}"), &[ours], "").await.2, format!("POST {url}"));
    let form = |name: &str| format!("csrf={}&username={name}&password=sesame", hidden(&page, "csrf"));
    let echoed = api.visit(&post, &[ours], &form("\"><b>")).await;
    assert!(echoed.0 == 403 && echoed.2.contains("&quot;&gt;&lt;b&gt;"), "{}", echoed.2);
    for foreign in [&[theirs][..], &[], &[ours, ("origin", "https://api.test")]] {
        assert!(api.visit(&post, foreign, &form("alice")).await.2.contains("another browser"));
    }

    let consent = api.visit(&post, &[ours], &form("alice")).await.2;
    let decide = async |cookie, page: &str, decision: &str| {
        let form = format!("csrf={}&ticket={}&decision={decision}", hidden(page, "csrf"), hidden(&consent, "ticket"));
        api.visit("POST /oauth/authorize/approve", &[cookie], &form).await
    };
    assert_eq!(decide(theirs, &api.visit(&format!("GET {url}"), &[theirs], "").await.2, "allow").await.0, 403);
    assert_eq!(api.code(ME, &[("authorization", &format!("Bearer {}", hidden(&consent, "ticket")))]).await, 401);
    assert_eq!(decide(ours, &page, "deny").await.1.text("error"), "access_denied");
    let back = decide(ours, &page, "allow").await.1;
    assert_eq!(back.text("state"), "s");
    let secret = api.create(&format!("{account}/token"), json!({})).await;
    for (secret, expected) in [("", "invalid_client"), (secret["status"]["token"].text(), "user:info")] {
        assert_eq!(
            api.exchange(&format!("{client}&client_secret={secret}&code={}", back.text("code"))).await,
            expected
        );
    }

    assert_eq!(api.visit(&post, &[ours], &form("alice")).await.0, 302, "consent is remembered");
    api.code(&format!("DELETE {account}"), &[]).await;
    api.create(
        &format!("{SHOP}/serviceaccounts"),
        json!({"metadata": {"name": "default", "annotations": annotations}}),
    )
    .await;
    assert_eq!(api.visit(&post, &[ours], &form("alice")).await.0, 200, "but not for a namesake");
}

#[tokio::test]
async fn an_application_behind_a_route_learns_what_its_user_may_do_and_a_namesake_inherits_nothing() {
    let (api, accounts) = (Api::with_shop().await.with_staff().await, format!("{SHOP}/serviceaccounts"));
    let reference = json!({"kind": "OAuthRedirectReference", "reference": {"kind": "Route", "name": "web"}});
    let annotations = json!({
        "serviceaccounts.openshift.io/oauth-redirectreference.a": reference.to_string(),
        "serviceaccounts.openshift.io/oauth-want-challenges": "true",
    });
    let account = json!({"metadata": {"name": "proxy", "annotations": annotations}});
    api.create(&accounts, account.clone()).await;
    let routes = "/apis/route.openshift.io/v1/namespaces/shop/routes";
    let spec = json!({"host": "shop.test", "to": {"name": "web"}, "tls": {"termination": "edge"}});
    api.create(routes, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    let (name, scopes) = ("system:serviceaccount:shop:proxy", ["user:info", "user:check-access"]);
    let client = format!("client_id={name}&redirect_uri=https://shop.test/oauth/callback");
    let ask = async |sort: &str| {
        api.challenge(&format!("{client}&response_type={sort}&scope={}", scopes.join("+")), "alice:sesame").await
    };
    assert!(ask("code").await.2.contains("names an admitted Route"));
    let entry =
        json!({"host": "shop.test", "routerName": "default", "conditions": [{"type": "Admitted", "status": "True"}]});
    api.patch(&format!("{routes}/web/status"), json!({"status": {"ingress": [entry]}})).await;
    assert_eq!(ask("code").await.1.text("error"), "access_denied");
    let approval = json!({
        "metadata": {"name": format!("alice:{name}")}, "clientName": name, "scopes": scopes,
        "userName": "alice", "userUID": api.get(&format!("{USERS}/users/alice")).await["metadata"]["uid"],
    });
    api.create(&format!("{OAUTH}/oauthclientauthorizations"), approval).await;

    let (code, token) = (ask("code").await.1, format!("Bearer {}", ask("token").await.1.text("access_token")));
    for (scopes, allowed) in [(Value::Null, false), (json!([]), true)] {
        let review = json!({"namespace": "shop", "verb": "get", "resource": "services", "scopes": scopes});
        let line = "POST /apis/authorization.openshift.io/v1/subjectaccessreviews";
        assert_eq!(api.ok(line, &[("authorization", &token)], &review).await["allowed"], allowed, "{scopes}");
    }

    api.code(&format!("DELETE {accounts}/proxy"), &[]).await;
    api.create(&accounts, account).await;
    assert_eq!(api.code(ME, &[("authorization", &token)]).await, 401);
    let secret = api.create(&format!("{accounts}/proxy/token"), json!({})).await;
    let form = format!("{client}&client_secret={}&code={}", secret["status"]["token"].text(), code.text("code"));
    assert_eq!(api.exchange(&form).await, "invalid_grant");
}
