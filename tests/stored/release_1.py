"""A program written against release 1 (commit cb3930c), with every public name of that release. Never edit it.

That release ran it to make release-1.tar.xz: `reports/` and the printed `results.json` from `main`, and `stopped/`,
in which the first two runs were stopped after seven batches of each model. It also lists that release's
modules and parameters. Paths in the sweep's `config.json` files were made relative.
"""

import json
import random

import torch
from torch import nn

from gltmn.analysis.cache import cache_gains, plot_cache
from gltmn.analysis.contexts import context_table, delays, plot_contexts
from gltmn.analysis.memory import animate_memory, plot_timeline
from gltmn.analysis.recovery import after_switch, plot_recovery, plot_stream
from gltmn.analysis.weights import (
    class_similarity,
    class_weights,
    cluster_fragments,
    fragment_weights,
    plot_clusters,
    plot_service,
    plot_weights,
    served_class,
)
from gltmn.data.stream import make_stream
from gltmn.errors import DivergedError, GltmnError, InputError
from gltmn.experiment import Config, run
from gltmn.explorer.app import Explorer
from gltmn.extend import ModuleSpec, Shelves, memory_policy, module_kind
from gltmn.metrics import compute_metrics, read_log
from gltmn.models.learner import Learner
from gltmn.report.page import write_report
from gltmn.reproduce import beside_the_paper, reproduce
from gltmn.runs.folder import Run
from gltmn.sweep import Sweep, sweep
from gltmn.trained import TrainedModel
from gltmn.training import score


def text(letters, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(40)]
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(200))


TEXTS = {"one": text("abcde", 1), "two": text("vwxyz", 2)}
SIZES = {"corpus": TEXTS, "lam": 600, "fragments": 8, "hidden": 3, "embedding": 2, "device": "cpu", "dropout": 0.2}
SIZES |= {"stm": 2, "max_modules": 4, "period": 600, "large_hidden": 5, "cache_size": 10, "ngram_order": 2}
MODELS = "gltmn,gltmn+cache,plastic,poe,lstm,lstm-large,independent,independent-large,ngram,replay"
EVERY_MODEL = Config(**SIZES, models=f"{MODELS},gltmn-recall,gltmn-hybrid", reservoir=4)
EXTENDED = Config(**SIZES | {"dropout": 0}, models="gltmn", modules="table,gru,transformer", policy="last")


@module_kind("table")
class Table(nn.Embedding):
    def __init__(self, spec: ModuleSpec):
        super().__init__(spec.vocabulary, spec.vocabulary)

    def forward(self, inputs, state):
        return super().forward(inputs), None


@memory_policy("last")
def last(shelves: Shelves):
    return shelves.stm[-1], (shelves.ltm or shelves.stm)[-1]


class Dropping(Learner):
    """It uses the global random numbers, and keeps a tensor of the autograd graph."""

    def __init__(self, vocabulary):
        self.net = nn.Sequential(nn.Embedding(vocabulary, vocabulary), nn.Dropout(0.3), nn.LogSoftmax(2))
        self.optimiser = torch.optim.SGD(self.net.parameters(), 3)

    def predict(self, inputs):
        self.log_p = self.net(inputs)
        return self.log_p

    def learn(self, targets):
        self.optimiser.zero_grad()
        nn.functional.nll_loss(self.log_p.flatten(0, 1), targets.flatten()).backward()
        self.optimiser.step()


def look_at(result):
    gltmn, recall = result["gltmn"], result["gltmn-recall"]
    for draw in (plot_weights, plot_clusters, plot_service, plot_timeline, animate_memory):
        draw(gltmn)
    plot_recovery(result.models), plot_stream(result.models), plot_cache(result), plot_contexts(recall)
    assert write_report(result) == result.report and Explorer(result.path).children
    assert compute_metrics(read_log(gltmn.path / "losses.jsonl"))["confusion"] == gltmn.metrics["confusion"]
    tables = [class_weights(gltmn), class_similarity(gltmn), after_switch(gltmn.log), cache_gains(result)["gltmn"]]
    tables += [context_table(recall), delays(recall), served_class(gltmn), gltmn.weights, recall.contexts]
    assert -1 <= cluster_fragments(fragment_weights(gltmn)).adjusted_rand <= 1
    return [list(table.shape) for table in (*tables, result.table(), result.by_class("perplexity"))]


def main():
    results = [Run(run(config, report=False).path) for config in (EVERY_MODEL, EXTENDED)]
    swept = Sweep(sweep(Config(**SIZES, models="gltmn,lstm"), "damping=0.1,0.2", seeds=0, workers=1).path)
    trained, stream = TrainedModel(results[0]["gltmn+cache"].path), make_stream(EVERY_MODEL)
    torch.manual_seed(0)
    assert issubclass(InputError, GltmnError) and issubclass(DivergedError, GltmnError) and swept.failures.empty
    assert callable(reproduce) and callable(beside_the_paper) and len(swept.means()) and len(swept.differences())
    assert len(trained.sample()) == len(trained.sample([1, 0, 0, 0])) == 200
    return {
        "folders": [one.path.name for one in (*results, swept)],
        "models": list(results[0].models),
        "losses": {
            f"{n}/{name}": list(m.log["loss"]) for n, one in enumerate(results) for name, m in one.models.items()
        },
        "events": results[0]["gltmn"].events,
        "shapes": look_at(results[0]),
        "own": score(Dropping(len(stream.vocabulary)), stream)["perplexity"],
        "trained": [trained.score(TEXTS["one"]), trained.learn(TEXTS["one"])],
        "resolved": [Config().resolve("replay").hidden, Config().steps, Config().model_names],
    }


if __name__ == "__main__":
    print(json.dumps(main()))
