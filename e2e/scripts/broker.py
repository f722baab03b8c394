"""A service broker on the library openbrokerapi, which offers one service that answers at once and one that doesn't.

Usage: broker.py HOST PORT FOLDER

Its user is `catalog` with the password `hush`, and the token `sesame` does too. `/state` shows what it holds and what it was
asked. A file in FOLDER makes it misbehave: `hold` keeps provisions from being answered, `error` makes them end in 500 once
they are done, `nonsense` replaces every answer with a page, and `withdrawn` takes the plans `large` from the catalog.
"""
import logging
import sys
import time
from pathlib import Path
from typing import Any

from flask import Flask, Response, request
from openbrokerapi import api, errors
from openbrokerapi.auth import BasicBrokerAuthenticator, BrokerCredentials
from openbrokerapi.catalog import Schemas, ServicePlan
from openbrokerapi.service_broker import (
    BindDetails, Binding, BindState, DeprovisionDetails, DeprovisionServiceSpec, GetBindingSpec, LastOperation,
    OperationState, ProvisionDetails, ProvisionedServiceSpec, ProvisionState, Service, ServiceBroker, UnbindDetails,
    UnbindSpec, UpdateDetails, UpdateServiceSpec,
)
from werkzeug.serving import make_server

Json = dict[str, Any]
SCHEMA = {"parameters": {"type": "object", "properties": {"size": {"type": "integer", "maximum": 10}}}}
OPERATION = "step 1/2&more"
RETRY_AFTER = 1
held: dict[str, Json] = {}
calls: list[Json] = []
polls_left: dict[str, int] = {}


def is_set(switch: str) -> bool:
    return (Path(sys.argv[3]) / switch).exists()


def begin(name: str, service: str) -> bool:
    """Whether the operation goes on after the answer."""
    polls_left[name] = 1
    return service == "slow"


def credentials(binding: str) -> Json:
    return {"uri": f"queue://{binding}", "ports": [1, 2], "asked": held[binding]["parameters"]}


class Broker(ServiceBroker):
    def catalog(self) -> list[Service]:
        schemas = Schemas(service_instance={"create": SCHEMA, "update": SCHEMA})
        sizes = ["small"] if is_set("withdrawn") else ["small", "large"]
        return [
            Service(name, f"{name}-queue", "A queue", True, plan_updateable=True, bindings_retrievable=name == "slow",
                    plans=[ServicePlan(f"{name}_{size}", size, "A plan", schemas=schemas) for size in sizes])
            for name in ["quick", "slow"]
        ]

    def provision(self, instance_id: str, details: ProvisionDetails, async_allowed: bool, **_: Any) -> ProvisionedServiceSpec:
        wanted = {"plan": details.plan_id, "parameters": details.parameters, "context": details.context}
        if "forbidden" in (details.parameters or {}):
            raise errors.ErrInvalidParameters("that is forbidden")
        is_repeat = instance_id in held
        if held.setdefault(instance_id, wanted) != wanted:
            raise errors.ErrInstanceAlreadyExists()
        deadline = time.monotonic() + 300
        while is_set("hold") and time.monotonic() < deadline:
            time.sleep(0.05)
        if is_set("error"):
            raise RuntimeError("it went wrong half way")
        if begin(instance_id, details.service_id):
            return ProvisionedServiceSpec(ProvisionState.IS_ASYNC, operation=OPERATION)
        state = ProvisionState.IDENTICAL_ALREADY_EXISTS if is_repeat else ProvisionState.SUCCESSFUL_CREATED
        return ProvisionedServiceSpec(state, dashboard_url=f"https://queues.example.com/{instance_id}")

    def update(self, instance_id: str, details: UpdateDetails, async_allowed: bool, **_: Any) -> UpdateServiceSpec:
        changes = {"plan": details.plan_id, "parameters": details.parameters}
        held[instance_id].update({key: value for key, value in changes.items() if value is not None})
        return UpdateServiceSpec(begin(instance_id, details.service_id), OPERATION)

    def deprovision(self, instance_id: str, details: DeprovisionDetails, async_allowed: bool, **_: Any) -> DeprovisionServiceSpec:
        if held.pop(instance_id, None) is None:
            raise errors.ErrInstanceDoesNotExist()
        return DeprovisionServiceSpec(begin(instance_id, details.service_id), OPERATION)

    def bind(self, instance_id: str, binding_id: str, details: BindDetails, async_allowed: bool, **_: Any) -> Binding:
        held[binding_id] = {"instance": instance_id, "parameters": details.parameters}
        if begin(binding_id, details.service_id):
            return Binding(BindState.IS_ASYNC, operation=OPERATION)
        return Binding(credentials=credentials(binding_id))

    def get_binding(self, instance_id: str, binding_id: str, **_: Any) -> GetBindingSpec:
        return GetBindingSpec(credentials(binding_id))

    def unbind(self, instance_id: str, binding_id: str, details: UnbindDetails, async_allowed: bool, **_: Any) -> UnbindSpec:
        if held.pop(binding_id, None) is None:
            raise errors.ErrBindingDoesNotExist()
        return UnbindSpec(begin(binding_id, details.service_id), OPERATION)

    def last_operation(self, instance_id: str, operation_data: str | None, *_: Any, **__: Any) -> LastOperation:
        if operation_data != OPERATION:
            raise errors.ErrBadRequest("another operation")
        polls_left[instance_id] -= 1
        if polls_left[instance_id] >= 0:
            return LastOperation(OperationState.IN_PROGRESS, "half way")
        if "doomed" in (held.get(instance_id, {}).get("parameters") or {}):
            return LastOperation(OperationState.FAILED, "out of disks")
        return LastOperation(OperationState.SUCCEEDED)

    def last_binding_operation(self, instance_id: str, binding_id: str, operation_data: str | None, *_: Any, **__: Any) -> LastOperation:
        return self.last_operation(binding_id, operation_data)


class Authenticator(BasicBrokerAuthenticator):
    def authenticate(self) -> Any:
        return None if request.headers.get("Authorization") == "Bearer sesame" else super().authenticate()


app = Flask(__name__)
authenticator = Authenticator(BrokerCredentials("catalog", "hush"))
app.register_blueprint(api.get_blueprint(Broker(), None, logging.getLogger(), authenticator=authenticator))
app.add_url_rule("/state", view_func=lambda: {"held": held, "calls": calls})


@app.after_request
def record(response: Response) -> Response:
    if request.path == "/state":
        return response
    user = (getattr(request, "originating_identity", None) or {}).get("value", {}).get("username")
    version = request.headers.get("X-Broker-API-Version")
    calls.append({"method": request.method, "path": request.path, "user": user, "version": version, "at": time.monotonic()})
    if request.path.endswith("last_operation"):
        response.headers["Retry-After"] = str(RETRY_AFTER)
    return Response("<html>private</html>") if is_set("nonsense") else response


server = make_server(sys.argv[1], int(sys.argv[2]), app, threaded=True)
print("listening", flush=True)
server.serve_forever()
