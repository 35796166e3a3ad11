"""The training loop: steps, validation after each epoch, checkpoints, and the saved model."""

import logging
import math
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from finetide.errors import Unavailable, UserError
from finetide.models.finetuning.batches import DROPOUT_STREAM, Batches
from finetide.models.finetuning.calibration import calibrate
from finetide.models.finetuning.graphs import Stepper
from finetide.models.finetuning.job import Checkpoints, Job, Progress, Report, Settings
from finetide.models.finetuning.learner import Learner, assemble
from finetide.models.finetuning.objectives import Supervised
from finetide.models.finetuning.recipes import schedule, suitable_learning_rate
from finetide.models.finetuning.start import Start
from finetide.models.transformer.cpu import reusing_memory, sharing_cores
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.hardware import Hardware, choose_hardware
from finetide.models.transformer.heads import rescale_outputs
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Batch, Rows
from finetide.store.arrow import read_table
from finetide.system.files import read_json, write_json
from finetide.system.processes import signals_held_back

GPU_REPORT_STEPS = 20  # reading a loss makes the host wait for a GPU, so it is done only so often

log = logging.getLogger(__name__)


def train(
    job: Job,
    output: Path,
    start: Start,
    checkpoints: Checkpoints | None = None,
    report: Report = lambda progress: None,
) -> None:
    """Write model/ and training.json to `output`, going on from the latest checkpoint if any."""
    settings = job.settings
    hardware = choose_hardware(settings.device, settings.precision, shared=True)
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    learner, batches = assemble(job, tokenizer, start, hardware)
    validation = Rows(read_table(job.data / "validation"), tokenizer)

    peak_rate = settings.learning_rate or suitable_learning_rate(
        settings.recipe, learner.model.config.hidden_size, job.random_init
    )
    progress = _resume(learner, checkpoints) or Progress(len(batches), peak_rate)
    if hardware.is_leader:
        log.info(
            "Training on %s in %s at learning rate %g%s.",
            learner.hardware.device,
            learner.hardware.precision,
            peak_rate,
            f", resuming from step {progress.step} of {len(batches)}" if progress.step else "",
        )

    loop = _Loop(learner, batches, validation, settings, peak_rate, progress)
    loop.run(checkpoints, report)
    if hardware.is_leader:
        loop.finish()
        write_output(learner.transformer, progress, learner.hardware, output)


