"""An OpenID Connect provider at which one person is always logged in.

Usage: open_id.py PORT CERTIFICATE KEY CLAIMS

CLAIMS is a file of JSON that is read at each login. Its `id_token` overrides claims of the ID token, its `discovery`
those of the discovery document, and the rest is the user's information. The client is `cluster` with the secret
`hush hush`, and the person's password is `open-sesame`.
"""
import base64
import hashlib
import json
import secrets
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

Json = dict[str, Any]
ISSUER = f"https://127.0.0.1:{sys.argv[1]}"
CODES: dict[str, dict[str, str]] = {}
ACCESS_TOKEN = secrets.token_urlsafe()


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def claims() -> Json:
    return json.loads(Path(sys.argv[4]).read_text())


def redeem(form: dict[str, str]) -> dict[str, str] | None:
    """The request that the grant goes back to, if the grant is good."""
    if form["grant_type"] == "password":
        return {} if form["password"] == "open-sesame" else None
    asked = CODES.pop(form["code"], None)
    challenge = encode(hashlib.sha256(form["code_verifier"].encode()).digest())
    return asked if asked and (asked["code_challenge"], asked["redirect_uri"]) == (challenge, form["redirect_uri"]) else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def answer(self, code: int, body: Json, location: str = "") -> None:
        text = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(text)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{ISSUER}/{name}" for name in ("authorization", "token", "userinfo")}
            document = {"issuer": ISSUER, "grant_types_supported": ["authorization_code", "password"], **endpoints}
            self.answer(200, document | claims().get("discovery", {}))
        elif url.path == "/authorization" and (query["client_id"], query["scope"]) == ("cluster", "openid profile"):
            code = secrets.token_urlsafe()
            CODES[code] = query
            self.answer(302, {}, query["redirect_uri"] + "?" + urlencode({"code": code, "state": query["state"]}))
        elif url.path == "/userinfo" and self.headers["Authorization"] == f"Bearer {ACCESS_TOKEN}":
            self.answer(200, claims())
        else:
            self.answer(400, {})

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client = unquote(base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode())
        asked = redeem(form) if client == "cluster:hush hush" else None
        if asked is None:
            self.answer(400, {"error": "invalid_grant"})
            return
        token = {"iss": ISSUER, "aud": "cluster", "sub": claims()["sub"], "exp": int(time.time()) + 60, "nonce": asked.get("nonce")}
        payload = encode(json.dumps(token | claims().get("id_token", {})).encode())
        self.answer(200, {"access_token": ACCESS_TOKEN, "token_type": "Bearer", "id_token": f"e30.{payload}.e30"})


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[2], sys.argv[3])
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
