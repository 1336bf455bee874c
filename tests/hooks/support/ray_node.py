"""One node of a Ray cluster on loopback: `ray_node.py FOLDER PORT AGENT_PORT head|worker`."""

import os
import signal
import sys

# Ray then takes 127.0.0.1 for its address, instead of probing for the route to the internet.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_PATIENCE = {"RAY_worker_register_timeout_seconds": "600", "RAY_raylet_start_wait_time_s": "300"}


def main(folder, port, agent_port, role):
    os.environ.update(LOOPBACK_ONLY | _PATIENCE)
    from ray import _raylet
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_):
            """`ray start` runs this even with the dashboard and usage statistics off, and it
            asks the clouds' metadata addresses where it is. Tasks do not need it."""

        def start_raylet(self, *arguments, **keywords):
            """The raylet dies unless its agent says within 15 s that these ports are unused
            (-1), which on a busy machine takes longer."""
            for name in (
                _raylet.METRICS_AGENT_PORT_NAME,
                _raylet.METRICS_EXPORT_PORT_NAME,
                _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
            ):
                _raylet.persist_port(self.get_session_dir_path(), self._node_id, name, -1)
            super().start_raylet(*arguments, **keywords)

    if role == "head":
        place = {"gcs_server_port": int(port), "temp_dir": folder, "no_monitor": True}
    else:
        place = {"gcs_address": f"127.0.0.1:{port}"}
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=100 << 20,
        include_dashboard=False,
        include_log_monitor=False,
        min_worker_port=0,
        max_worker_port=0,
        **place,
        dashboard_agent_listen_port=0,
        runtime_env_agent_port=int(agent_port),
    )
    QuietNode(parameters, head=role == "head")
    print("ready", flush=True)
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
