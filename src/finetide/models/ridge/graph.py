"""The whole model as one ONNX graph, from token ids to logits."""

from itertools import pairwise

import numpy as np
from onnx import ModelProto, TensorProto, helper

from finetide.evaluation.outlier_score import OutlierScore
from finetide.models.finetuning.recipes import POOLED_SIZE
from finetide.models.ridge.bert import Bert, Graph, mean_of, token_states
from finetide.models.ridge.checkpoint import Head
from finetide.models.ridge.kernel import Calibration, Ridge
from finetide.models.ridge.words import Words
from finetide.spec import MEANS, STATES


def whole_graph(
    encoders: list[Bert],
    ridge: Ridge,
    link: Calibration,
    tuned: Head | None,
    length: int,
    closing: int,
) -> ModelProto:
    """The encoders read `length` tokens, of which the last is `closing`. The words read all."""
    g, (first, *others) = Graph(), encoders
    ids, mask = (g.Slice(name, [0], [length], [1]) for name in ("input_ids", "attention_mask"))
    is_last = g.Equal(g.Mul(g.Range(1, g.Add(g.Gather(g.Shape(ids), 1), 1), 1), mask), length)
    ids = g.Where(is_last, closing, ids)
    lower, last = token_states(g, first, ids, mask, first.lower_layers, first.layers)
    own = [lower if tuned else last, *(token_states(g, b, ids, mask, b.layers)[0] for b in others)]
    # All that follows reads the encoders through one tensor, at which an explanation cuts in.
    states = g.Concat(*own, *[last] * bool(tuned), axis=2)
    g.nodes.append(helper.make_node("Identity", [mean_of(g, states, mask)], [MEANS], MEANS))
    ends = np.cumsum([0, *(b.config["hidden_size"] for b in [*encoders, *[first] * bool(tuned)])])
    means = [g.Slice(MEANS, [start], [end], [1]) for start, end in pairwise(ends)]
    terms = []
    if tuned:
        last = means.pop()
        normed = g.LayerNormalization(g.Sub(last, tuned.centre), np.ones(len(tuned.centre)))
        head = tuned.rescaled(link.tuned, 0)
        terms.append(g.Gemm(g.Tanh(g.Mul(normed, POOLED_SIZE)), head.weight.T, head.bias))

    def unit(vectors: str) -> str:
        return g.Div(vectors, g.Max(g.ReduceL2(vectors, [1]), 1e-12))

    kernel, (by_word, by_vector, bias) = ridge.kernel, ridge.weights()
    features = [unit(g.Sub(unit(m), c)) for m, c in zip(means, kernel.centres, strict=True)]
    pairs = zip(features, kernel.basis_vectors, strict=True)
    likeness = g.Sum(*(g.Exp(g.MatMul(ours, theirs.T)) for ours, theirs in pairs))
    terms.append(g.Gemm(likeness, by_vector * link.scale, link.logits(bias)))
    terms.append(g.MatMul(_words(g, kernel.words), by_word * link.scale))
    model = g.model(logits=g.Sum(*terms), features=g.Concat(*features, axis=1), **{STATES: states})
    model.graph.output[-1].type.tensor_type.shape.dim.add()
    model.graph.value_info.append(
        helper.make_tensor_value_info(MEANS, TensorProto.FLOAT, ["rows", None])
    )
    return model


def _words(g: Graph, words: Words) -> str:
    """What `Words.of` computes."""
    counts = g.TfIdfVectorizer(
        g.Where(g.Cast("attention_mask", to=TensorProto.BOOL), "input_ids", -1),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        pool_int64s=words.ids.tolist(),
        ngram_counts=[0],
        ngram_indexes=list(range(len(words.ids))),
    )
    weights = g.Mul(g.Add(g.Log(g.Max(counts, 1.0)), g.Min(counts, 1.0)), words.idf)
    tokens = g.ReduceSum(g.Cast("attention_mask", to=TensorProto.FLOAT), [1])
    unknown = g.Sub(tokens, g.ReduceSum(counts, [1]))
    squares = g.Add(g.ReduceSumSquare(weights, [1]), g.Mul(unknown, words.unknown_idf**2))
    return g.Div(weights, g.Sqrt(squares))


def add_distance(model: ModelProto, known: OutlierScore) -> None:
    g = Graph(prefix="distance_")
    offsets = g.Sub(g.Unsqueeze(g.MatMul("features", known.whitening), [1]), known.centres)
    nearest = g.ReduceMin(g.ReduceL2(offsets, [2], keepdims=0), [1], keepdims=0)
    model.graph.node.extend([*g.nodes, helper.make_node("Identity", [nearest], ["distance"])])
    model.graph.initializer.extend(g.tensors)
    model.graph.output.append(
        helper.make_tensor_value_info("distance", TensorProto.FLOAT, ["rows"])
    )
