"""A real TCPStore on loopback, and a relay that counts the round trips of the clients that connect through it."""

import contextlib
import select
import socket
import threading

import torch.distributed as dist


def serve():
    """Start a store. Left to itself, torch would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    return dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())


def client(port):
    """Connect as a process group does."""
    return dist.PrefixStore("0/", dist.TCPStore("127.0.0.1", port))


class Relay(contextlib.AbstractContextManager):
    """Passes bytes between a store and its clients. `trips` counts the answers, over all connections."""

    def __init__(self, store):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), ("127.0.0.1", store.port)
        self.port, self.trips, self._closed = self._listener.getsockname()[1], 0, False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __exit__(self, *error):
        self._closed = True
        self._thread.join()

    def _run(self):
        poller, streams, partners, clients, asked = select.poll(), {}, {}, set(), set()
        poller.register(self._listener, select.POLLIN)
        while not self._closed:
            for number, _ in poller.poll(50):
                if number == self._listener.fileno():
                    near, far = self._listener.accept()[0], socket.create_connection(self._target)
                    partners |= {near: far, far: near}
                    clients.add(near)
                    for stream in (near, far):
                        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        streams[stream.fileno()] = stream
                        poller.register(stream, select.POLLIN)
                elif data := (stream := streams[number]).recv(1 << 20):
                    if stream in clients:
                        asked.add(partners[stream])
                    elif stream in asked:  # the first bytes of an answer
                        asked.remove(stream)
                        self.trips += 1
                    partners[stream].sendall(data)
                else:
                    poller.unregister(number)
        for stream in (self._listener, *partners):
            stream.close()
