"""Runs the operator against the cluster in KUBECONFIG. Set GREETING to another word to see a run fail."""

import json
import os
import subprocess
from pathlib import Path

from kopf.testing import KopfRunner


def kubectl(*arguments: str, stdin: str = "") -> str:
    command = [os.environ.get("KUBECTL", "kubectl"), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_greeting_gets_its_config_map() -> None:
    greeting = {"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "world"}}
    with KopfRunner(["run", "--standalone", "--namespace=default", str(Path(__file__).with_name("greeter.py"))]):
        kubectl("create", "--filename=-", stdin=json.dumps(greeting))
        kubectl("wait", "--for=create", "configmap/world", "--timeout=3m")
    text = kubectl("get", "configmap/world", "--output=jsonpath={.data.text}")
    assert text == os.environ.get("GREETING", "Hello") + ", world"
