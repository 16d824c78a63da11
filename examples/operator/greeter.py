"""An operator that answers each Greeting with a ConfigMap."""

from typing import Any

import kopf
from kubernetes import client  # type: ignore[import-untyped, unused-ignore]


@kopf.on.create("example.com", "v1", "greetings")
def greet(name: str | None, namespace: str | None, **_: Any) -> None:
    config_map: Any = {"metadata": {"name": name}, "data": {"text": f"Hello, {name}"}}
    kopf.adopt(config_map)
    client.CoreV1Api().create_namespaced_config_map(namespace or "default", config_map)
