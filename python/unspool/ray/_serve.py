"""The Ray Serve application: a gateway, and a replica for each GPU."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ray.serve
from ray.serve import Application
from ray.serve.config import RequestRouterConfig
from ray.serve.context import _get_global_client

from unspool._errors import InputError
from unspool._requests import Fields, defaults_of
from unspool.ray._gateway import Access, Gateway, is_loopback
from unspool.ray._placement import check_counts, machines, place, portable_name
from unspool.ray._replica import Replica

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# Beside Ray's proxy, so that no worker's death takes the gateway with it.
_ON_THE_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
# The router passes over a replica that is slower than this to tell its load. Ray's 0.1 s would move users for a hiccup.
_PROBE_SECONDS = "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S"
# It would hold the paths that clients send.
_NO_ACCESS_LOG = {"enable_access_log": False}


def _keys_of(given: str | Sequence[str] | None) -> list[str]:
    source = os.environ.get("UNSPOOL_API_KEY") if given is None else given
    if source is None:
        return []
    keys = [key.strip() for key in _listed(source)]
    if not keys or not all(keys):
        raise InputError(f"{'UNSPOOL_API_KEY' if given is None else 'api_key'} gives an empty key", "api_key")
    return keys


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def application(
    model: str | os.PathLike[str],
    *,
    replicas: int | None = None,
    engine: Mapping[str, Any] | None = None,
    model_name: str | None = None,
    editor_context: int | None = None,
    api_key: str | Sequence[str] | None = None,
    no_api_key: bool = False,
    share_cache: bool = False,
    allow_hosts: str | Sequence[str] = (),
    allow_origins: str | Sequence[str] = (),
    max_body_bytes: int = 4 << 20,
    client_timeout: float = 30,
    max_choices: int = 16,
    max_requests: int = 64,
    max_queue: int = 1024,
    **fields: Unpack[Fields],
) -> Application:
    """The API of `unspool serve`, for `ray.serve.run`. One user's requests go to the replica that holds their prefix.

    Args:
        model: A hub name, or a folder or GGUF file that every machine has.
        replicas: Copies of the model. By default one for each GPU or, without any, for each machine.
        engine: Options of `unspool.Model`, such as `{"quantize": "int8"}`.
        model_name: What clients see. By default the hub name, or the folder's or file's own.
        editor_context: The most prompt tokens on the editors' routes. By default it suits the model and device.
        api_key: What clients must send, or a list of such keys. By default UNSPOOL_API_KEY, as this process has it.
        no_api_key: Lets it answer beyond loopback without a key.
        share_cache: Lets all clients share cached prompts and drafts. Otherwise each key, or address, has its own.
        allow_hosts: Names by which clients reach the server, beside addresses, localhost and the head's own.
        allow_origins: Sites whose pages may call it.
        max_body_bytes: A longer body gets the status 413.
        client_timeout: Seconds for a body to arrive.
        max_choices: The largest `n` of a request.
        max_requests: How many requests a replica takes at once. More go to another.
        max_queue: How many requests wait when no replica has room. More get the status 503.
        **fields: Request fields. A request's own beat them.

    Raises:
        InputError: For a wrong argument, before anything runs.
    """
    defaults_of(fields)
    check_counts(replicas=replicas, editor_context=editor_context, max_body_bytes=max_body_bytes)
    check_counts(max_choices=max_choices, max_requests=max_requests, max_queue=max_queue)
    if not client_timeout > 0:
        raise InputError(f"client_timeout must be over 0 seconds, not {client_timeout!r}", "client_timeout")
    keys = _keys_of(api_key)
    access = Access(_listed(allow_hosts), _listed(allow_origins), keys, max_body_bytes, client_timeout, no_api_key)
    access.guard()  # Refuses a malformed key, host or origin.
    service = {
        "name": model_name,
        "editor_context": editor_context,
        "max_choices": max_choices,
        "share_cache": share_cache,
        **fields,
    }
    placement = place(machines(), replicas, {"interactive": True, **(engine or {})})

    router: dict[str, Any] = {
        "request_router_class": _ROUTER,
        "request_router_kwargs": {"num_fallback_replicas": placement.copies - 1},
    }
    pool = ray.serve.deployment(
        Replica,
        num_replicas=placement.copies,
        ray_actor_options={"num_cpus": placement.cpus, "num_gpus": placement.gpus},
        max_ongoing_requests=max_requests,
        max_queued_requests=max_queue,
        request_router_config=RequestRouterConfig(**router),
        logging_config=_NO_ACCESS_LOG,
    )
    gateway = ray.serve.deployment(
        Gateway,
        ray_actor_options={
            **_ON_THE_HEAD,
            "runtime_env": {"env_vars": {_PROBE_SECONDS: os.getenv(_PROBE_SECONDS, "2")}},
        },
        # With room to refuse what the replicas and their queue cannot take.
        max_ongoing_requests=2 * (placement.copies * max_requests + max_queue) + 1024,
        max_queued_requests=1024,
        logging_config=_NO_ACCESS_LOG,
    )
    return gateway.bind(pool.bind(portable_name(model), placement.options, service), access)


def serve(model: str | os.PathLike[str], *, host: str = "127.0.0.1", port: int = 5000, **options: Any) -> str:
    """Deploys `application(model, **options)` under the name "unspool", and returns its URL once it is ready.

    It listens on the head of the cluster, and runs until `ray.serve.shutdown()` or the cluster's end.

    Args:
        host: "0.0.0.0" is every IPv4 address.
    """
    if ":" not in host:
        options["allow_hosts"] = [host, *_listed(options.get("allow_hosts", ()))]
    if not (_keys_of(options.get("api_key")) or options.get("no_api_key") or is_loopback(host)):
        message = f"anyone who can reach {host} could use the model; give an api_key, or allow it with no_api_key=True"
        raise InputError(message, "host")
    app = application(model, **options)
    ray.serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=_NO_ACCESS_LOG)
    # A Serve that was running keeps its own address, which may be open to far more people.
    client: Any = _get_global_client()
    actual = client.http_config
    if (actual.host, actual.port) != (host, port):
        raise InputError(f"Ray Serve already listens on {actual.host}, port {actual.port}, not {host}, {port}", "host")
    ray.serve.run(app, name="unspool")
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
