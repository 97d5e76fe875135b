"""Run a Ray cluster of two nodes. A line on standard input kills the second, and its end stops both."""

import os
import sys

from ray.cluster_utils import Cluster

cluster, node = Cluster(), {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
cluster.add_node(**node, _system_config={"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000})
os.environ["NODE_IS_DOOMED"] = "yes"
second = cluster.add_node(**node)
print("address", cluster.address, os.environ.get("RAY_AUTH_MODE", "disabled"), flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
cluster.shutdown()
