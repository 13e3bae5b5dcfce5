"""The longest text whose attention fits in memory. Plain attention grows with its square."""

import math

from hub_folder import Folder, Placement

# Each head keeps up to three tables of fp32, with an entry for each pair of tokens.
BYTES_A_PAIR = 12
# The rest is for the weights, the other models and the host's other programs.
MEMORY_SHARE = 1 / 4
STEP = 512
SETTING = "TRITON_MAX_INPUT_TOKENS"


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
    if placement.max_tokens:
        why = f"as {SETTING} says"
    else:
        why = f"so that they fit in memory. To change that, set {SETTING}"
    placement.warn(f"it cuts texts at {fitting} tokens, and not at its own {own}, {why}.")
    return fitting
