"""One epoch of fine-tuning or pretraining: finetide's loop against Hugging Face Trainer.

Both get the same model, rows, batch size, threads, precision and optimizer. The clock covers the
loop with its batching, after two steps that allocate, and not loading, evaluating or saving.
Needs only finetide.training.
"""

import argparse
import random
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import MODELS, compare, mrpc_pairs, race

BATCH_SIZE = 16
LEARNING_RATE = 3e-5
WARM_UP_STEPS = 2
BATCHES = {"small": 50, "minilm": 25, "base": 7}


def tokenized(model: str, objective: str, batches: int, grouped: bool = False):
    """Warm-up rows, and the batches that grouping by length would make of the training set.

    Trainer sorts 50 batches' worth at a time. Taking every n-th of those batches gives a short
    run with the padding of a long one. The contenders that do not group get them shuffled.
    """
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    pairs = mrpc_pairs()[: max(batches, 50) * BATCH_SIZE]
    if objective == "mlm":
        rows = [dict(tokenizer(first)) for first, _, _ in pairs]
    else:
        rows = [{**tokenizer(first, second), "labels": label} for first, second, label in pairs]
    rows.sort(key=lambda row: -len(row["input_ids"]))
    every = max(50 // batches, 1)
    rows = [row for n, row in enumerate(rows) if n // BATCH_SIZE % every == every // 2]
    shuffled = random.Random(0).sample(rows, len(rows))
    return tokenizer, shuffled[: WARM_UP_STEPS * BATCH_SIZE] + (rows if grouped else shuffled)


def run_finetide(model: str, objective: str, batches: int) -> float:
    import pyarrow as pa

    from finetide.spec import Spec
    from finetide.training.job import Job, Settings
    from finetide.training.loop import train

    tokenizer, rows = tokenized(model, objective, batches)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "tokenizer")
        for split, part in (("train", rows), ("validation", rows[:2])):
            table = pa.Table.from_pylist(part)
            (folder / split).mkdir()
            with pa.ipc.new_stream(folder / split / "data.arrow", table.schema) as writer:
                writer.write_table(table)
        spec = Spec(objective, ["text"], None, [] if objective == "mlm" else ["no", "yes"])
        settings = Settings(1, BATCH_SIZE, learning_rate=LEARNING_RATE, shuffle=False)
        job, times = Job(model, folder, spec, settings), {}
        train(job, folder, lambda *_: 0.0, report=lambda p: times.update({p.step: p.seconds}))
    # On a GPU the loop reports less often, so its first report stands in for the warm-up.
    first, last = min(step for step in times if step >= WARM_UP_STEPS), max(times)
    return (times[last] - times[first]) * (last - WARM_UP_STEPS) / (last - first)


def run_trainer(model: str, objective: str, batches: int, grouped: bool) -> float:
    import torch
    import transformers as hf

    hf.utils.logging.disable_progress_bar()
    tokenizer, rows = tokenized(model, objective, batches, grouped)
    if objective == "mlm":
        network = hf.AutoModelForMaskedLM.from_pretrained(model)
        collator = hf.DataCollatorForLanguageModeling(tokenizer)
    else:
        network = hf.AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=2, ignore_mismatched_sizes=True
        )
        collator = hf.DataCollatorWithPadding(tokenizer)
    times = []

    class Clock(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step in (WARM_UP_STEPS, state.max_steps):
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                times.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.TrainingArguments(
            scratch,
            num_train_epochs=1,
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=LEARNING_RATE,
            weight_decay=0.01,
            train_sampling_strategy="sequential",
            bf16=torch.cuda.is_available(),
            dataloader_pin_memory=torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = hf.Trainer(network, arguments, collator, rows, callbacks=[Clock()])
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()
    return times[1] - times[0]


def least_seconds(model: str, rows: list[dict]) -> float:
    """The time of the linear layers' matrix products alone, at this machine's best rate."""
    import torch
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model)
    width, inner = config.hidden_size, config.intermediate_size
    tokens = sum(len(row["input_ids"]) for row in rows)
    left, right = torch.randn(tokens * BATCH_SIZE // len(rows), width), torch.randn(width, inner)
    product, times = left @ right, []
    for _ in range(50):
        started = time.perf_counter()
        torch.mm(left, right, out=product)
        times.append(time.perf_counter() - started)
    rate = len(left) * width * inner / min(times)
    # The last layer needs only keys and values for all tokens. Backward is twice forward.
    weights = (config.num_hidden_layers - 1) * (4 * width**2 + 2 * width * inner) + 2 * width**2
    return 3 * tokens * weights / rate


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--objective", choices=["binary", "mlm"], default="binary")
    parser.add_argument("--batches", type=int)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    batches = options.batches or (200 if torch.cuda.is_available() else BATCHES[options.model])
    setup = (MODELS[options.model], options.objective, batches)
    contenders = {
        "finetide": partial(run_finetide, *setup),
        "Trainer, dynamic padding": partial(run_trainer, *setup, grouped=False),
    }
    if options.objective == "binary":
        contenders["Trainer, grouped by length"] = partial(run_trainer, *setup, grouped=True)
    rows = tokenized(*setup)[1][WARM_UP_STEPS * BATCH_SIZE :]
    print(f"{setup[0]}, {options.objective}, {len(rows)} rows")
    results = race(contenders, options.rounds)
    compare(results, len(rows))
    if options.objective == "binary" and not torch.cuda.is_available():
        least = least_seconds(setup[0], rows)
        share = least / results["finetide"].seconds
        print(f"  limit: {len(rows) / least:.1f} rows/s, of which finetide reaches {share:.0%}")


if __name__ == "__main__":
    main()
