"""The training loop: budgets, validation, saves and interruption, in one process or under torchrun."""

import itertools
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
import torch.distributed as distributed
from torch.utils.data import DataLoader
from tqdm import tqdm

from ssd_deploy.checkpoint import Weights
from ssd_deploy.datasets import Sample
from ssd_deploy.errors import SSDError
from ssd_deploy.files import log
from ssd_deploy.model.network import SSD
from ssd_deploy.runtime.backends.pytorch import TorchBackend
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.measure.evaluation import evaluate
from ssd_deploy.training.batches import Batches, start_worker
from ssd_deploy.training.learner import Learner, StepResult
from ssd_deploy.training.run_folder import Progress, RunFolder, SavedState

SECONDS_BETWEEN_SAVES = 60
VALIDATIONS = 10
LOG_ROWS = 200
MOST_SKIPS_IN_A_ROW = 50


@dataclass
class Loop:
    learner: Learner
    batches: Batches
    validation: list[Sample]
    folder: RunFolder
    progress: Progress
    notes: dict[str, object]
    scorer: Weights
    workers: int
    save_every: int | None

    def __post_init__(self) -> None:
        self.recipe = recipe = self.learner.recipe
        self.leads = self.batches.rank == 0
        self.steps = recipe.steps or (recipe.epochs and recipe.epochs * self.batches.steps_per_epoch)
        self._unlogged: list[StepResult] = []

    @property
    def done_share(self) -> float:
        """Of whichever budget ends first."""
        by_time = self.progress.seconds / 60 / self.recipe.minutes if self.recipe.minutes else 0
        return min(1, max(by_time, self.progress.step / self.steps if self.steps else 0))

    def run(self) -> None:
        """Raises KeyboardInterrupt, after a save, on Ctrl-C or SIGTERM."""
        progress = self.progress
        if self.done_share >= 1:
            log.info("The run in %s is already complete. Give more --steps to go on.", self.folder.path)
            if self.leads and not self.folder.model.exists():
                self._save(validate=False)
            return
        saved_at, started, skips_in_a_row = time.monotonic(), time.monotonic() - progress.seconds, 0
        bar = tqdm(total=self.steps, initial=progress.step, unit="step", disable=not self.leads, smoothing=0.05)
        with bar, _stop_requests() as stop:
            for batch in self._loader():
                before = self.done_share
                rate = self.recipe.learning_rate * self.recipe.rate_factor(
                    progress.step, before, self.batches.steps_per_epoch
                )
                result = self.learner.step(batch, rate, progress.step)
                progress.step += 1
                progress.seconds, stopping = self._agreed(time.monotonic() - started, stop.is_set())
                skips_in_a_row = 0 if result.applied else skips_in_a_row + 1
                self._record(result, skips_in_a_row)
                finished, validating = self.done_share >= 1, self._validation_due(before)
                if self.leads:
                    if self.recipe.minutes:
                        bar.total = round(progress.step / self.done_share)
                    bar.update()
                    due = (
                        progress.step % self.save_every == 0
                        if self.save_every
                        else time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
                    )
                    saving = finished or stopping or validating or due
                    if saving or len(self._unlogged) >= (self.steps or 4000) / LOG_ROWS:
                        bar.set_postfix(self._log_row(rate))
                    if saving:
                        self._save(validate=bool(self.validation) and (validating or finished) and not stopping)
                        saved_at = time.monotonic()
                if finished:
                    return
                if stopping:
                    log.info("Saved at step %d. Add --resume to go on.", progress.step)
                    raise KeyboardInterrupt

    def _loader(self) -> DataLoader:
        return DataLoader(
            self.batches,  # type: ignore[arg-type]
            batch_size=None,
            sampler=itertools.count(self.progress.step),
            num_workers=self.workers,
            worker_init_fn=start_worker,
            pin_memory=self.learner.device.type == "cuda",
        )

    def _agreed(self, seconds: float, stopping: bool) -> tuple[float, bool]:
        """All processes must use one clock and stop at one step."""
        if not distributed.is_initialized():
            return seconds, stopping
        shared = torch.tensor([seconds, stopping], device=self.learner.device)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared[0].item(), bool(shared[1])

    def _validation_due(self, share_before: float) -> bool:
        if self.recipe.epochs and not self.recipe.steps:
            return self.progress.step % self.batches.steps_per_epoch == 0
        stages = min(VALIDATIONS, max(1, (self.steps or 10**6) // 50))
        return int(self.done_share * stages) > int(share_before * stages)

    def _record(self, result: StepResult, skips_in_a_row: int) -> None:
        if result.applied:
            self._unlogged += [result] if self.leads else []
            return
        self.progress.skipped += 1
        log.warning("Step %d was skipped: its gradient is not finite.", self.progress.step)
        if skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise SSDError(f"training diverged: {skips_in_a_row} steps in a row were not finite. Lower --lr.")

    def _log_row(self, rate: float) -> dict[str, float]:
        progress = self.progress
        previous = progress.rows[-1] if progress.rows else {"step": 0, "seconds": 0}
        speed = (progress.step - previous["step"]) * self.recipe.batch_size / (progress.seconds - previous["seconds"])
        means = {}
        if self._unlogged:
            means["loss"] = float(np.mean([result.loss for result in self._unlogged]))
            means["train_mae"] = float(np.mean([result.count_error for result in self._unlogged]))
        self._unlogged.clear()
        row = {"step": progress.step, "seconds": progress.seconds, "learning_rate": rate, "images_per_second": speed}
        progress.rows.append({**row, **means, "skipped": progress.skipped})
        return means | ({} if progress.best_mae is None else {"best_val_mae": progress.best_mae})

    def _save(self, validate: bool) -> None:
        progress, checkpoint = self.progress, self.learner.kept.to_checkpoint()
        checkpoint.notes = self.notes | {"step": progress.step, "recipe": asdict(self.recipe)}
        checkpoint.scorer = self.scorer
        is_best = progress.best_mae is None
        if validate:
            model = SSD(self.learner.kept, self.learner.model.backbone)
            backend = TorchBackend(model, str(self.learner.device), self.scorer)
            scores = evaluate(Counter(backend=backend), self.validation).scores()
            progress.rows[-1] |= {"val_mae": scores["mae"], "val_rmse": scores["rmse"]}
            checkpoint.notes["val_mae"] = scores["mae"]
            if is_best := progress.best_mae is None or scores["mae"] < progress.best_mae:
                progress.best_mae = scores["mae"]
        state = SavedState(checkpoint.config, self.recipe, progress, self.learner.state())
        if not self.folder.state.exists():
            # A folder with a model and no state cannot be resumed. This state claims no best model yet.
            self.folder.save_state(replace(state, progress=replace(progress, best_mae=None)))
        if is_best:
            checkpoint.save(self.folder.model)
        checkpoint.save(self.folder.last)
        self.folder.save_state(state)
        self.folder.write_log(progress.rows)
        self.folder.plot(progress.rows)


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the step finish; a second acts at once."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in signals}

    def request(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, usual[signal.Signals(number)])

    for number in signals:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
