"""The tables of nbs/backbones.ipynb. It needs the extra `hf`."""

from collections.abc import Iterator

import numpy as np

from gltmn.analysis.contexts import adjusted_rand
from gltmn.runs.folder import ModelRun
from gltmn.runs.tracked import hindsight_metrics

from .lab import Lab, Row, experiment, scores


def after_switches(model: ModelRun, tokens: int = 256) -> float:
    """Perplexity on these `tokens` after each switch of the second half. A document's bits are spread evenly."""
    table = model.documents
    bits = np.repeat((table["bits"] / table["tokens"]).to_numpy(), table["tokens"])
    starts = (table["tokens"].cumsum() - table["tokens"])[table["label"] != table["label"].shift()]
    chosen = np.zeros(len(bits), bool)
    for start in starts[starts >= len(bits) / 2]:
        chosen[start : start + tokens] = True
    return float(2 ** bits[chosen].mean())


@experiment
def backbones(lab: Lab) -> Iterator[Row]:
    """adapters and counts on distilgpt2"""
    models = "frozen,frozen+cache,lora,gltmn,gltmn-recall,gltmn-hybrid,gltmn-hybrid(rank=0)"
    corpus, backbone = lab.data.stream("other-mix"), "distilbert/distilgpt2"
    for model in lab.run(
        "other-mix", corpus=corpus, label_field="source", backbone=backbone, models=models
    ).models.values():
        row = scores(model, ["perplexity", "bits_per_byte"]) | {"after_switch": after_switches(model)}
        if model.has_contexts:
            row |= {"contexts": model.documents["context"].nunique(), "adjusted_rand": adjusted_rand(model)}
            row |= hindsight_metrics(model)
        yield row | {name: model.config[name] for name in ("stream_tokens", "backbone", "backbone_revision")}
