"""One epoch of fine-tuning or pretraining: finetide's loop against Hugging Face Trainer.

Both get the same model, rows, batch size, threads, precision and optimizer, and take turns step by
step. The clock covers the loop with its batching, after a warm-up, and not loading or saving.
Needs only finetide.training and finetide.encoder.
"""

import argparse
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from harness import MODELS, compare, mrpc_pairs, relay

BATCH_SIZE = 16
LEARNING_RATE = 3e-5
BATCHES = {"small": 50, "minilm": 50, "base": 16}
HAS_GPU = torch.cuda.is_available()
# A turn ends by waiting for the GPU, which finetide's own loop does every 20 steps.
WARM_UP_STEPS, TURN_STEPS = (20, 20) if HAS_GPU else (2, 1)


def ends_turn(step: int, last: int) -> bool:
    return step == last or (step >= WARM_UP_STEPS and step % TURN_STEPS == 0)


def precision_of(model: str) -> str:
    """What finetide chooses on this machine, which the other contenders then get too."""
    from transformers import AutoConfig

    from finetide.encoder.hardware import choose_hardware

    return choose_hardware().suiting(AutoConfig.from_pretrained(model).hidden_size).precision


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


def run_finetide(model: str, objective: str, batches: int, hand_over: Callable) -> None:
    import pyarrow as pa

    from finetide.spec import Spec
    from finetide.training.job import Job, Settings
    from finetide.training.loop import train

    def report(progress) -> None:
        if ends_turn(progress.step, progress.total_steps):
            hand_over()

    tokenizer, rows = tokenized(model, objective, batches)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "tokenizer")
        for split, part in (("train", rows), ("validation", rows[:1])):
            table = pa.Table.from_pylist(part)
            (folder / split).mkdir()
            with pa.ipc.new_stream(folder / split / "data.arrow", table.schema) as writer:
                writer.write_table(table)
        spec = Spec(objective, ["text"], None, [] if objective == "mlm" else ["no", "yes"])
        settings = Settings(1, BATCH_SIZE, learning_rate=LEARNING_RATE, shuffle=False)
        train(Job(model, folder, spec, settings), folder, lambda *_: 0.0, report=report)


def run_trainer(
    model: str, objective: str, batches: int, hand_over: Callable, grouped: bool
) -> None:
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

    class Turns(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if ends_turn(state.global_step, state.max_steps):
                if HAS_GPU:
                    torch.cuda.synchronize()
                hand_over()

    precision = precision_of(model)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.TrainingArguments(
            scratch,
            num_train_epochs=1,
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=LEARNING_RATE,
            weight_decay=0.01,
            train_sampling_strategy="sequential",
            use_cpu=not HAS_GPU,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            dataloader_pin_memory=HAS_GPU,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = hf.Trainer(network, arguments, collator, rows, callbacks=[Turns()])
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()


def run_products(model: str, objective: str, batches: int, hand_over: Callable) -> None:
    """The limit: only the linear layers' matrix products, on real tokens, forward and backward."""
    from transformers import AutoConfig

    from finetide.encoder.hardware import DTYPES

    config, rows = AutoConfig.from_pretrained(model), tokenized(model, objective, batches)[1]
    width, inner = config.hidden_size, config.intermediate_size
    lengths = torch.tensor([len(row["input_ids"]) for row in rows])
    counts = [int(batch.sum()) for batch in lengths.split(BATCH_SIZE)]
    noise = partial(torch.randn, dtype=DTYPES[precision_of(model)])
    products = [
        (noise(fan_out, fan_in), *(noise(max(counts), n) for n in (fan_in, fan_out)))
        for fan_in, fan_out in [(width, width)] * 4 + [(width, inner), (inner, width)]
    ]
    results = [[torch.empty_like(tensor) for tensor in tensors] for tensors in products]
    for step, tokens in enumerate(counts, 1):
        for _ in range(config.num_hidden_layers - 1):  # the last needs only each row's first token
            for (weight, inputs, gradient), out in zip(products, results, strict=True):
                torch.mm(inputs[:tokens], weight.T, out=out[2][:tokens])
                torch.mm(gradient[:tokens], weight, out=out[1][:tokens])
                torch.mm(gradient[:tokens].T, inputs[:tokens], out=out[0])
        if ends_turn(step, len(counts)):
            hand_over()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--objective", choices=["binary", "mlm"], default="binary")
    parser.add_argument("--batches", type=int)
    options = parser.parse_args()
    batches = options.batches or (200 if HAS_GPU else BATCHES[options.model])
    setup = (MODELS[options.model], options.objective, batches)
    contenders = {
        "finetide": partial(run_finetide, *setup),
        "Trainer, dynamic padding": partial(run_trainer, *setup, grouped=False),
    }
    if options.objective == "binary":
        contenders["Trainer, grouped by length"] = partial(run_trainer, *setup, grouped=True)
        if not HAS_GPU:
            contenders["the limit"] = partial(run_products, *setup)
    rows = len(tokenized(*setup)[1]) - WARM_UP_STEPS * BATCH_SIZE
    machine = f"{torch.get_num_threads()} threads, {precision_of(setup[0])}"
    print(f"{setup[0]}, {options.objective}, {rows} rows, {machine}")
    results = relay(contenders)
    limit = results.pop("the limit", None)
    compare(results, rows)
    if limit:
        share = limit.seconds / results["finetide"].seconds
        print(f"  the limit: {rows / limit.seconds:,.1f} rows/s; finetide reaches {share:.0%}")


if __name__ == "__main__":
    main()
