"""Sweeps, on real clusters on loopback."""

import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Queue
from tempfile import mkdtemp
from types import SimpleNamespace

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from helpers import TINY, flags, losses, made_up_text, snapshot

from gltmn.cli import main
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import memory_policy
from gltmn.report.sweep import plot_means, write_sweep_report
from gltmn.runs.folder import Run
from gltmn.runs.sweep import save_sweep
from gltmn.sweep import Sweep, sweep
from gltmn.sweeps import workers
from gltmn.sweeps.workers import Pool, local_pool


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, memory_limit=0, **loopback) as cluster:
        yield cluster


def test_settings_are_chosen_on_other_streams_and_a_failure_sinks_nothing(cluster, corpus):
    config = Config(**TINY, corpus=corpus, models="gltmn,lstm", out="sweep")
    options = {"seeds": "0-1", "dev_seeds": 7, "scheduler": cluster.scheduler_address}
    result = sweep(config, "lr=1e-4,0.03,1e6", **options)
    dev, reported = (result.table.query(f"stage == '{stage}'") for stage in ("dev", "report"))
    assert len(dev) == 6 and set(dev["seed"]) == {7} and set(reported["seed"]) == {0, 1}
    assert list(result.failures["lr"]) == [1e6, 1e6] and result.failures["error"].str.contains("diverged").all()
    best = dev.sort_values("perplexity").groupby("model")["lr"].first()
    assert len(reported) == 4 and list(reported["lr"]) == list(best[reported["model"]])

    alone = run(Config(**TINY, corpus=corpus, models="lstm", lr=best["lstm"], seed=1, split="test"), report=False)
    assert reported["perplexity"].iloc[-1] == alone["lstm"].metrics["perplexity"]
    by_seed = reported.pivot(index="seed", columns="model", values="perplexity")
    difference = result.differences().set_index("metric").loc["perplexity"]
    assert difference["mean"] == pytest.approx((by_seed["gltmn"] - by_seed["lstm"]).mean())
    assert difference["low"] < difference["mean"] < difference["high"]
    assert len(pd.read_csv("sweep/results.csv")) == len(Sweep("sweep").table) == 10
    page = result.report.read_text(encoding="utf-8")
    assert all(words in page for words in ("Paired differences", "diverged", "development streams", "--dev-seeds=7"))

    finished = {path: path.stat().st_mtime_ns for path in Path("sweep").rglob("checkpoint.safetensors")}
    wider = sweep(config, "lr=1e-4,0.03", **options | {"seeds": "0-2"}, report=False)
    now = {path: path.stat().st_mtime_ns for path in Path("sweep").rglob("checkpoint.safetensors")}
    assert finished.items() < now.items() and len(now) == len(finished) + 2 and wider.failures.empty


def test_transfer_is_chosen_high_and_a_null_metric_has_its_own_count(cluster, corpus):
    settings = TINY | {"corpus": corpus, "models": "lstm", "probe_every": 200, "probe_tokens": 100, "lam": 200}
    options = {"seeds": "0-1", "dev_seeds": 7, "choose_by": "forward_transfer", "scheduler": cluster.scheduler_address}
    result = sweep(Config(**settings), "lr=1e-5,0.03", **options)
    dev, reported = (result.table.query(f"stage == '{stage}'") for stage in ("dev", "report"))
    assert set(reported["lr"]) == {dev.set_index("lr")["forward_transfer"].idxmax()} and result.failures.empty
    assert reported["confusion"].isna().all() and reported["parameters"].notna().all()

    result.table.loc[reported.index[0], "forgetting"] = None
    assert "(1 of 2 seeds)" in result.summary()


def test_what_is_registered_reaches_the_workers(cluster, texts):
    memory_policy("first")(lambda shelves: (shelves.stm[0], (shelves.ltm or shelves.stm)[0]))
    config = Config(**TINY, corpus=texts, models="gltmn")
    result = sweep(config, {"policy": ["first", "fifo"]}, seeds=0, scheduler=cluster.scheduler_address, report=False)
    assert result.failures.empty and result.table["perplexity"].nunique() == 2


