"""Keeps Python's sockets on loopback, in the tests and in every process that they start.

`distributed.get_ip` connects a datagram socket, by default to an outside address. So any use of
one is recorded too, and fails the run.
"""

import os
import socket
import sys


def _audit(event, arguments):
    if event not in ("socket.connect", "socket.bind", "socket.sendto"):
        return
    sock, address = arguments
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return
    is_loopback = address[0] in ("127.0.0.1", "::1")
    if not is_loopback or sock.type == socket.SOCK_DGRAM:
        with open(os.environ["BELLPULL_TEST_SOCKET_LOG"], "a") as log:
            print(event, address, file=log)
    if not is_loopback:
        raise RuntimeError(f"{event} to {address}: tests stay on loopback")


sys.addaudithook(_audit)
