"""Fine-tuning or pretraining: finetide's loop against Hugging Face Trainer.

Both get the same model, rows, batch size, threads, precision and optimizer. Each training runs
whole, one after the other. The clock covers the loop with its batching, capturing and compiling,
and not loading or saving. It needs only torch, transformers, accelerate, pyarrow and numpy.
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

BATCH_SIZE, LEARNING_RATE = 16, 3e-5
HAS_GPU = torch.cuda.is_available()
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
SHAPES = {"base": {}, "minilm": MINILM, "e5": MINILM | {"num_hidden_layers": 12}}
Turn = Callable[[], None]


@dataclass(frozen=True)
class Setup:
    model: str
    objective: str = "binary"
    batches: int = 16
    epochs: int = 1
    recipe: str = "classic"
    is_random: bool = False  # then the tokens are too, in rows as long as MRPC's
    asked_precision: str = "auto"

    @property
    def rows(self) -> int:
        return self.batches * BATCH_SIZE * self.epochs

    @property
    def precision(self) -> str:
        """What finetide chooses on this machine, which the other contenders then get too."""
        from transformers import AutoConfig

        from finetide.models.transformer.hardware import choose_hardware

        if self.asked_precision != "auto":
            return self.asked_precision
        return (
            choose_hardware()
            .for_width(AutoConfig.from_pretrained(self.model).hidden_size)
            .precision
        )

    def tokenized(self, grouped: bool = False):
        """The batches that grouping by length would make of the training set, or those shuffled.

        Trainer sorts 50 batches' worth at a time. Taking batches from all over those gives a short
        run with the padding of a long one.
        """
        from transformers import AutoTokenizer

        tokenizer, rng = AutoTokenizer.from_pretrained(self.model), random.Random(0)
        pairs, count = [] if self.is_random else mrpc_pairs(), max(self.batches, 50)
        while len(pairs) < count * BATCH_SIZE:
            lengths = [min(max(round(rng.gauss(25, 7)), 5), 50)] * 2
            texts = (tokenizer.decode(rng.choices(range(1000, 9000), k=k)) for k in lengths)
            pairs.append((*texts, rng.randrange(2)))
        rows = [
            dict(tokenizer(first))
            if self.objective == "mlm"
            else {**tokenizer(first, second), "labels": label}
            for first, second, label in pairs[: count * BATCH_SIZE]
        ]
        rows.sort(key=lambda row: -len(row["input_ids"]))
        starts = (int((n + 0.5) * count / self.batches) * BATCH_SIZE for n in range(self.batches))
        rows = [row for start in starts for row in rows[start : start + BATCH_SIZE]]
        return tokenizer, rows if grouped else rng.sample(rows, len(rows))


def with_random_weights(model: str, folder: Path) -> str:
    """From a config.json, or a shape by its name, with no network."""
    import transformers as hf

    config = (
        hf.BertConfig(**SHAPES[model]) if model in SHAPES else hf.AutoConfig.from_pretrained(model)
    )
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [f"w{number}" for number in range(len(words), config.vocab_size)]
    hf.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    hf.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return str(folder)


def run_finetide(setup: Setup, hand_over: Turn = lambda: None) -> float:
    import pyarrow as pa

    from finetide.models.finetuning.job import Job, Settings
    from finetide.models.finetuning.loop import train
    from finetide.models.finetuning.mlm import masking
    from finetide.models.finetuning.start import supervised
    from finetide.spec import Spec
    from finetide.store.arrow import write_table

    tokenizer, rows = setup.tokenized()
    with tempfile.TemporaryDirectory() as scratch:
        folder, labels = Path(scratch), [] if setup.objective == "mlm" else ["no", "yes"]
        tokenizer.save_pretrained(folder / "tokenizer")
        for split, part in (("train", rows), ("validation", rows[:1])):
            (folder / split).mkdir()
            write_table(pa.Table.from_pylist(part), folder / split / "data.arrow")
        spec = Spec(setup.objective, ["first", "second"], None, labels)
        options = {"learning_rate": LEARNING_RATE, "recipe": setup.recipe, "keep": "last"}
        options["precision"] = setup.precision
        job = Job(setup.model, folder, spec, Settings(setup.epochs, BATCH_SIZE, **options))
        start = masking.start if setup.objective == "mlm" else supervised(lambda *_: 0.0)
        train(job, folder, start, report=lambda _: hand_over())
        summary = json.loads((folder / "training.json").read_text())
    if HAS_GPU:
        print(f"  finetide's steps: {summary['stepping']}", flush=True)
    return summary["seconds"]


def run_trainer(
    setup: Setup, hand_over: Turn = lambda: None, grouped: bool = False, compiled: bool = False
) -> float:
    import transformers as hf

    hf.utils.logging.disable_progress_bar()
    (tokenizer, rows), times = setup.tokenized(grouped), []
    if setup.objective == "mlm":
        network = hf.AutoModelForMaskedLM.from_pretrained(setup.model)
        collator = hf.DataCollatorForLanguageModeling(tokenizer)
    else:
        network = hf.AutoModelForSequenceClassification.from_pretrained(
            setup.model, num_labels=2, ignore_mismatched_sizes=True
        )
        collator = hf.DataCollatorWithPadding(tokenizer)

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
    return times[1] - times[0]


def main() -> None:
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
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = MODELS.get(options.model, options.model)
        model = with_random_weights(options.model, Path(scratch)) if options.random else model
        epochs = 3 if HAS_GPU else 1
        choices = options.recipe, options.random, options.precision
        setup = Setup(model, options.objective, options.batches, epochs, *choices)
        contenders = {
            "finetide": partial(run_finetide, setup),
            "Trainer, dynamic padding": partial(run_trainer, setup),
        }
        if options.objective == "binary" and not options.one_peer:
            contenders["Trainer, grouped by length"] = partial(run_trainer, setup, grouped=True)
        if HAS_GPU and not options.one_peer:
            contenders["Trainer, torch_compile"] = partial(run_trainer, setup, compiled=True)
        machine = torch.cuda.get_device_name() if HAS_GPU else f"{torch.get_num_threads()} threads"
        print(
            f"{options.model}, {setup.objective}, {setup.rows} rows, {machine}, {setup.precision}"
        )
        if options.turns and not HAS_GPU:
            compare(relay(contenders), setup.rows - BATCH_SIZE)  # the first step is not timed
        else:
            compare(race(contenders, options.rounds), setup.rows)


if __name__ == "__main__":
    main()
