"""A relay that puts an HTTP server at a distance, and counts what passes."""

from __future__ import annotations

import contextlib
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Holds each request for `delay_s`. It notes each one's method, and the size of each piece of a reply."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, endpoint: str) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.target = urlsplit(endpoint)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay_s = 0.0
        self.requests: list[str] = []
        self.received: list[int] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Connection(socketserver.StreamRequestHandler):
    server: Relay
    disable_nagle_algorithm = True

    def handle(self) -> None:
        address = (self.server.target.hostname, self.server.target.port or 80)
        with contextlib.suppress(OSError), socket.create_connection(address) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answer, args=(upstream,), daemon=True).start()
            while first := self.rfile.readline():
                head = [first]
                while head[-1].strip():
                    head.append(self.rfile.readline())
                length = sum(int(line[15:]) for line in head if line.lower().startswith(b"content-length:"))
                self.server.requests.append("LIST" if b"list-type" in first else first.split()[0].decode())
                time.sleep(self.server.delay_s)
                # The head goes first, since a client may wait for `100 Continue`.
                upstream.sendall(b"".join(head))
                upstream.sendall(self.rfile.read(length))
            upstream.shutdown(socket.SHUT_WR)

    def answer(self, upstream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := upstream.recv(1 << 18):
                self.server.received.append(len(data))
                self.connection.sendall(data)
            # A client that is not told would wait for its next answer until it timed out.
            self.connection.shutdown(socket.SHUT_RDWR)
