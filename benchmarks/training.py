"""Fine-tuning or pretraining: finetide's loop against Hugging Face Trainer.

Both get the same model, rows, batch size, threads, precision and optimizer. Each training runs
whole, one after the other. The clock covers the loop with its batching, capturing and compiling,
and not loading or saving. It needs only torch, transformers, accelerate, pyarrow, numpy and
scipy.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from harness import MODELS, compare, race, relay
from sets import mrpc_pairs

BATCH_SIZE = 16
LEARNING_RATE = 3e-5
SORTED_BATCHES = 50  # Trainer, when it groups by length, sorts so many batches' rows at a time
HAS_GPU = torch.cuda.is_available()
# How the models that `--random` knows by name differ from BERT-base.
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
SHAPES = {"base": {}, "minilm": MINILM, "e5": MINILM | {"num_hidden_layers": 12}}

Turn = Callable[[], None]  # called after each step, to let another contender take one


@dataclass(frozen=True)
class Setup:
    """What every contender is given."""

    model: str
    objective: str = "binary"
    batches: int = 16
    epochs: int = 1
    recipe: str = "classic"
    is_random: bool = False  # then the tokens are too, in rows as long as MRPC's
    asked_precision: str = "auto"

    @property
    def rows(self) -> int:
        """How many rows are learned from, over all epochs."""
        return self.batches * BATCH_SIZE * self.epochs

    @property
    def precision(self) -> str:
        """What finetide chooses on this machine, which the other contenders then get too."""
        from transformers import AutoConfig

        from finetide.models.transformer.hardware import choose_hardware

        if self.asked_precision != "auto":
            return self.asked_precision
        width = AutoConfig.from_pretrained(self.model).hidden_size
        return choose_hardware().for_width(width).precision

    def tokenized(self, *, grouped: bool = False):
        """The tokenizer and the rows: as grouping by length would batch them, or shuffled.

        Taking batches from all over the sorted rows gives a short run the padding of a long one.
        """
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.model)
        rng = random.Random(0)
        sorted_batches = max(self.batches, SORTED_BATCHES)
        pairs = [] if self.is_random else mrpc_pairs()
        while len(pairs) < sorted_batches * BATCH_SIZE:
            pairs.append(random_pair(tokenizer, rng))

        pool = [self._row(tokenizer, *pair) for pair in pairs[: sorted_batches * BATCH_SIZE]]
        pool.sort(key=lambda row: -len(row["input_ids"]))

        rows = []
        for number in range(self.batches):
            start = int((number + 0.5) * sorted_batches / self.batches) * BATCH_SIZE
            rows += pool[start : start + BATCH_SIZE]
        if not grouped:
            rows = rng.sample(rows, len(rows))
        return tokenizer, rows

    def _row(self, tokenizer, first: str, second: str, label: int) -> dict:
        if self.objective == "mlm":
            return dict(tokenizer(first))
        return {**tokenizer(first, second), "labels": label}


def random_pair(tokenizer, rng: random.Random) -> tuple[str, str, int]:
    """Two texts of random tokens, about as long as MRPC's, and a random label."""
    length = min(max(round(rng.gauss(25, 7)), 5), 50)
    first = tokenizer.decode(rng.choices(range(1000, 9000), k=length))
    second = tokenizer.decode(rng.choices(range(1000, 9000), k=length))
    return first, second, rng.randrange(2)


def with_random_weights(model: str, folder: Path) -> str:
    """Save a model of a named shape, or of a config.json's, with no network."""
    import transformers as hf

    if model in SHAPES:
        config = hf.BertConfig(**SHAPES[model])
    else:
        config = hf.AutoConfig.from_pretrained(model)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [f"w{number}" for number in range(len(words), config.vocab_size)]

    hf.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    hf.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return str(folder)


