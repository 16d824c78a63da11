"""Gets a cluster over NATS, and prints its kubeconfig. Usage: client.py BUS_JSON NAME PURPOSE. Needs nats-py."""

import asyncio
import json
import sys
import uuid
from typing import Any

import nats
from nats.errors import Error


async def main(context: dict[str, str], name: str, purpose: str) -> str:
    user, namespace, changed = context["user"], context.get("namespace", "default"), asyncio.Event()
    mine, event = f"{context.get('plane', 'platform')}.{user}", str(uuid.uuid4())

    async def wake(*_: object) -> None:  # Also after a reconnect, since changes are not stored for us.
        changed.set()

    async def ask(**query: object) -> Any:
        try:
            return json.loads((await bus.request(f"berth.fetch.{mine}", json.dumps(query).encode(), 5)).data)
        except Error:
            return {"ok": False, "reason": "Unavailable"}

    bus = await nats.connect(context["url"].split(","), user=user, password=context["password"], reconnected_cb=wake)
    for subject in ("change", "result"):
        await bus.subscribe(f"berth.{subject}.{mine}", cb=wake)
    metadata = {"name": name, "annotations": {"berth.dev/requester": f"berth:bus:{user}", "berth.dev/paired": "true"}}
    token = {"roleRefs": [{"kind": "ClusterRole", "name": "cluster-admin"}]}
    access = {"requestRef": {"name": name, "namespace": namespace}, "token": token}
    head = {"apiVersion": "clusters.openmcp.cloud/v1alpha1", "metadata": metadata | {"namespace": namespace}}
    specs = {"ClusterRequest": {"purpose": purpose}, "AccessRequest": access}
    payload = json.dumps([head | {"kind": kind, "spec": spec} for kind, spec in specs.items()])
    await bus.jetstream().publish(f"berth.apply.{mine}", payload.encode(), headers={"Nats-Msg-Id": event})
    while True:
        changed.clear()
        if not (result := (await ask(result=event)).get("result", {})).get("ok", True):
            raise RuntimeError(result["message"])
        if (reply := await ask(kind="AccessRequest", namespace=namespace, name=name, kubeconfig=True))["ok"]:
            await bus.close()
            return str(reply["kubeconfig"])
        if reply.get("object", {}).get("status", {}).get("phase") == "Denied":
            raise RuntimeError(reply["object"]["status"]["conditions"])
        await (asyncio.sleep(1) if reply["reason"] == "Unavailable" else changed.wait())


with open(sys.argv[1]) as file:
    print(asyncio.run(main(json.load(file), sys.argv[2], sys.argv[3])))
