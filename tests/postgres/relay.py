"""A TCP proxy in front of a local server, which counts, delays and drops requests, and closes connections."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import Self

# The points in a round trip at which `schedule_disconnect` can close the connection.
DISCONNECT_POINTS = ["before the request", "inside the request", "before the reply", "inside the reply"]
# SQL that occurs only in a group commit, which stores the records of several calls.
GROUP_COMMIT_MARKER = b"with requests as"


class Disconnect(NamedTuple):
    point: str
    request_marker: bytes
    stay_down: bool
    event: threading.Event


class Relay:
    def __init__(self, server_port: int, delay_seconds: float = 0) -> None:
        self.round_trip_count = 0
        self.group_commit_count = 0
        self._clients: list[socket.socket] = []
        self.is_dropping_requests = False
        self.is_down = False
        self._server_port, self._delay_seconds = server_port, delay_seconds
        self._lock = threading.Lock()
        self._scheduled_disconnect: Disconnect | None = None
        self._awaited_marker = b""
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=200)
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def connection_count(self) -> int:
        """The number of accepted connections, including closed ones."""
        return len(self._clients)

    def disconnect_all(self) -> None:
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def schedule_disconnect(
        self, point: str, containing: bytes = b"", after: bytes = b"", stay_down: bool = False
    ) -> threading.Event:
        """Closes the connection at `point` of the next round trip whose request contains `containing`.

        Matching starts with the first request that contains `after`. `stay_down` sets `is_down`, which closes every
        later connection. Returns an event that is set at the disconnect.
        """
        event = threading.Event()
        self._awaited_marker = after
        self._scheduled_disconnect = Disconnect(point, containing, stay_down, event)
        return event

    def _accept_clients(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve_client, args=[client], daemon=True).start()

    def _serve_client(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for endpoint in client, server:
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.is_down:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 20)
                if not data:
                    return
                if source is server:
                    client.sendall(data)
                elif not self.is_dropping_requests and not self._forward_request(data, client, server):
                    return

    def _forward_request(self, request: bytes, client: socket.socket, server: socket.socket) -> bool:
        """Returns False if the caller must close the connection."""
        with self._lock:
            self.round_trip_count += 1
            self.group_commit_count += GROUP_COMMIT_MARKER in request
            if self._awaited_marker in request:
                self._awaited_marker = b""
            disconnect = self._scheduled_disconnect
            if disconnect and not self._awaited_marker and disconnect.request_marker in request:
                self._scheduled_disconnect = None
            else:
                disconnect = None
        if disconnect is None:
            time.sleep(self._delay_seconds)
            server.sendall(request)
            return True
        point, _, stay_down, event = disconnect
        try:
            # A group commit may span several reads.
            while (
                GROUP_COMMIT_MARKER in request and not request.endswith(b"commit\0") and (chunk := client.recv(1 << 20))
            ):
                request += chunk
            forwarded_length = {"before the request": 0, "inside the request": len(request) // 2}.get(
                point, len(request)
            )
            server.sendall(request[:forwarded_length])
            if point.endswith("reply"):
                reply = self._read_full_reply(server, request.endswith(b"commit\0"))
                client.sendall(reply[: len(reply) // 2] if point == "inside the reply" else b"")
        finally:
            self.is_down = stay_down
            event.set()
        return False

    def _read_full_reply(self, server: socket.socket, ends_transaction: bool) -> bytes:
        reply = b""
        while data := server.recv(1 << 20):
            reply += data
            if not ends_transaction or b"COMMIT\0" in reply or b"ROLLBACK\0" in reply:
                break
        return reply
