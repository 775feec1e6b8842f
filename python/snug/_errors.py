class Error(RuntimeError):
    """The base of everything that snug raises."""


class InputError(Error, ValueError):
    """A bad option, file, batch, model or device."""


class BudgetError(Error):
    """The step does not fit the budget. `minimum_budget_bytes` is the smallest budget that it fits."""

    def __init__(self, message: str, budget_bytes: int, minimum_budget_bytes: int) -> None:
        super().__init__(message, budget_bytes, minimum_budget_bytes)
        self.budget_bytes = budget_bytes
        self.minimum_budget_bytes = minimum_budget_bytes

    def __str__(self) -> str:
        return str(self.args[0])
