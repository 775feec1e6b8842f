"""Trains a PyTorch model inside a memory budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from snug._errors import BudgetError, Error, InputError

if TYPE_CHECKING:
    from snug._archive import export
    from snug._custom_optimizer import CustomOptimizer, Update
    from snug._plan import Plan, plan
    from snug._snug import Step
    from snug._trainer import Evaluation, Trainer

__all__ = [
    "BudgetError",
    "CustomOptimizer",
    "Error",
    "Evaluation",
    "InputError",
    "Plan",
    "Step",
    "Trainer",
    "Update",
    "export",
    "plan",
]

# These need PyTorch, whose import takes seconds that `python -m snug` can often save.
_HOMES = {
    "CustomOptimizer": "_custom_optimizer",
    "Evaluation": "_trainer",
    "Plan": "_plan",
    "Step": "_native",
    "Trainer": "_trainer",
    "Update": "_custom_optimizer",
    "export": "_archive",
    "plan": "_plan",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'snug' has no attribute '{name}'")
        return getattr(import_module(f"snug.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
