"""Dynamic batching, instance groups, and the settings that stand alone."""

import re
from typing import Any

from triton_runtime.repository.findings import FieldPath
from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import enum_name


def check_preferred_sizes(model: Model, at: FieldPath, batching: Any) -> None:
    limit = model.config.max_batch_size
    if bad := [size for size in batching.preferred_batch_size if not 0 < size <= limit]:
        cause = f"preferred_batch_size {bad[0]} is outside 1 to max_batch_size, which is {limit}."
        model.error((*at, "preferred_batch_size"), cause, "Remove it, or raise max_batch_size.")


def _check_dynamic_batching(model: Model) -> None:
    at, batching = ("dynamic_batching",), model.config.dynamic_batching
    check_preferred_sizes(model, at, batching)
    if levels := batching.priority_levels:
        fix = f"Use a level from 1 to {levels}."
        if not 0 < batching.default_priority_level <= levels:
            cause = f"default_priority_level is {batching.default_priority_level}."
            model.error((*at, "default_priority_level"), cause, fix)
        for level in sorted(batching.priority_queue_policy):
            if not 0 < level <= levels:
                cause = f"priority_queue_policy has the level {level}."
                model.error((*at, "priority_queue_policy", level), cause, fix)
    policies = [batching.default_queue_policy, *batching.priority_queue_policy.values()]
    delays = any(one.default_timeout_microseconds and one.timeout_action for one in policies)
    if batching.preserve_ordering and (levels > 1 or delays):
        rival = "several priority_levels" if levels > 1 else "a timeout_action of DELAY"
        cause = f"preserve_ordering cannot go with {rival}."
        model.error((*at, "preserve_ordering"), cause, "Remove one of them.")


def _check_instances(model: Model) -> None:
    groups = model.config.instance_group
    for index, group in enumerate(groups):
        at, kind = ("instance_group", index), enum_name(group, "kind")
        if group.gpus and kind in ("KIND_CPU", "KIND_MODEL"):
            cause = f"a {kind} group lists gpus."
            model.error((*at, "gpus"), cause, "Remove them, or use KIND_GPU.")
        elif kind == "KIND_GPU" and min(group.gpus, default=0) < 0:
            model.error((*at, "gpus"), "a GPU's number is negative.", "Count from 0.")
        elif (kind == "KIND_GPU" or group.gpus) and model.target.has_gpu is False:
            model.warn(at, "this group needs a GPU, and this host has none.", "Here, use KIND_CPU.")
        if group.profile and model.config.platform != "tensorrt_plan":
            model.error((*at, "profile"), "only TensorRT has profiles.", "Remove profile.")
        elif not all(re.match(r"\s*\+?[0-9]", profile) for profile in group.profile):
            model.error((*at, "profile"), "a profile is not a number.", 'Use an index, as in "0".')
    if groups and all(group.passive for group in groups):
        cause = "every instance is passive, so no request is ever run."
        model.error(("instance_group",), cause, "Remove passive from one.")


def _check_others(model: Model) -> None:
    config = model.config
    if config.name not in ("", model.name):
        cause = f"the name {config.name!r} is not the directory's, {model.name!r}."
        model.error(("name",), cause, "Make them equal, or remove name.")
    is_stateful = config.HasField("sequence_batching") or config.model_transaction_policy.decoupled
    if config.response_cache.enable and is_stateful:
        cause = "response_cache cannot go with sequence_batching or a decoupled model."
        model.error(("response_cache",), cause, "Turn the cache off.")
    for index, agent in enumerate(config.model_repository_agents.agents):
        cause = f"the repository agent {agent.name!r} must be installed, and may change the model."
        at = ("model_repository_agents", "agents", index)
        model.warn(at, cause, "Give Triton its --repoagent-directory.")
    for index, control in enumerate(config.model_metrics.metric_control):
        if not (control.metric_identifier.family and control.histogram_options.buckets):
            at = ("model_metrics", "metric_control", index)
            model.error(at, "a metric_control is incomplete.", "Give it a family and buckets.")


def check(model: Model) -> None:
    _check_dynamic_batching(model)
    _check_instances(model)
    _check_others(model)
