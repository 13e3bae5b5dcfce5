"""A pool's status, as its routes and `director status` give it."""

import asyncio
import os

from triton_runtime import __version__
from triton_runtime.base.text import Json
from triton_runtime.deployment import Mode
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.ledger import PROFILE
from triton_runtime.server.live import health
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.instance_pool import InstancePool

# A status waits this long to learn which models are stale.
SOURCES_SECONDS = 2


def _release(started: StartedFrom | None) -> Json:
    installed = started.installed if started else None
    return {"release": started.release if started else None, "installed_release": installed}


def instance_status(pool: InstancePool, instance: Instance) -> Json:
    models = [
        {
            "name": name,
            "health": health.READY if name in instance.ready else instance.state_of(name),
            "held_by": [vars(holder) for holder in pool.ledger.holders(instance.name, name)],
        }
        for name in sorted(pool.loader.occupants(instance))
    ]
    return {
        "name": instance.name,
        "gpus": instance.spec.gpus,
        "url": instance.client.url(),
        "pid": instance.server.pid if instance.server and not instance.problem else None,
        "problem": instance.problem,
        **_release(instance.started_from),
        "models": models,
    }


def quick_status(pool: InstancePool, started_from: StartedFrom | None) -> Json:
    """Return what the last poll found. `started_from` is the gateway's own release."""
    profiles = (holder.name for holder in pool.ledger.holdings if holder.kind == PROFILE)
    return {
        "healthy": not any(pool.known_faults()),
        "loaded_profiles": sorted(profiles),
        "instances": [instance_status(pool, instance) for instance in pool],
        "router": {"pid": os.getpid(), "version": __version__, **_release(started_from)},
        "sources": pool.sources.status(),
        "file_problem": pool.file.problem,
    }


async def full_status(pool: InstancePool, started_from: StartedFrom | None) -> Json:
    """Return the status as it is now, with all that takes a look at the disk or the GPUs."""
    if pool.deployment.mode is Mode.DIRECTOR:
        await pool.file.refresh()
    await asyncio.gather(pool.refresh(), pool.sources.find_stale(SOURCES_SECONDS))
    snapshots = await pool.snapshots(hash_seconds=0)
    status = quick_status(pool, started_from)
    for instance, snapshot in zip(status["instances"], snapshots, strict=True):
        served = {model.name: content for model, content in snapshot.models if model.is_loaded}
        for model in instance["models"]:
            model["sha256"], model["stale"] = served.get(model["name"], (None, False))
    return {**status, "gpus": await pool.memory()}
