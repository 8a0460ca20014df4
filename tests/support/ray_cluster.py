"""A real Ray cluster of a head and two nodes. It prints its address, and removes each node that a line names."""

import os
import sys

from ray.cluster_utils import Cluster

_SMALL = {"object_store_memory": 80 * 2**20}

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **_SMALL})
try:
    nodes = {}
    for name in "one", "two":
        os.environ["PLACE"] = name
        nodes[name] = cluster.add_node(num_cpus=2, resources={"desk": 2}, **_SMALL)
    print(cluster.address, flush=True)
    for line in sys.stdin:
        cluster.remove_node(nodes[line.strip()], allow_graceful=False)
finally:
    cluster.shutdown()
