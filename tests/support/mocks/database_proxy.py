"""A TCP proxy for PostgreSQL that adds latency, records transactions, and drops commits."""

import collections
import contextlib
import dataclasses
import re
import select
import socket
import threading
import time
import urllib.parse

from ..ports import LoopbackServer

READY_FOR_QUERY = re.compile(rb"Z\0\0\0\x05([ITE])\Z")


@dataclasses.dataclass
class Transaction:
    round_trip_count: int = 0
    sent: bytearray = dataclasses.field(default_factory=bytearray)  # By the client.
    received_size: int = 0


class DatabaseProxy(LoopbackServer):
    """Forwards bytes between `self.url` and the database at `url`.

    With `records`, each transaction is appended to `transactions` before its last reply is sent.
    """

    def __init__(self, url, *, round_trip_seconds=0, records=False):
        super().__init__()
        self._server_port = urllib.parse.urlsplit(url).port
        self._delay_seconds = round_trip_seconds / 2
        self._records = records
        self._pending_fault = None
        self.url = url.replace(f":{self._server_port}/", f":{self.port}/")
        self.transactions = []
        self.interruptions = threading.Semaphore(0)
        self.is_unavailable = False

    def interrupt_commit(self, marker, *, committed, stay_unavailable=False):
        """Closes the connection at the next client write that contains `marker`.

        The relay sends a batch's statements and its COMMIT together. If `committed`, the server
        receives them and only the response is dropped. If `stay_unavailable`, new connections are
        closed until `is_unavailable` is cleared.
        """
        self._pending_fault = (marker, committed, stay_unavailable)

    def serve(self, connection):
        if self.is_unavailable:
            return
        with contextlib.suppress(OSError), \
                socket.create_connection(("127.0.0.1", self._server_port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._forward_data(connection, server)

    def _forward_data(self, client, server):
        fault = None
        delayed = collections.deque()
        transaction, response_tail = Transaction(), b""
        while True:
            while delayed and delayed[0][0] <= time.monotonic():
                _, destination, data = delayed.popleft()
                destination.sendall(data)
            timeout = max(delayed[0][0] - time.monotonic(), 0) if delayed else None
            for source in select.select([client, server], [], [], timeout)[0]:
                data = source.recv(1 << 20)
                if not data:
                    return
                if source is client and self._pending_fault and self._pending_fault[0] in data:
                    fault, self._pending_fault = self._pending_fault, None
                if fault and (not fault[1] or source is server and b"COMMIT\0" in data):
                    self.is_unavailable = fault[2]
                    self.interruptions.release()
                    return
                if self._records and source is client:
                    transaction.sent += data
                elif self._records:
                    response_tail = (response_tail + data[-6:])[-6:]
                    transaction = self._record_response(transaction, len(data), response_tail)
                delayed.append((time.monotonic() + self._delay_seconds,
                                server if source is client else client, data))

    def _record_response(self, transaction, size, response_tail):
        """Returns the transaction that the next bytes belong to."""
        transaction.received_size += size
        ready = READY_FOR_QUERY.match(response_tail)
        transaction.round_trip_count += bool(ready)
        if not ready or ready[1] != b"I":
            return transaction
        self.transactions.append(transaction)
        return Transaction()
