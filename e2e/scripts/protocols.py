"""Reads the log of the pod `box`, and runs a command there, in the WebSocket protocols that `kubectl` doesn't use."""
import base64

from kubernetes import client, config
from kubernetes.stream import ws_client

config.load_kube_config()
settings = client.Configuration.get_default_copy()


def messages(path: str, protocol: str) -> list:
    url = f"{settings.host.replace('https', 'wss', 1)}/api/v1/namespaces/default/pods/box/{path}"
    headers = {token["key"]: token["value"] for token in settings.auth_settings().values()}
    socket = ws_client.create_websocket(settings, url, headers | {"sec-websocket-protocol": protocol})
    found = []
    while (frame := socket.recv_data())[0] != 8:
        found.append(frame[1])
    return found


print("binary:", b"".join(messages("log", "binary.k8s.io")))
print("base64:", b"".join(map(base64.b64decode, messages("log", "base64.binary.k8s.io"))))
for protocol in ["channel.k8s.io", "base64.channel.k8s.io"]:
    print(f"{protocol}:", messages("exec?command=echo&command=hi&stdout=1&stderr=1", protocol))
