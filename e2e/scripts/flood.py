"""flood.py WAY IP:PORT COUNT [PATH [TOKEN]]: holds connections to this machine from 127.0.0.2, and reads nothing on them.

It prints "held" once it has made them all, then "one closed" and "all closed" as the server ends them.
"""
import resource
import select
import socket
import ssl
import struct
import sys

STREAMS = 1000


def frame(sort: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", sort, flags, stream) + payload


def literal(text: str) -> bytes:
    """A string of HPACK."""
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length, rest = [127], len(text) - 127
    while rest >= 128:
        length.append(rest % 128 + 128)
        rest //= 128
    return bytes([*length, rest]) + text.encode()


def unread(path: str, token: str = "") -> bytes:
    """Requests over HTTP/2, with no window for their answers."""
    fields = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": path}
    fields |= {"authorization": f"Bearer {token}"} if token else {}
    head = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
    greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, struct.pack(">HI", 4, 0)) + frame(4, 1, 0, b"")
    return greeting + b"".join(frame(1, 5, 2 * number + 1, head) for number in range(STREAMS))


def connect(address: str, tls: ssl.SSLContext | None, sent: bytes) -> socket.socket:
    host, port = address.split(":")
    link = socket.create_connection((host, int(port)), timeout=60, source_address=("127.0.0.2", 0))
    try:
        link = tls.wrap_socket(link) if tls else link
        link.sendall(sent)
    except OSError:
        pass  # The server has had enough of it.
    return link


def main(way: str, address: str, count: str, *request: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2" if way == "unread" else "http/1.1"])
    sent = unread(*request) if way == "unread" else {"silent": b"", "head": b"GET / HTTP/1.1\r\nX: " + b"x" * 350_000}[way]
    links = [connect(address, tls if sent else None, sent) for _ in range(int(count))]
    print("held", flush=True)
    waiting, left = select.epoll(), [link for link in links if link.fileno() >= 0]
    for link in left:
        waiting.register(link, select.EPOLLRDHUP | select.EPOLLONESHOT)
    ended = len(waiting.poll())
    print("one closed", flush=True)
    while ended < len(left):
        ended += len(waiting.poll())
    print("all closed", flush=True)


main(*sys.argv[1:])
