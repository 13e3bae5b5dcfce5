"""The longest text whose attention fits in memory. Plain attention grows with its square."""

import math
import os

from hub_folder import Folder, Placement

from triton_backend.config import ConfigError, Parameters, whole_number

# Each head keeps up to three tables of fp32, with an entry for each pair of tokens.
BYTES_A_PAIR = 12
# The rest is for the weights, the other models and the host's other programs.
MEMORY_SHARE = 1 / 4
STEP = 512
VARIABLE, MAX_INPUT_TOKENS = "TRITON_MAX_INPUT_TOKENS", "max_input_tokens"
LEAST_TOKENS, MOST_TOKENS = 8, 2**31 - 1


def configured_tokens(parameters: Parameters) -> int | None:
    """Return the operator's limit on a text: the model's parameter, or else the variable."""
    if MAX_INPUT_TOKENS not in parameters:
        return int(os.environ.get(VARIABLE) or 0) or None
    tokens = whole_number(f"the parameter {MAX_INPUT_TOKENS}", parameters[MAX_INPUT_TOKENS])
    if not LEAST_TOKENS <= tokens <= MOST_TOKENS:
        fix = f"Use a whole number from {LEAST_TOKENS} to {MOST_TOKENS}."
        raise ConfigError(f"the parameter {MAX_INPUT_TOKENS} is {tokens}. {fix}")
    return tokens


def fitting_tokens(folder: Folder, placement: Placement, card_bytes: int) -> int | None:
    """Return the length that plain attention may have here, or None for any."""
    if placement.max_tokens or not placement.memory_bytes:
        return placement.max_tokens
    heads = folder.config.get("num_attention_heads") or folder.config.get("num_heads") or 16
    share = (card_bytes or placement.memory_bytes) * MEMORY_SHARE / placement.instances
    return max(math.isqrt(int(share / BYTES_A_PAIR / heads)) // STEP * STEP, STEP)


def limited(own: int, fitting: int | None, placement: Placement) -> int:
    """Return the shorter of the model's own length and the one that fits, and say if it is less."""
    if fitting is None or own <= fitting:
        return own
    if placement.max_tokens_is_parameter:
        why = f"as its parameter {MAX_INPUT_TOKENS} says"
    elif placement.max_tokens:
        why = f"as {VARIABLE} says"
    else:
        why = (
            f"so that they fit in memory. To change that, set {VARIABLE} or its {MAX_INPUT_TOKENS}"
        )
    placement.warn(f"it cuts texts at {fitting} tokens, and not at its own {own}, {why}.")
    return fitting
