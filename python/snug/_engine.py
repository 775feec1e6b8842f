"""The library's trainer, which is replaced whenever the model is planned again."""

import tempfile
from pathlib import Path

from snug._native import native
from snug._optimizers import OptimizerReader
from snug._weights import Weights


class Engine:
    """Two trainers at once would pass the budget, so the state waits in a file between them. It stays there until the
    next one holds it, and so neither an error nor Ctrl-C can lose it.
    """

    def __init__(self, settings: native.Settings, weights: Weights, watch: list[str]) -> None:
        self._watch = watch
        self._settings = settings
        self._weights = weights
        self._planned: tuple[native.Plan, OptimizerReader] | None = None
        self._trainer: native.Trainer | None = None
        self._parked: tempfile.TemporaryDirectory[str] | None = None
        self._averaged = False

    def trainer(self, *, average: bool = False) -> native.Trainer:
        """With the moving average in the weights' place, if asked."""
        if self._trainer is None:
            assert self._planned is not None
            self._trainer = self._start(*self._planned)
        if average != self._averaged:
            self._trainer.use_average(average)
            self._averaged = average
        return self._trainer

    def plan_for(self, models: list[native.Model], reader: OptimizerReader, batch_size: int) -> None:
        """If it fails, the earlier plan goes on."""
        plan = native.Plan(models, reader.describe(self._settings.clip), self._settings, batch_size, self._watch)
        if self._trainer is not None:
            parked = tempfile.TemporaryDirectory(prefix="snug-")
            self.trainer().save_state(Path(parked.name) / "state")
            old, self._trainer, self._parked = self._trainer, None, parked
            old.close()
        self._trainer, self._planned = self._start(plan, reader), (plan, reader)
        self._settings.keep_budget_of(plan)
        if self._parked:
            self._parked.cleanup()

    def _start(self, plan: native.Plan, reader: OptimizerReader) -> native.Trainer:
        trainer = native.Trainer(plan, self._settings)
        try:
            if self._parked:
                trainer.carry_on_from(Path(self._parked.name) / "state")
                self._weights.send_untrained(trainer)
            else:
                self._weights.send_weights(trainer)
                self._weights.send_moments(trainer, reader)
            reader.send_changes(trainer, everything=True)
        except BaseException:
            trainer.close()  # a traceback would keep its memory
            raise
        self._weights.trained |= reader.trained.keys()
        return trainer
