"""The paper's two benchmarks at `quick` size, and a full memory."""

from collections.abc import Iterable, Iterator

import pandas as pd

from gltmn.analysis.cache import cache_gains, plot_cache
from gltmn.analysis.contexts import context_table, delays, plot_contexts, purity
from gltmn.analysis.recovery import plot_recovery
from gltmn.analysis.weights import cluster_fragments, fragment_weights, plot_weights
from gltmn.metrics import METRICS, PROBE_METRICS, second_half
from gltmn.runs.folder import Run

from .animation import save_animation
from .lab import Lab, Row, experiment, published, save_picture, scores
from .pages import differences, over_seeds, table

COLUMNS = {
    "perplexity": ("perplexity", 2),
    "confusion": ("confusion", 2),
    "perplexity at a switch": ("ppl_at_switch", 2),
}
BY_WORD = COLUMNS | {"perplexity": ("perplexity", 1), "perplexity at a switch": ("ppl_at_switch", 1)}


def results(runs: Iterable[Run]) -> Iterator[Row]:
    """A row for each model and seed."""
    for model in (model for run in runs for model in run.models.values()):
        row = scores(model, METRICS)
        if model.has_probes:
            held_out = model.probes[model.probes.index >= len(model.log) / 2].mean(axis=None)
            row |= scores(model, PROBE_METRICS) | {"held_out_loss": held_out}
        if model.has_contexts:
            found = context_table(model)
            row |= {"contexts": len(found), "purity": purity(found), "delay": delays(model).mean()}
        elif model.has_weights:
            clusters = cluster_fragments(fragment_weights(model))
            row |= {"adjusted_rand": clusters.adjusted_rand, "silhouette": clusters.silhouette}
        yield row | {"corpus_hash": model.config["corpus_hash"][:12]}


@experiment
def news(lab: Lab) -> Iterator[Row]:
    """five languages by character, and the pictures of weights, memory, contexts and recovery"""
    models = "gltmn,plastic,poe,moe,lstm,lstm-large,independent,ngram,replay,der++=der(alpha=1,beta=2,replays=4)"
    runs = lab.seeds(corpus=lab.data.news(), fragments=100, models=f"{models},ewc,gltmn-recall,gltmn-hybrid")
    shown = ("gltmn", "poe", "lstm-large", "independent", "gltmn-recall", "gltmn-hybrid")
    save_picture(plot_weights(runs[0]["gltmn"]), "news-weights")
    save_picture(plot_contexts(runs[0]["gltmn-recall"]), "news-contexts")
    save_picture(plot_recovery({name: runs[0][name] for name in shown}), "news-recovery")
    save_animation(runs[0]["gltmn"], "news-memory")
    return results(runs)


@experiment
def domains(lab: Lab) -> Iterator[Row]:
    """four kinds of English by word, with and without the Neural Cache"""
    models = "gltmn,plastic,poe,lstm,independent,ngram,gltmn-recall,gltmn-hybrid,gltmn+cache,lstm+cache"
    long_cache = "long-cache=lstm+cache(cache_size=5000)"
    return results(lab.seeds(corpus=lab.data.domains(), level="word", fragments=20, models=f"{models},{long_cache}"))


@experiment
def cache_by_domain(lab: Lab) -> Iterator[Row]:
    """the nats that the cache saves in each of those domains, for seed 0, and their picture"""
    models = "gltmn,lstm,gltmn+cache,lstm+cache"
    run = lab.run("seed0", corpus=lab.data.domains(), level="word", fragments=20, seed=0, models=models)
    save_picture(plot_cache(run), "domains-cache")
    for model, log in cache_gains(run).items():
        yield {"model": model, "seed": 0} | second_half(log).groupby("domain_name")["loss"].mean().to_dict()


@experiment
def long_fragments(lab: Lab) -> Iterator[Row]:
    """forgetting on the news at `lam` 100k"""
    return results(
        lab.seeds(corpus=lab.data.news(), lam=100_000, fragments=30, probe_every=50_000, models="gltmn,plastic")
    )


@experiment
def room(lab: Lab) -> Iterator[Row]:
    """ten languages, with room for fewer contexts"""
    models = [f"room-{room}=gltmn-recall(max_modules={room})" for room in (1, 5, 12)]
    models += [f"{rule}-5=gltmn-recall(max_modules=5,when_full={rule})" for rule in ("merge", "evict")]
    languages = "en,fr,es,de,cs,it,pl,pt,nl,sv"
    runs = lab.seeds(languages=languages, lam=5000, fragments=100, models=",".join([*models, "gltmn", "gltmn-distil"]))
    return (scores(model, ["perplexity"]) for run in runs for model in run.models.values())


@table
def news_table() -> pd.DataFrame:
    return over_seeds(published("news"), COLUMNS | {"recovery, in batches": ("recovery", 1)})


@table
def news_differences() -> pd.DataFrame:
    rows = published("news").query("model in ['gltmn', 'plastic', 'poe', 'lstm-large']")
    return differences(rows, "gltmn", COLUMNS)


@table
def domains_table() -> pd.DataFrame:
    rows = published("domains")
    return over_seeds(rows[~rows["model"].str.contains("cache")], BY_WORD)


@table
def cache() -> pd.DataFrame:
    rows = published("domains").set_index("model")
    return over_seeds(rows.loc[["lstm", "lstm+cache", "long-cache", "gltmn", "gltmn+cache"]].reset_index(), BY_WORD)


@table
def long_fragments_table() -> pd.DataFrame:
    rows = published("long-fragments")
    columns = COLUMNS | {"forgetting": ("forgetting", 2), "held-out loss": ("held_out_loss", 2)}
    minus = differences(rows, "gltmn", columns).set_axis(["difference"])
    return pd.concat([over_seeds(rows, columns), minus]).rename_axis("model")


@table
def room_table() -> pd.DataFrame:
    order = ["room-1", "room-5", "room-12", "merge-5", "evict-5", "gltmn", "gltmn-distil"]
    rows = published("room").set_index("model").loc[order].reset_index()
    return over_seeds(rows, {"perplexity": ("perplexity", 2)})
