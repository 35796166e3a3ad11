"""A fine-tuned BERT run by ONNX Runtime straight from its checkpoint, with no torch."""

import shutil
from pathlib import Path

from tokenizers import Tokenizer

from finetide.evaluation.outlier_score import OutlierScore
from finetide.models import sessions
from finetide.models.onnx_model import OnnxModel
from finetide.models.ridge.bert import Bert, Graph, token_states
from finetide.models.ridge.checkpoint import TOKENIZER_SETTINGS
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.transformer.loading import token_limit
from finetide.spec import Spec
from finetide.system.files import read_json

TYPES = "token_type_ids"


def load(folder: Path, device: str) -> OnnxModel | None:
    """None if it needs torch, or may have a GPU. Only for a folder that finetide has saved.

    In another, transformers may tokenize otherwise than `tokenizer.json` says.
    """
    is_cpu = device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi"))
    if not (is_cpu and (folder / TOKENIZER_FILE).exists()):
        return None
    spec, bert, settings = (
        Spec.load(folder),
        Bert.at(folder),
        read_json(folder / TOKENIZER_SETTINGS),
    )
    if not bert.has_graph or "classifier.weight" not in bert.places:
        return None
    # Only a tokenizer's class knows whether a pair's second text is marked.
    marks = str(settings.get("tokenizer_class")).startswith("BertTokenizer")
    marks &= TYPES in settings.get("model_input_names", [TYPES])
    if not marks and len(spec.text) != 1:
        return None

    g, inputs = Graph(), ("input_ids", "attention_mask")
    [states] = token_states(g, bert, *inputs, bert.layers, types=TYPES if marks else 0, first=True)
    features = g.Tanh(g.dense(bert, g.Squeeze(states, [1]), "pooler.dense"))
    outputs = {"logits": g.dense(bert, features, "classifier"), "features": features}
    session = sessions.session(g.model(*[TYPES] * marks, **outputs).SerializeToString(), 1, folder)

    tokenizer, limit = Tokenizer.from_file(str(folder / TOKENIZER_FILE)), token_limit(bert.config)
    tokenizer.no_padding()
    length = int(min(settings.get("model_max_length", limit), limit))
    tokenizer.enable_truncation(length, direction=settings.get("truncation_side", "right"))
    files, known = list(folder.iterdir()), OutlierScore.of(spec, folder)
    return OnnxModel(files, session, spec, tokenizer, {}, sessions.thread_count(), known)
