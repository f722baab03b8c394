"""Uses the official Python client's port forwarding: asks port 8080 of the pod `web` for a page, and a closed port."""
from kubernetes import client, config, stream

config.load_kube_config()
connect = client.CoreV1Api().connect_get_namespaced_pod_portforward
forward = stream.portforward(connect, "web", "default", ports="8080")
socket = forward.socket(8080)
socket.sendall(b"GET / HTTP/1.0\r\n\r\n")
print("page:", socket.makefile().read().split()[-1])

forward = stream.portforward(connect, "web", "default", ports="9")
print("closed:", forward.socket(9).recv(1), forward.error(9))
