"""Contextual bandits that know what they know."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kwikbandit.bandit import Bandit, load
from kwikbandit.core.context import Text
from kwikbandit.core.decision import Batch, Decision, Prediction, Slate
from kwikbandit.core.errors import Error, InputError, ModelFileError, NoActionError
from kwikbandit.protocol.policy import Capability, Policy
from kwikbandit.reasons.explanation import Explanation
from kwikbandit.rollout.lift import Lift
from kwikbandit.rollout.standings import Standings
from kwikbandit.rules.usage import Usage

if TYPE_CHECKING:
    from kwikbandit import conformance, experts, kwik, policies
    from kwikbandit import loop as loop
    from kwikbandit import offline as offline
    from kwikbandit import service as service
    from kwikbandit import simulation as simulation
    from kwikbandit.core.spaces import Ball, Box, Polytope, Product, Simplex
    from kwikbandit.loop import connect
    from kwikbandit.offline import Log, compare, evaluate, read_log
    from kwikbandit.simulation import simulate

__version__ = "0.1.0"

__all__ = [
    "Ball",
    "Bandit",
    "Batch",
    "Box",
    "Capability",
    "Decision",
    "Error",
    "Explanation",
    "InputError",
    "Lift",
    "Log",
    "ModelFileError",
    "NoActionError",
    "Policy",
    "Polytope",
    "Prediction",
    "Product",
    "Simplex",
    "Slate",
    "Standings",
    "Text",
    "Usage",
    "compare",
    "conformance",
    "connect",
    "evaluate",
    "experts",
    "kwik",
    "load",
    "policies",
    "read_log",
    "simulate",
]

# Loaded on first use, so that importing the package loads only what a decision needs.
_SUBPACKAGES = ("conformance", "experts", "kwik", "loop", "offline", "policies", "service", "simulation")
_HOMES = {
    **dict.fromkeys(("Ball", "Box", "Polytope", "Product", "Simplex"), "core.spaces"),
    **dict.fromkeys(("Log", "compare", "evaluate", "read_log"), "offline"),
    "connect": "loop",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