@dataclass
class _Loop:
    """A training in progress. Every process that shares it runs the same steps."""

    learner: Learner
    batches: Batches
    validation: Rows
    settings: Settings
    peak_rate: float
    progress: Progress

    def run(self, checkpoints: Checkpoints | None, report: Report) -> None:
        """Take the steps that are left. A signal stops them, after a checkpoint is saved."""
        progress = self.progress
        hardware = self.learner.hardware
        report_steps = 1 if hardware.device.type == "cpu" else GPU_REPORT_STEPS
        unread_losses = []
        steps_began = time.monotonic()
        last_saved = steps_began

        stepper = Stepper(self.learner, self.settings, self.batches[0])
        self.learner.model.train()
        with signals_held_back() as signals, reusing_memory(), sharing_cores():
            for batch in self.batches.from_step(progress.step):
                unread_losses.append(self._step(stepper, batch))
                ends_epoch = progress.step % self.batches.per_epoch == 0
                if progress.step % report_steps and not ends_epoch:
                    continue

                self._record_mean_loss(unread_losses)
                unread_losses.clear()
                progress.seconds += time.monotonic() - steps_began
                if ends_epoch:
                    self._validate()
                if hardware.is_leader:
                    report(progress)

                is_due = time.monotonic() - last_saved >= self.settings.checkpoint_seconds
                must_stop = bool(hardware.total(len(signals)))  # all stop at the same step
                if checkpoints and hardware.is_leader and (must_stop or is_due):
                    checkpoints.save(progress.step, partial(_save, self.learner, progress))
                    last_saved = time.monotonic()
                if must_stop:
                    self._stop()
                steps_began = time.monotonic()

    def _step(self, stepper: Stepper, batch: Batch) -> torch.Tensor:
        progress = self.progress
        # Seeding each step leaves no random state for a checkpoint to carry.
        entropy = [self.settings.seed, DROPOUT_STREAM, progress.step, self.learner.hardware.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if self.learner.hardware.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # seeding idle devices takes milliseconds
        else:
            torch.manual_seed(seed)

        rate = self.peak_rate * schedule(progress.step, len(self.batches), self.settings.warmup)
        loss = stepper(batch, rate)

        progress.stepping = stepper.how
        progress.step += 1
        progress.examples += len(batch["input_ids"])
        return loss

    def _record_mean_loss(self, losses: list[torch.Tensor]) -> None:
        loss = float(self.learner.hardware.total(torch.stack(losses).mean()))
        if not math.isfinite(loss):
            raise _divergence_error(self.progress)
        self.progress.losses.append((self.progress.step, loss))

    def _stop(self) -> None:
        self.learner.hardware.wait_for_all()  # torchrun ends the others as soon as one exits
        log.info("Stopped at step %d. The same command goes on from there.", self.progress.step)
        raise Unavailable("Training was told to stop.")  # unless the signal ends it first

    def _validate(self) -> None:
        """Score the epoch that has just ended, and remember its weights if they are the best."""
        learner = self.learner
        progress = self.progress
        learner.model.eval()
        with learner.hardware.autocast():
            score = learner.objective.score(
                learner.transformer, self.validation, learner.hardware, learner.scoring_batch_size
            )
        learner.model.train()
        if math.isnan(score):
            raise _divergence_error(progress)

        if self.settings.keep == "last" or self._ties_or_beats_earlier_epochs(score):
            progress.best_epoch = len(progress.scores) + 1
            learner.best_weights = {}
            if self.settings.keep == "best" and progress.step < progress.total_steps:
                learner.remember_best()
        progress.scores.append(score)

    def _ties_or_beats_earlier_epochs(self, score: float) -> bool:
        """A tie goes to the later epoch: early ones tie when both just answer the majority class.

        The adaptive recipe takes a lead of up to 0.5 / sqrt(rows) for a tie. That is the largest
        standard error that an accuracy on so many rows can have.
        """
        noise = 0.5 / math.sqrt(len(self.validation)) if self.settings.recipe == "adaptive" else 0
        return score >= max(self.progress.scores, default=score) - noise

    def finish(self) -> None:
        """Go back to the best epoch, and have the head give the user's units or true scores."""
        learner = self.learner
        objective = learner.objective
        if learner.best_weights:
            learner.set_weights(learner.best_weights)
        if not isinstance(objective, Supervised):
            return

        if objective.is_standardized:
            rescale_outputs(learner.model, objective.spread, objective.mean)
        elif self.settings.recipe == "adaptive":
            learner.model.eval()
            batches = self.validation.by_length(learner.scoring_batch_size)
            with learner.hardware.autocast():
                logits = learner.transformer.all_logits(self.validation, batches)
            self.progress.temperature = calibrate(learner.model, logits, self.validation.labels())


def _divergence_error(progress: Progress) -> UserError:
    return UserError(
        f"The loss became NaN by step {progress.step}. Lower train.learning_rate (it is "
        f"{progress.learning_rate:g}), raise train.warmup, or set train.precision=fp32."
    )


def _save(learner: Learner, progress: Progress, folder: Path) -> None:
    learner.save(folder)
    write_json(folder / "progress.json", asdict(progress))


def _resume(learner: Learner, checkpoints: Checkpoints | None) -> Progress | None:
    """Load the latest checkpoint into the learner and return its progress, if there is one."""
    folder = checkpoints.latest() if checkpoints else None
    progress = None
    if folder:
        learner.load(folder)
        progress = Progress(**read_json(folder / "progress.json"))
        progress.resumed_from_step = progress.step

    _require_same_step(learner.hardware, progress.step if progress else 0)
    return progress


def _require_same_step(hardware: Hardware, step: int) -> None:
    is_off_the_mean = int(hardware.total(step)) != step * hardware.processes
    if hardware.total(int(is_off_the_mean)):  # so that all of them stop
        raise UserError("The processes see different checkpoints. Give them one FINETIDE_STORE.")


def write_output(
    transformer: Transformer, progress: Progress, hardware: Hardware, output: Path
) -> None:
    """Write a stock checkpoint to model/, and how it was trained to training.json."""
    transformer.model.save_pretrained(output / "model")
    transformer.tokenizer.save_pretrained(output / "model")
    provenance = {
        "device": str(hardware.device),
        "precision": hardware.precision,
        "processes": hardware.processes,
        "forward": "packed" if transformer.is_packed else "stock",
    }
    write_json(output / "training.json", asdict(progress) | provenance)