def run_finetide(setup: Setup, hand_over: Turn = lambda: None) -> float:
    """The seconds of finetide's loop."""
    import pyarrow as pa

    from finetide.models.finetuning.job import Job, Settings
    from finetide.models.finetuning.loop import train
    from finetide.models.finetuning.mlm import masking
    from finetide.models.finetuning.start import supervised
    from finetide.spec import Spec
    from finetide.store.arrow import write_table

    is_mlm = setup.objective == "mlm"
    spec = Spec(setup.objective, ["first", "second"], None, [] if is_mlm else ["no", "yes"])
    start = masking.start if is_mlm else supervised(lambda logits, labels: 0.0)
    settings = Settings(
        epochs=setup.epochs,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        recipe=setup.recipe,
        keep="last",
        precision=setup.precision,
    )

    tokenizer, rows = setup.tokenized()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "tokenizer")
        for split, split_rows in (("train", rows), ("validation", rows[:1])):
            (folder / split).mkdir()
            write_table(pa.Table.from_pylist(split_rows), folder / split / "data.arrow")

        job = Job(setup.model, folder, spec, settings)
        train(job, folder, start, report=lambda progress: hand_over())
        summary = json.loads((folder / "training.json").read_text())

    if HAS_GPU:
        print(f"  finetide's steps: {summary['stepping']}", flush=True)
    return summary["seconds"]


def run_trainer(
    setup: Setup, hand_over: Turn = lambda: None, *, grouped: bool = False, compiled: bool = False
) -> float:
    """The seconds of Trainer's loop."""
    import transformers as hf

    hf.utils.logging.disable_progress_bar()
    tokenizer, rows = setup.tokenized(grouped=grouped)
    if setup.objective == "mlm":
        network = hf.AutoModelForMaskedLM.from_pretrained(setup.model)
        collator = hf.DataCollatorForLanguageModeling(tokenizer)
    else:
        network = hf.AutoModelForSequenceClassification.from_pretrained(
            setup.model, num_labels=2, ignore_mismatched_sizes=True
        )
        collator = hf.DataCollatorWithPadding(tokenizer)

    times = []

    class Clock(hf.TrainerCallback):
        def on_step_end(self, *_, **__):
            hand_over()

        def on_train_begin(self, *_, **__):
            if HAS_GPU:
                torch.cuda.synchronize()
            times.append(time.perf_counter())

        on_train_end = on_train_begin

    precision = setup.precision
    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.TrainingArguments(
            scratch,
            num_train_epochs=setup.epochs,
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=LEARNING_RATE,
            weight_decay=0.01,
            train_sampling_strategy="sequential",
            torch_compile=compiled,
            use_cpu=not HAS_GPU,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            dataloader_pin_memory=HAS_GPU,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = hf.Trainer(network, arguments, collator, rows, callbacks=[Clock()])
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()
    began, ended = times
    return ended - began


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(MODELS)}, a hub id or a folder")
    parser.add_argument(
        "--random", action="store_true", help="weights and tokens; needs no network"
    )
    parser.add_argument("--objective", choices=["binary", "mlm"], default="binary")
    parser.add_argument("--recipe", choices=["classic", "adaptive"], default="classic")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto")
    parser.add_argument("--batches", type=int, default=229 if HAS_GPU else 30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", action="store_true", help="on a CPU, take turns step by step")
    parser.add_argument("--one-peer", action="store_true", help="only Trainer at its defaults")
    return parser.parse_args()


def contenders_for(setup: Setup, *, one_peer: bool) -> dict[str, Callable[..., float]]:
    contenders = {
        "finetide": partial(run_finetide, setup),
        "Trainer, dynamic padding": partial(run_trainer, setup),
    }
    if one_peer:
        return contenders
    if setup.objective == "binary":
        contenders["Trainer, grouped by length"] = partial(run_trainer, setup, grouped=True)
    if HAS_GPU:
        contenders["Trainer, torch_compile"] = partial(run_trainer, setup, compiled=True)
    return contenders


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        if options.random:
            model = with_random_weights(options.model, Path(scratch))
        else:
            model = MODELS.get(options.model, options.model)
        setup = Setup(
            model=model,
            objective=options.objective,
            batches=options.batches,
            epochs=3 if HAS_GPU else 1,
            recipe=options.recipe,
            is_random=options.random,
            asked_precision=options.precision,
        )
        machine = torch.cuda.get_device_name() if HAS_GPU else f"{torch.get_num_threads()} threads"
        print(
            f"{options.model}, {setup.objective}, {setup.rows} rows, {machine}, {setup.precision}"
        )

        contenders = contenders_for(setup, one_peer=options.one_peer)
        if options.turns and not HAS_GPU:
            compare(relay(contenders), setup.rows - BATCH_SIZE)  # the first step is not timed
        else:
            compare(race(contenders, options.rounds), setup.rows)


if __name__ == "__main__":
    main()
