"""A server that extends the API: an admission webhook, and the aggregated API fruit.example.com/v1.

Usage: extension.py ADDRESS:PORT CERTIFICATE KEY TRUST

TRUST is the data of the ConfigMap extension-apiserver-authentication, as JSON, or is empty. It says whose word to take
for who is asking.
"""
import base64
import json
import os
import signal
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
VERSION = "fruit.example.com/v1"
APPLES = {"name": "apples", "singularName": "apple", "namespaced": True, "kind": "Apple", "verbs": ["list", "watch", "delete"]}
TRUST: dict[str, str] = json.loads(sys.argv[4] or "{}")


def admit(request: Json) -> Json:
    """Refuses a widget of size 13, and labels any other."""
    if request["object"]["spec"]["size"] == 13:
        return {"allowed": False, "status": {"message": "13 is unlucky"}}
    patch = [{"op": "add", "path": "/metadata/labels/admitted", "value": "yes"}]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # An answer leaves in one piece.

    def answer(self, code: int, body: Json) -> None:
        text = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def caller(self) -> Json | None:
        subject = (self.connection.getpeercert() or {}).get("subject", ())
        names = [value for part in subject for key, value in part if key == "commonName"]
        if not set(names) & set(json.loads(TRUST["requestheader-allowed-names"])):
            return None
        user, groups = (json.loads(TRUST[f"requestheader-{it}-headers"])[0] for it in ("username", "group"))
        return {"users": self.headers.get_all(user), "groups": self.headers.get_all(groups), "token": self.headers["Authorization"]}

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.answer(200, {**review, "response": {"uid": request["uid"], **admit(request)}})

    def do_GET(self) -> None:
        path, caller = self.path.split("?")[0], self.caller()
        if caller is None:
            self.answer(401, {})
        elif path == f"/apis/{VERSION}":
            self.answer(200, {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": VERSION, "resources": [APPLES]})
        elif path.endswith("/apples") and "watch=" not in self.path:
            time.sleep(0.02)
            apple = {"apiVersion": VERSION, "kind": "Apple", "metadata": {"name": "gala", "namespace": "default"}, "caller": caller}
            items = [apple] if "/namespaces/default/" in path else []
            self.answer(200, {"kind": "AppleList", "apiVersion": VERSION, "metadata": {"resourceVersion": "1"}, "items": items})
        else:
            self.answer(404, {})


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    host, port = sys.argv[1].split(":")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2], sys.argv[3])
    if TRUST:
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.load_verify_locations(cadata=TRUST["requestheader-client-ca-file"])
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((host, int(port)), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


main()
