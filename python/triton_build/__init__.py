"""The jobs that run inside derivations, each as `python -m triton_build JOB`.

A derivation gets only the modules that its job reaches by `from ... import ...` (see
nix/run-job.nix), so an edit rebuilds only what it can affect.
"""


class BuildError(Exception):
    """A failure that names its cause and its fix."""
