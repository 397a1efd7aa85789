"""How many copies of a model a cluster gets, and what each reserves."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from unspool._errors import InputError
from unspool._loading import OPTION_DESCRIPTIONS


@dataclass(frozen=True)
class Placement:
    copies: int
    cpus: int
    gpus: int
    options: dict[str, Any]
    """For `Model`."""


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {count!r}", name)


def portable_name(model: str | os.PathLike[str]) -> str:
    """Workers have their own working directories."""
    return os.path.abspath(model) if os.path.exists(model) else os.fspath(model)


def machines() -> list[Mapping[str, float]]:
    """The resources of each live node."""
    if not ray.is_initialized():
        ray.init()
    nodes: Callable[[], list[dict[str, Any]]] = ray.nodes
    return [node["Resources"] for node in nodes() if node["Alive"]]


def place(nodes: Sequence[Mapping[str, float]], copies: int | None, engine: Mapping[str, Any] | None) -> Placement:
    options = {name: value for name, value in (engine or {}).items() if value is not None}
    for name in options.keys() - {*OPTION_DESCRIPTIONS, "on_download"}:
        raise InputError(f"engine has {name!r}, which is not an option of unspool.Model", name)
    check_counts(threads=options.get("threads"))
    device = str(options.get("device", "auto"))
    if device.startswith("cuda:") or "," in device:
        raise InputError(f"Ray gives each copy its own GPU, so device must be 'cuda', not {device!r}", "device")

    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if device == "cuda" or (device == "auto" and (gpus or options.get("tier", "auto") != "auto")):
        if not gpus and not copies:
            raise InputError("the cluster has no GPU: say how many copies to wait for, or use the CPU", "device")
        # Under "auto", a worker whose GPU is out of order would quietly give the CPU's bits, and so would one
        # that has less free memory than the others.
        return Placement(copies or gpus, cpus=0, gpus=1, options={"cpu_experts": "off"} | options | {"device": "cuda"})

    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores and not copies:
        raise InputError("the cluster has no CPU to work on: say how many copies to wait for", "device")
    copies = copies or len(cores)
    # One core of each machine stays free, or the tasks that read a job's input could never start.
    share = (min(cores) - 1) // math.ceil(copies / len(cores)) if cores else 1
    cpus = options.get("threads") or share
    options |= {"device": "cpu" if device == "auto" else device, "threads": max(cpus, 1)}
    return Placement(copies, cpus, gpus=0, options=options)
