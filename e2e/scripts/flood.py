"""flood.py WAY [NAME@]IP:PORT COUNT [DETAIL...]: floods a port of this machine from 127.0.0.2, and reads nothing.

silent                connections that say nothing
head BYTES            TLS connections to NAME, each with an unfinished head
unread PATH [TOKEN]   HTTP/2 requests whose answers can't be sent
queries               large DNS queries over UDP, for names that must be forwarded

It prints "held" once it has made them all, then "one closed" and "all closed" as the server ends the connections.
"""
import contextlib
import resource
import select
import socket
import ssl
import struct
import sys

STREAMS = 1000
PORTS = iter(range(33_000, 65_536))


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


def bound() -> socket.socket:
    """To the next free port. The kernel's own search would be so slow that the server's time limits came first."""
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    for port in PORTS:
        with contextlib.suppress(OSError):
            link.bind(("127.0.0.2", port))
            return link
    raise SystemExit("no port is left")


def connect(address: str, tls: ssl.SSLContext | None, sent: bytes) -> socket.socket:
    name, _, address = address.rpartition("@")
    host, port = address.split(":")
    link = bound()
    link.settimeout(60)
    link.connect((host, int(port)))
    try:
        link = tls.wrap_socket(link, server_hostname=name or None) if tls else link
        link.sendall(sent)
    except OSError:
        pass  # The server has had enough of it.
    return link


def send_queries(address: str, count: int) -> None:
    host, port = address.split(":")
    link = socket.socket(type=socket.SOCK_DGRAM)
    link.bind(("127.0.0.2", 0))
    padding = struct.pack(">BHHIHHH", 0, 41, 4096, 0, 3904, 12, 3900) + bytes(3900)
    for number in range(count):
        question = b"\x08%08x\x04test\0" % number + struct.pack(">HH", 1, 1)
        link.sendto(struct.pack(">6H", number % 65536, 0x100, 1, 0, 0, 1) + question + padding, (host, int(port)))
    print("held", flush=True)


def opening(way: str, *details: str) -> bytes:
    if way == "head":
        return b"GET / HTTP/1.1\r\nX: " + b"x" * int(details[0])
    return unread(*details) if way == "unread" else b""


def main(way: str, address: str, count: str, *details: str) -> None:
    if way == "queries":
        return send_queries(address, int(count))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2" if way == "unread" else "http/1.1"])
    sent = opening(way, *details)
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
