"""Runs a one-node Ray cluster on loopback until its standard input closes, and prints its address."""

import sys

#: Ray's defaults listen on every interface and report usage, and its versions differ on authentication.
ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}

if __name__ == "__main__":
    import ray
    from ray._private.node import Node

    # Even without a dashboard or usage reporting, Ray starts a process that asks cloud metadata addresses
    # which provider this is, and has no setting to stop it. Nothing here needs that process.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    context = ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
