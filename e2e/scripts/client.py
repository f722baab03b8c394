"""Uses the official Python client: makes the pod that is given as JSON, watches it start, and runs a command in it."""
import json
import sys

from kubernetes import client, config, stream, watch

config.load_kube_config()
api = client.CoreV1Api()
version = api.list_namespaced_pod("default").metadata.resource_version
name = api.create_namespaced_pod("default", json.loads(sys.argv[1])).metadata.name
for event in watch.Watch().stream(api.list_namespaced_pod, "default", resource_version=version):
    print(event["type"], event["object"].status.phase)
    if event["object"].status.phase == "Running":
        break

command = ["sh", "-c", "echo out; echo err >&2; exit 3"]
running = stream.stream(
    api.connect_get_namespaced_pod_exec, name, "default", command=command, stdout=True, stderr=True, _preload_content=False
)
running.run_forever(timeout=60)
print("exec:", running.read_stdout().strip(), running.read_stderr().strip(), running.returncode)
