"""Usage: git_server.py FOLDER PORT. Serves repositories over HTTP. Those named private* need ada:sesame."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        chunks = iter(self.read_chunk, b"") if self.headers["Transfer-Encoding"] else []
        body = b"".join(chunks) or self.rfile.read(int(self.headers["Content-Length"] or 0))
        if path.startswith("/private") and self.headers["Authorization"] != "Basic YWRhOnNlc2FtZQ==":
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": sys.argv[1],
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=variables, stdout=subprocess.PIPE).stdout
        status = answer[8:11] if answer.startswith(b"Status: ") else b"200"
        self.wfile.write(b"HTTP/1.0 " + status + b" Git\r\n" + answer)

    do_POST = do_GET

    def read_chunk(self) -> bytes:
        return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]


ThreadingHTTPServer(("", int(sys.argv[2])), Handler).serve_forever()
