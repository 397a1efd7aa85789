"""A worker that stops once with a batch in its hands, and says where it is."""

import json
import os
import socket

import ray

from unspool.ray._data import Generate


def stage_that_stops(row, port, marker):
    class Stopping(Generate):
        def __call__(self, table):
            output = super().__call__(table)
            if row in table["id"].to_pylist() and not marker.exists():
                marker.touch()
                with socket.create_connection(("127.0.0.1", port)) as test:
                    place = {"pid": os.getpid(), "node": ray.get_runtime_context().get_node_id()}
                    test.sendall(json.dumps(place).encode() + b"\n")
                    test.recv(1)
            return output

    return Stopping
