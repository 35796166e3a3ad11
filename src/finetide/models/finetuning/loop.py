"""The training loop."""

import logging
import math
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from finetide.errors import Unavailable, UserError
from finetide.models.finetuning.calibration import calibrate
from finetide.models.finetuning.graphs import Stepper
from finetide.models.finetuning.job import Checkpoints, Job, Progress, Report, Settings
from finetide.models.finetuning.learner import Learner, assemble
from finetide.models.finetuning.objectives import Supervised
from finetide.models.finetuning.recipes import recipe_of, schedule, suitable_learning_rate
from finetide.models.finetuning.start import Start
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.hardware import Hardware, choose_hardware
from finetide.models.transformer.heads import rescale_outputs
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.memory import reusing_memory
from finetide.models.transformer.rows import Rows
from finetide.models.transformer.threads import sharing_cores
from finetide.store.arrow import read_table
from finetide.system.files import read_json, write_json
from finetide.system.processes import signals_held_back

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
    is_leader = hardware.rank == 0
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    learner, batches = assemble(job, tokenizer, start, hardware)
    hardware = learner.hardware
    validation = Rows(read_table(job.data / "validation"), tokenizer)
    peak = settings.learning_rate or suitable_learning_rate(
        settings.recipe, learner.model.config.hidden_size, job.random_init
    )
    progress = _resume(learner, checkpoints) or Progress(len(batches), peak)
    if is_leader:
        log.info(
            "Training on %s in %s at learning rate %g%s.",
            hardware.device,
            hardware.precision,
            peak,
            f", resuming from step {progress.step} of {len(batches)}" if progress.step else "",
        )

    # Reading a loss makes the host wait for the GPU, so there it is done only now and then.
    log_every = 1 if hardware.device.type == "cpu" else 20
    losses: list[torch.Tensor] = []
    started = saved = time.monotonic()
    take_step = Stepper(learner, settings, batches[0])
    learner.model.train()
    with signals_held_back() as signalled, reusing_memory(), sharing_cores():
        for batch in batches.from_step(progress.step):
            # Seeding each step leaves no random state for a checkpoint to carry.
            seed = np.random.SeedSequence([settings.seed, 2, progress.step, hardware.rank])
            torch.manual_seed(int(seed.generate_state(1)[0]))
            rate = peak * schedule(progress.step, len(batches), settings.warmup)
            losses.append(take_step(batch, rate))
            progress.stepping = take_step.how
            progress.step += 1
            progress.examples += len(batch["input_ids"])
            ends_epoch = progress.step % batches.per_epoch == 0
            if progress.step % log_every and not ends_epoch:
                continue

            _record_loss(progress, float(hardware.total(torch.stack(losses).mean())))
            losses.clear()
            progress.seconds += time.monotonic() - started
            if ends_epoch:
                _validate(learner, validation, progress, settings)
            if is_leader:
                report(progress)

            is_due = time.monotonic() - saved >= settings.checkpoint_seconds
            stop = bool(hardware.total(len(signalled)))  # all processes stop at the same step
            if checkpoints and is_leader and (stop or is_due):
                checkpoints.save(progress.step, lambda folder: _save(learner, progress, folder))
                saved = time.monotonic()
            if stop:
                hardware.wait_for_all()  # torchrun ends the others as soon as one exits
                log.info("Stopped at step %d. The same command goes on from there.", progress.step)
                raise Unavailable("Training was told to stop.")  # unless the signal ends it first
            started = time.monotonic()

    if is_leader:
        _finish(learner, validation, settings, progress, output)


def _record_loss(progress: Progress, loss: float) -> None:
    if not math.isfinite(loss):
        raise _diverged(progress)
    progress.losses.append((progress.step, loss))


def _diverged(progress: Progress) -> UserError:
    return UserError(
        f"The loss became NaN by step {progress.step}. Lower train.learning_rate (it is "
        f"{progress.learning_rate:g}), raise train.warmup, or set train.precision=fp32."
    )


def _validate(learner: Learner, rows: Rows, progress: Progress, settings: Settings) -> None:
    learner.model.eval()
    with learner.hardware.autocast():
        score = learner.objective.score(
            learner.encoder, rows, learner.hardware, learner.scoring_batch_size
        )
    learner.model.train()
    if math.isnan(score):
        raise _diverged(progress)
    # A tie goes to the later epoch: early ones tie when both just answer the majority class.
    # The adaptive recipe takes any lead within the noise of so many rows for a tie.
    keep, noise = settings.keep, 0.5 / math.sqrt(len(rows)) * (settings.recipe == "adaptive")
    if keep == "last" or score >= max(progress.scores, default=score) - noise:
        progress.best_epoch = len(progress.scores) + 1
        learner.best = {}
        if keep == "best" and progress.step < progress.total_steps:
            learner.remember_best()
    progress.scores.append(score)


def _save(learner: Learner, progress: Progress, folder: Path) -> None:
    learner.save(folder)
    write_json(folder / "progress.json", asdict(progress))


def _resume(learner: Learner, checkpoints: Checkpoints | None) -> Progress | None:
    progress = None
    if checkpoints and (folder := checkpoints.latest()):
        learner.load(folder)
        progress = Progress(**read_json(folder / "progress.json"))
        progress.resumed_from_step = progress.step
    step, hardware = progress.step if progress else 0, learner.hardware
    disagrees = int(hardware.total(step)) != step * hardware.processes
    if hardware.total(int(disagrees)):
        raise UserError("The processes see different checkpoints. Give them one FINETIDE_STORE.")
    return progress


def _finish(
    learner: Learner, validation: Rows, settings: Settings, progress: Progress, output: Path
) -> None:
    if learner.best:
        learner.set_weights(learner.best)
    objective, hardware = learner.objective, learner.hardware
    if isinstance(objective, Supervised) and (objective.spread, objective.mean) != (1, 0):
        rescale_outputs(learner.model, objective.spread, objective.mean)
    elif isinstance(objective, Supervised) and recipe_of(settings.recipe).adapts:
        learner.model.eval()
        with hardware.autocast():
            batches = validation.by_length(learner.scoring_batch_size)
            logits = learner.encoder.all_logits(validation, batches)
        progress.temperature = calibrate(learner.model, logits, validation.labels())
    write_output(learner.encoder, progress, hardware, output)


def write_output(
    encoder: Transformer, progress: Progress, hardware: Hardware, output: Path
) -> None:
    encoder.model.save_pretrained(output / "model")
    encoder.tokenizer.save_pretrained(output / "model")
    provenance = {
        "device": str(hardware.device),
        "precision": hardware.precision,
        "processes": hardware.processes,
        "forward": "packed" if encoder.is_packed else "stock",
    }
    write_json(output / "training.json", asdict(progress) | provenance)
