use super::*;

#[test]
fn no_user_or_group_can_have_a_name_of_the_systems() {
    let cases =
        ["system:admin", "~", "a/b", " ada", "a\nb"].map(|it| (json!({"metadata": {"name": it}}), "metadata.name"));
    for kind in ["User", "Group"] {
        check_creates(kind, &json!({"metadata": {"name": "Ada L@example.com"}}), &cases);
    }
    check_creates("User", &json!({"metadata": {"name": "a"}}), &[(json!({"groups": ["system:masters"]}), "groups")]);
}

#[test]
fn identities() {
    let cases = [
        (json!({"metadata": {"name": "other:ada"}}), "metadata.name"),
        (json!({"user": {"name": "ada"}}), "user"),
        (json!({"user": {"name": "ada", "uid": "u"}}), ""),
    ];
    check_creates("Identity", &json!({"providerName": "staff", "providerUserName": "ada"}), &cases);
}

#[test]
fn tokens_and_clients() {
    let name = crate::openshift::oauth::object_name("sha256~abc").unwrap();
    assert_eq!(name, "sha256~ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0");
    let token = json!({
        "metadata": {"name": name}, "clientName": "c", "userName": "a", "userUID": "u", "scopes": ["user:info"],
    });
    let cases = [
        (json!({"metadata": {"name": "in-the-clear"}}), "metadata.name"),
        (json!({"scopes": null}), "scopes"),
        (json!({"scopes": ["read"]}), "scopes[0]"),
        (json!({"inactivityTimeoutSeconds": -1}), "inactivityTimeoutSeconds"),
    ];
    check_creates("OAuthAccessToken", &token, &cases);
    check_updates("OAuthAccessToken", &token, &[(json!({"scopes": ["user:full"]}), "scopes")]);
    let cases = [
        (json!({"grantMethod": null}), "grantMethod"),
        (json!({"redirectURIs": ["example.com"]}), "redirectURIs[0]"),
        (json!({"scopeRestrictions": [{}]}), "scopeRestrictions[0]"),
    ];
    for client in crate::openshift::oauth::default_clients() {
        check_creates("OAuthClient", &client, &cases);
    }
}

#[test]
fn identity_providers() {
    let with = |provider: Value| spec(json!({"identityProviders": [provider]}));
    let timeout = |text: &str| spec(json!({"tokenConfig": {"accessTokenInactivityTimeout": text}}));
    let file = json!({"name": "staff", "type": "HTPasswd", "htpasswd": {"fileData": {"name": "s"}}});
    let open_id = |change: Value| {
        let settings = json!({"clientID": "c", "clientSecret": {"name": "s"}, "issuer": "https://id.example.com"});
        with(json!({"name": "id", "type": "OpenID", "openID": edited(&settings, &change)}))
    };
    let cases = [
        (with(file.clone()), ""),
        (open_id(json!({})), ""),
        (open_id(json!({"issuer": "http://id.example.com"})), "spec.identityProviders[0].openID.issuer"),
        (with(edited(&file, &json!({"name": "evenkeel"}))), "spec.identityProviders[0].name"),
        (with(edited(&file, &json!({"type": "LDAP"}))), "spec.identityProviders[0].type"),
        (with(edited(&file, &json!({"htpasswd": null}))), "spec.identityProviders[0].htpasswd.fileData.name"),
        (spec(json!({"identityProviders": [file, file]})), "spec.identityProviders[1].name"),
        (timeout("1h30m0s"), ""),
        (timeout("4m"), "spec.tokenConfig.accessTokenInactivityTimeout"),
        (timeout("1 hour"), "spec.tokenConfig.accessTokenInactivityTimeout"),
        (spec(json!({"templates": {"login": {"name": "s"}}})), "spec.templates"),
    ];
    check_creates("OAuth", &json!({"metadata": {"name": "cluster"}}), &cases);
}
