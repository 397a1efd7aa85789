"""A real Ray cluster of a head and two workers, which talks to nothing beyond loopback."""

import contextlib
import os
import secrets
import sys
import tempfile
from pathlib import Path
from unittest import mock

# Without bytecode, each of some thirty processes would compile Ray anew, which takes minutes in all.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Ray reads these as it is imported, and its processes inherit them.
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    # Despite its name, this makes every system use loopback, and not look for the address that faces the internet.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
    RAY_enable_worker_prestart="0",
    # A loaded machine is not a dead one.
    RAY_health_check_timeout_ms="60000",
    RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S="120",
    RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S="120",
    RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S="60",
    RAY_memory_monitor_refresh_ms="0",
    PYTHONPATH=os.pathsep.join(
        [str(Path(__file__).parent), *(os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(":") if p)]
    ),
)

import ray  # noqa: E402
from ray._private.node import Node  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

LOOPBACK = "127.0.0.1"


def add_worker(cluster):
    return cluster.add_node(num_cpus=3, node_ip_address=LOOPBACK)


@contextlib.contextmanager
def running():
    # A short path, since it holds sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        cluster = Cluster()
        try:
            # Even without the dashboard and the statistics, the API server asks the clouds' metadata addresses where it
            # runs, and reports that statistics are off. No setting leaves it out, and nothing here needs it.
            with mock.patch.object(Node, "start_api_server"):
                cluster.add_node(num_cpus=0, node_ip_address=LOOPBACK, include_dashboard=False, no_monitor=True)
            add_worker(cluster)
            add_worker(cluster)
            ray.init(address=cluster.address, _node_ip_address=LOOPBACK)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