def test_a_model_from_a_notebook_has_the_same_hash_on_a_worker(cluster, texts, capsys):
    exec(PLUGIN, {"__name__": "__main__", "keep": 3, "counts": [1]})
    for _ in range(2):
        result = sweep(
            Config(**TINY, corpus=texts, models="unigram"), seeds=0, scheduler=cluster.scheduler_address, report=False
        )
    assert (
        result.failures.empty
        and "0 of 1 trials to run" in (said := capsys.readouterr().err)
        and "has changed" not in said
    )


def test_one_command_runs_table_1(cluster, corpus, capsys):
    settings = {
        "hidden": 4,
        "embedding": 4,
        "layers": 1,
        "stm": 1,
        "max_modules": 2,
        "iterations": 1,
        "weight_steps": 1,
    }
    settings |= {
        "fragments": 2,
        "steps": 10,
        "rows": 100,
        "models": "gltmn,lstm",
        "news": corpus,
        "columns": "news-10k",
    }
    assert main(["reproduce", "--no-report", *flags(**settings, scheduler=cluster.scheduler_address)]) == 0
    table, printed = Sweep("reports/table1-paper").table, capsys.readouterr().out
    assert f"{table['perplexity'][0]:.2f} / {table['confusion'][0]:.2f} (7.88 / 4.97)" in printed
    assert "not run (311 / 4.73)" in printed
    assert main(["report", "reports/table1-paper"]) == 0 and Path("reports/table1-paper/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "lamda=1,2"], "Did you mean 'lam'?"),
        (["--grid", "lam=600,600000"], "Too little text"),
        (["--grid", "seed=1,2"], "Give seeds"),
        (["--seed", "3"], "takes seeds"),
        (["--workers", "0"], "from 1 to 1024"),
        (["--grid", "policy=fifo,lifo"], "Did you mean 'fifo'?"),
        (["--grid=lr=0.1,0.2", "--dev-seeds=9", "--choose-by=recovery"], "the stream is too short"),
        (["--grid=lr=0.1,0.2", "--dev-seeds=9", "--choose-by=confusion", "--lam=200"], "confusion needs"),
        (["--grid=lr=0.1,0.2", "--dev-seeds=9", "--choose-by=forgetting"], "Give probe_every"),
        (["--grid=lr=0.1,0.2", "--dev-seeds=9", "--choose-by=backward_transfer", "--probe-every=9k"], "too far apart"),
        (["--grid=lr=0.1,0.2", "--dev-seeds=9", "--choose-by=delay"], "takes a model with a tracker"),
        (["--probe-every=1k", "--probe-tokens=1M"], "Too little text to probe"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message, corpus, capsys):
    assert main(["sweep", *flags(**TINY, corpus=corpus), *arguments]) == 2
    assert message in capsys.readouterr().err and not Path("reports").exists()


def test_a_sweep_leaves_a_run_folder_alone(finished, corpus):
    before = snapshot(finished.path)
    with pytest.raises(InputError, match="is in the way"):
        sweep(Config(**TINY, corpus=corpus, out=finished.path))
    assert snapshot(finished.path) == before


def test_a_scheduler_that_is_not_there(corpus):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        ours.bind(("127.0.0.1", 0))  # and never listens
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            sweep(Config(**TINY, corpus=corpus), scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


PLUGIN = """
import torch
from gltmn.extend import Learner, model

@model("unigram", keep=1.0, reads=())
class Unigram(Learner):
    def __init__(self, spec, keep):
        self.counts, self.keep = torch.ones(spec.vocabulary), keep

    def predict(self, inputs):
        return (self.counts / self.counts.sum()).log().expand(*inputs.shape, -1)

    def learn(self, targets):
        self.counts = self.keep * self.counts + 1 + targets.flatten().bincount(minlength=len(self.counts))
"""


def test_variants_are_paired_and_no_model_is_trained_for_what_it_does_not_read(cluster, corpus):
    Path("mine.py").write_text(PLUGIN)
    config = Config(**TINY, corpus=corpus, models="gltmn,lstm,unigram", plugins="mine.py", out="sweep")
    options = {"grid": "policy=paper,random unigram.keep=1,0.5", "seeds": "0,1", "scheduler": cluster.scheduler_address}
    result = sweep(config, **options)
    assert result.failures.empty and len(list(Path("sweep").rglob("metrics.json"))) == len(result.table) == 2 * 5
    assert result.table.groupby("model")["settings"].unique().map(list).to_dict() == {
        "gltmn": ["policy=paper", "policy=random"],
        "lstm": [""],
        "unigram": ["unigram.keep=1.0", "unigram.keep=0.5"],
    }
    paired = result.differences().query("metric == 'perplexity' and model == other").set_index("model")
    by_policy = result.table.query("model == 'gltmn'").pivot(index="seed", columns="policy", values="perplexity")
    assert list(paired.index) == ["gltmn", "unigram"] and (paired["low"] < paired["high"]).all()
    assert paired.loc["gltmn", "mean"] == pytest.approx((by_policy["paper"] - by_policy["random"]).mean())

    stored = snapshot("sweep/runs")
    assert sweep(config, **options, report=False).table.equals(result.table) and snapshot("sweep/runs") == stored
    Path("mine.py").write_text(PLUGIN.replace("+ 1 +", "+ 9 +"))
    with pytest.raises(InputError, match="the registered code has changed"):
        sweep(config, **options)
    again = sweep(replace(config, retrain="changed"), **options, report=False).table
    assert list(again["perplexity"] != result.table["perplexity"]) == list(again["model"] == "unigram")


GATED = """
import pathlib, time

@model("gated", reads=())
class Gated(Unigram):
    def __init__(self, spec):
        super().__init__(spec, 1.0)

    def learn(self, targets):
        if self.counts.sum() > 1500:
            pathlib.Path("halfway").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.01)
        super().learn(targets)
"""


def test_a_sweep_says_when_it_has_no_workers_and_outlives_one_that_retires(corpus, monkeypatch):
    Path("mine.py").write_text(PLUGIN + GATED)
    config, said = Config(**TINY, corpus=corpus, models="gated", plugins="mine.py"), Queue()
    monkeypatch.setattr("gltmn.sweeps.workers.say", said.put)
    polls, has_workers = [], Pool._has_workers
    monkeypatch.setattr(Pool, "_has_workers", lambda pool: polls.append(has_workers(pool)) or polls[-1])
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with (
        ThreadPoolExecutor() as threads,
        LocalCluster(n_workers=0, threads_per_worker=1, memory_limit=0, **loopback) as own,
    ):
        future = threads.submit(sweep, config, seeds=0, scheduler=own.scheduler_address, report=False)
        try:
            assert "no workers" in said.get(timeout=120)
            own.scale(1)
            while not (future.done() or (Path("halfway").exists() and any(polls))):  # the sweep has seen the worker
                time.sleep(0.01)
            (worker,) = own.workers.values()
            monkeypatch.setattr(worker, "close", partial(worker.close, timeout=0.1))  # it would wait 30 s for the trial
            own.loop.add_callback(worker.close_gracefully)  # what it does when its --lifetime is over
            assert "no workers" in said.get(timeout=120) and not future.done()
            own.scale(2)
        finally:
            Path("go").touch()
        result = future.result()
    assert result.failures.empty
    assert losses(result.path / result.table["run"][0] / "gated") == losses(run(config, report=False)["gated"].path)


def test_a_local_cluster_leaves_the_environment_as_it_was(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    with local_pool("cpu", 1, 1, 1e6) as pool:
        assert pool.client.submit(os.getenv, "MKL_NUM_THREADS").result() == "1"
    assert dict(os.environ) == before


def stored_sweep(results):
    """The report and the summary of a sweep with these bits a byte, by model and seed."""
    trial = {"stage": "report", "stream": "", "settings": "", "error": None, "perplexity": 4.0, "run": ""}
    trials = [
        trial | {"model": model, "seed": seed, "bits_per_byte": bits}
        for model, values in results.items()
        for seed, bits in enumerate(values)
    ]
    save_sweep(
        Path(), {"given": {}, "grids": [], "seeds": [0, 1, 2], "dev_seeds": [], "oracles": [], "varied": []}, trials
    )
    return write_sweep_report(".").read_text(encoding="utf-8"), Sweep(".").summary()


def test_identical_seeds_give_no_interval_and_no_significance():
    page, summary = stored_sweep({"ngram": [2.1] * 3, "counting": [2.3] * 3})
    assert "ngram has the lowest bits per byte: 2.100 over 3 seeds" in page and "the same with every seed" in page
    assert not re.search(r"± \d|\d\*|significant", page + summary)
    assert Sweep(".").differences()[["low", "high"]].isna().all(axis=None)


def test_a_tie_has_no_winner():
    page, _ = stored_sweep({"a": [2.0, 2.2, 2.4], "worse": [3.0, 3.1, 3.3], "b": [2.2, 2.4, 2.0001]})
    assert "a and b tie for the lowest bits per byte: 2.200." in page and "has the lowest" not in page


def test_a_model_keeps_its_colour_in_a_stream_that_lacks_another():
    means = pd.DataFrame(
        {"model": ["mine", "yours"], "settings": "", "metric": "perplexity", "mean": 1, "low": 0, "high": 2}
    )
    both, one = (plot_means(part, ["perplexity"], ["mine", "yours"]).axes[0].lines for part in (means, means[1:]))
    assert both[0].get_color() != both[-1].get_color() == one[-1].get_color()


def documents(count=60):
    lines = {name: made_up_text(letters, 0).splitlines() for name, letters in {"a": "abcde", "b": "vwxyz"}.items()}
    return pd.DataFrame({"text": [lines["ab"[n // 10 % 2]][n] + " the invoice" for n in range(count)]})


def test_documents_choose_on_a_prefix_and_report_the_rest(cluster, capsys):
    options = {"seeds": "0,1", "dev_seeds": 7, "scheduler": cluster.scheduler_address, "report": False}
    config = Config(corpus=documents(), models="ngram", ngram_entries=10_000, device="cpu")
    result = sweep(config, "ngram_order=1,4", **options)
    dev, reported = (Run(result.path / result.table["run"][row]).first for row in (0, 2))
    chosen, rest = dev.documents["document"].tolist(), reported.documents["document"].tolist()
    assert chosen + rest == list(range(60)) and min(len(chosen), len(rest)) > 25
    assert result.table["bits_per_byte"][2] == reported.metrics["bits_per_byte"]
    assert "reused" not in result.summary() and not re.search(r"± \d", result.summary())
    assert "Warning" not in capsys.readouterr().err

    again = sweep(config, "ngram_order=1,4", **options | {"seeds": "0-2"})
    assert re.search(rf"2 of 3, from {reported.provenance[:10]}", again.summary())


def test_quote_holds_for_every_trial_and_lasts(cluster):
    def quoted():
        return {path.parts[3] for path in Path("sweep").rglob("*.json") if "invoice" in path.read_text()}

    documents(20).to_csv("notes.csv")
    config = Config(corpus="notes.csv", models="ngram", ngram_entries=10_000, device="cpu", out="sweep")
    again = partial(sweep, scheduler=cluster.scheduler_address, report=False)
    again(replace(config, quote="documents"), seeds=0), again(config, seeds=1)
    assert len(quoted()) == 2
    again(replace(config, quote="none"), seeds=1), again(config, seeds=2)
    assert not quoted()
    assert main(["report", "sweep", "--quote", "documents"]) == 0 and len(quoted()) == 3
    assert main(["report", "sweep", "--quote", "none"]) == 0 and not quoted()


TRACKER = """
import numpy as np
from gltmn.extend import Tracker, context_tracker

@context_tracker("alphabet")
class Alphabet(Tracker):
    def follow(self, inputs):
        self.slot = int(inputs.float().mean() > 5)
        return super().follow(inputs)

    def learn(self, loss):
        if self.slot == len(self.ids):
            self.open(0)
        self.belief = np.eye(len(self.ids))[self.slot]
        return self.slot
"""


def test_trackers_are_compared_and_ones_own_reaches_the_workers(cluster):
    exec(TRACKER, {"__name__": "__main__"})
    texts = {name: made_up_text(letters, 0) for name, letters in {"a": "abcde", "b": "vwxyz"}.items()}
    config = Config(**TINY | {"fragments": 10}, corpus=texts, models="gltmn-recall,lstm")
    options = {"seeds": 0, "dev_seeds": 7, "choose_by": "adjusted_rand", "scheduler": cluster.scheduler_address}
    result = sweep(config, "tracker=single,alphabet", **options, report=False)
    table = result.table.set_index(["stage", "settings"])["adjusted_rand"]
    assert table["dev", "tracker=single"] == 0 and table["report", "tracker=alphabet"] == 1 and len(table) == 4
    assert "adjusted_rand" in result.summary() and result.failures.empty


def test_a_table_is_chosen_by_accuracy(cluster):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=800)})
    table.assign(y=np.where(table["x"] > 0, "up", "down")).to_csv("table.csv", index=False)
    arguments = flags(corpus="table.csv", target_field="y", models="network,last-label", hidden=8, device="cpu")
    arguments += flags(grid="lr=1e-6,0.03", seeds=0, dev_seeds=7, out="sweep", scheduler=cluster.scheduler_address)
    assert main(["sweep", *arguments]) == 0
    result = Sweep("sweep")
    assert list(result.table.query("stage == 'report'")["settings"]) == ["lr=0.03", ""]
    page = result.report.read_text(encoding="utf-8")
    assert "chosen by accuracy" in page and "network with lr=0.03 has the highest accuracy" in page


def test_a_backbones_relative_path_reaches_workers_that_work_elsewhere(monkeypatch):
    from backbones import save_backbone

    def train_elsewhere(configs):
        with chdir(mkdtemp(dir=".")):
            for config in configs:
                run(config, report=False)
        return [(number, None) for number in range(len(configs))]

    monkeypatch.setattr(workers, "existing_pool", lambda _: nullcontext(SimpleNamespace(train=train_elsewhere)))
    sizes = {"steps": 1, "lookback": 20, "device": "cpu"}
    config = Config(corpus=["abc abd", "abe"], backbone=save_backbone("backbone"), models="frozen", **sizes)
    assert sweep(config, seeds=0, scheduler="elsewhere", report=False).table["bits_per_byte"].notna().all()


def test_a_killed_worker_costs_nothing(cluster, corpus):
    settings = TINY | {"corpus": corpus, "models": "gltmn", "rows": 1, "steps": 4, "fragments": 2, "period": 60}
    config = Config(**settings, dropout=0.2, checkpoint_seconds=0, out="sweep")
    with Client(cluster, set_as_default=False) as client, ThreadPoolExecutor() as threads:
        (victim,) = client.run(os.getpid).values()
        future = threads.submit(sweep, config, seeds="0,1", scheduler=cluster.scheduler_address, report=False)
        while not future.done():
            busy = [file.path for file in psutil.Process(victim).open_files() if file.path.endswith("losses.jsonl")]
            if busy and Path(busy[0]).read_bytes().count(b"\n") > 20:
                break
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        assert not Path(busy[0]).with_name("metrics.json").exists()
        result = future.result()
    assert result.failures.empty and len(result.table) == 2
    for trial in result.table.itertuples():
        whole = run(Config(**settings, dropout=0.2, seed=trial.seed), report=False)
        assert losses(result.path / trial.run / "gltmn") == losses(whole["gltmn"].path)
