"""Models on a pretrained backbone. Only the last test needs a network."""

import math
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch
from backbones import KINDS, TEXTS, documents, save_backbone, tokenizer
from helpers import losses, snapshot
from peft import PeftModel
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from gltmn.analysis.contexts import adjusted_rand
from gltmn.bench.benchmark import Workload, benchmark
from gltmn.bench.peft_loop import peft_twin
from gltmn.catalogue import resolve
from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.evaluation.loop import learn_model
from gltmn.experiment import Config, Plan, run
from gltmn.explorer.app import Explorer
from gltmn.extend import Learner, Tracker, context_tracker, model
from gltmn.models.learner import innermost
from gltmn.models.registry import built_in_models
from gltmn.pretrained.corrections import shorten
from gltmn.runs.checkpoint import load_checkpoint
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel
from gltmn.training import learn_online

MODELS = [name for name in built_in_models if "backbone" in built_in_models[name] and "+" not in name] + [
    "gltmn+cache",
    "independent+cache",
]
MODELS += ["gltmn-hybrid(rank=0)", "gltmn-hybrid(power=0,neighbours=0,ngrams=false)"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_backbone(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(scope="module")
def config(folders):
    def config(models, kind="gpt2", **changes):
        stream = {"corpus": documents(), "label_field": "source", "steps": 10, "backbone": folders[kind]}
        sizes = {"lookback": 20, "lr": 0.01, "hidden": 4, "period": 500, "cache_size": 150, "device": "cpu"}
        return Config(**stream | sizes | changes, models=models)

    return config


def start(config):
    """A new learner, its stream, and the loop over it."""
    chosen, stream = resolve(config), make_stream(config)
    learner = chosen.build(len(stream.vocabulary), len(stream.classes))
    return learner, stream, learn_model(chosen, learner, stream)


def copy(state):
    return {name: value.clone() for name, value in state.items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize("kind", KINDS)
def test_frozen_is_transformers_own_loss_with_the_stated_context(kind, config, folders):
    texts = [one["text"] + "\n" for one in documents()[:20]]
    ids = torch.tensor([0, *(token for text in texts for token in tokenizer().encode(text))])
    theirs, expected = AutoModelForCausalLM.from_pretrained(folders[kind]).eval(), []
    for first in range(0, len(ids) - 1, 100):
        past = torch.cat((ids[:1], ids[first - 19 : first])) if first else ids[:0]
        window = torch.cat((past, ids[first : first + 101]))[None]
        labels = window.masked_fill(torch.arange(window.shape[1]) <= len(past), -100)
        expected.append(theirs(window, labels=labels).loss.item() * (labels >= 0).sum().item())

    frozen = run(config("frozen", kind, corpus=documents()[:20]), report=False)["frozen"]
    table, size = frozen.documents, sum(len(text.encode()) for text in texts)
    assert len(expected) > 2 and [100 * loss for loss in losses(frozen.path)[:-1]] == pytest.approx(
        expected[:-1], rel=1e-5
    )
    assert (table["tokens"].sum(), table["bytes"].sum()) == (len(ids) - 1, size)
    assert frozen.metrics["bits_per_byte"] == pytest.approx(sum(expected) / math.log(2) / size, rel=1e-5)
    assert table["bits"].sum() == pytest.approx(sum(expected) / math.log(2), rel=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "falcon"])
def test_lora_is_the_plain_peft_loop(kind, config):
    learner, stream, _ = start(config("lora", kind, max_tokens=600))
    plain = [loss for _, loss in learn_online(peft_twin(learner, lr=0.01), stream)]
    assert [loss for _, loss in learn_online(learner, stream)] == pytest.approx(plain, rel=1e-4)
    assert plain[-1] < plain[0] - 0.2


@pytest.fixture(scope="module")
def baseline(config):
    return [step.loss for step in start(config("frozen", max_tokens=2000))[2]]


@pytest.mark.parametrize("name", MODELS)
def test_it_learns_stays_causal_and_leaves_the_backbone_alone(name, config, baseline):
    frozen, stream, _ = start(config("frozen", max_tokens=2000))
    weights = copy(frozen.backbone.model.state_dict())
    learner, _, steps = start(config(name, max_tokens=2000))
    ours = [step.loss for step in steps]
    assert name == "frozen" or sum(ours[-5:]) < sum(baseline[-5:]) - 0.1
    assert "cache" in name or "hybrid" in name or ours[0] == pytest.approx(baseline[0], abs=1e-5)
    inner = innermost(learner)
    assert getattr(getattr(inner, "routing", inner), "reader", inner).backbone is frozen.backbone
    assert same(frozen.backbone.model.state_dict(), weights)

    inputs = stream[3].inputs
    expected = learner.predict(inputs).clone()
    assert_close(expected.logsumexp(2), torch.zeros(100, 1), atol=1e-4, rtol=0)
    for step in (1, 37, 99):
        predicted = learner.predict(torch.cat((inputs[:step], stream[19].inputs[step:] + 1)))
        assert_close(predicted[:step], expected[:step], atol=1e-5, rtol=0)
        assert not torch.allclose(predicted[step], expected[step], atol=1e-3)


@pytest.mark.parametrize("name", ["gltmn-hybrid", "lora+cache", "gltmn"])
def test_no_model_beats_the_entropy_of_noise(name, config):
    learner, _, _ = start(config(name))
    text, total = torch.randint(1, 21, (3001, 1), generator=torch.Generator().manual_seed(0)), []
    for inputs, targets in zip(text[:-1].split(100), text[1:].split(100), strict=True):
        total.append(-learner.predict(inputs).gather(2, targets[..., None]).mean().item())
        learner.learn(targets)
    assert sum(total[-10:]) / 10 > math.log(20) - 0.01


@pytest.mark.parametrize("name", ["gltmn-recall", "independent"])
def test_the_present_adapter_learns_and_sleeping_ones_never_change(name, config):
    (learner, _, steps), before, slept, woke = start(config(name)), [], set(), set()
    for _ in steps:
        inner = innermost(learner)
        now = [copy(own[0].state_dict()) for own in inner.own]
        present = {slot for slot, context in enumerate(inner.contexts) if context in inner.routing._moved}
        for place, state in enumerate(before):
            assert same(state, now[place]) == (place not in present)
            if place not in present:
                slept.add(place)
            elif place in slept:
                woke.add(place)
        before = now
    assert woke == {0, 1}


def test_a_recalled_context_continues_from_its_own_text(config):
    learner, _, _ = start(config("independent(rank=0)", label_field="source"))
    text, read = torch.arange(1, 121), []
    plan = torch.tensor([0] * 50 + [1] * 32 + [0] * 38)
    for inputs, places in zip(text.split(40), plan.split(40), strict=True):
        learner.model.tracker.follow = lambda _, places=places: torch.eye(2)[places].numpy()
        read.append(learner.predict(inputs[:, None])[:, 0])
        learner.learn(inputs[:, None])

    def plain(*pieces):
        return learner.model.routing.reader.backbone.model(torch.cat(pieces)[None]).logits[0].log_softmax(1)

    assert_close(read[1][:10], plain(text[:1], text[21:50])[-10:])
    assert_close(read[1][10:], plain(text[:1], text[42:80])[-30:])
    assert_close(read[2][2:], plain(text[:1], text[37:50], text[74:])[-38:])


@pytest.mark.parametrize("solver", ["newton", "adam"])
def test_gltmn_runs_the_backbone_once_and_its_ltm_is_frozen(solver, config):
    learner, _, steps = start(config("gltmn", stm=2, max_modules=4, solver=solver, weight_steps=5, max_tokens=2500))
    calls, before, frozen = [], {}, []
    with learner.reader.backbone.model.register_forward_hook(lambda *_: calls.append(1)):
        for batch, _ in enumerate(steps, 1):
            modules = zip(learner.memory.stm + learner.memory.ltm, learner.bank.groups, strict=True)
            now = {number: copy(module.net.state_dict()) for number, module in modules}
            assert len(calls) == batch and all(same(before[n], now[n]) == (n in frozen) for n in before)
            before, frozen = now, list(learner.memory.ltm)
    assert learner.modules == 4 and len(frozen) == 2


def test_the_short_vocabulary_gives_the_whole_ones_gradient(config):
    learner, stream, steps = start(config("plastic", max_modules=3))
    list(islice(steps, 5))
    log_p, targets = learner.predict(stream[5].inputs)[:, 0], stream[5].targets
    output_weight = learner.reader.backbone.output_weight
    p, rows = shorten(log_p.exp(), targets, output_weight)
    error = log_p.exp() - torch.nn.functional.one_hot(targets[:, 0], log_p.shape[1])
    assert_close(learner._fit_weights(targets, share=1), error @ output_weight, atol=1e-5, rtol=0)
    assert_close(p.sum(1), torch.ones(100))
    assert learner.predict(stream[5].inputs).gather(2, targets[..., None]).mean() > log_p.gather(1, targets).mean()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in MODELS[:-1]), ("gltmn-hybrid", "bfloat16"), ("gltmn+cache", "bfloat16")],
)
def test_a_stopped_run_resumes_exactly(name, dtype, config):
    length = 32 if "recall" in name or "hybrid" in name else 20  # a tracker needs more text to find a context
    whole = config(f"it={name}", "llama", dtype=dtype, corpus=documents(3, length), reservoir=3)
    expected = snapshot(run(replace(whole, out="whole"), report=False)["it"].path)
    for batches in (1, 11):
        plan = Plan(replace(whole, out="broken"))
        with plan.locked(), closing(plan.steps("it")) as steps:
            assert len(list(islice(steps, batches))) == batches
    found = snapshot(run(replace(whole, out="broken"), report=False)["it"].path)
    logs = [path for path in expected if path.suffix in (".jsonl", ".csv")]
    assert logs and all(found[Path("broken/it", path.name)] == expected[path] for path in logs)


def test_appended_documents_continue_a_run(config):
    run(config("gltmn-hybrid", corpus=documents()[:55]), report=False)
    longer = config("gltmn-hybrid", corpus=documents()[:95])
    continued, whole = (run(one, report=False).first for one in (longer, replace(longer, out="whole")))
    assert losses(continued.path) == losses(whole.path) and continued.documents.equals(whole.documents)


def test_a_checkpoint_holds_what_was_learned_and_refuses_another_backbone(config, folders):
    lora = run(config("lora", out="run", max_tokens=300), report=False)["lora"]
    state = load_checkpoint(lora.path / "checkpoint.safetensors")[0]
    assert {name.partition(".")[0] for name in state} == {"shared0", "past", "backbone"}
    assert lora.config["backbone_hash"] in bytes(state["backbone"].tolist()).decode()

    other, moved, before = save_backbone(Path("other"), seed=1), save_backbone(Path("moved")), snapshot("run")
    with pytest.raises(InputError, match="the backbone was .* and is now other"):
        run(config("lora", out="run", backbone=other))
    with pytest.raises(InputError, match="has other weights"):
        TrainedModel(lora.path, backbone=other)
    assert snapshot("run") == before
    assert TrainedModel(lora.path, backbone=moved).score("abc") == TrainedModel(lora.path).score("abc")
    assert len(run(config("lora", out="run", backbone=moved, max_tokens=500), report=False)["lora"].log) == 5


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_contexts_adapter_gives_the_same_logits_in_peft(kind, config, folders):
    result = run(config("gltmn-recall", kind), report=False)
    trained, found = TrainedModel(result["gltmn-recall"].path), []
    assert adjusted_rand(result["gltmn-recall"]) > 0.5
    for name, text in TEXTS.items():
        context, learner = trained.context(text[:300]), trained._copy(None)
        inputs = torch.from_numpy(trained.vocabulary.encode(text[:100])).long()
        learner.eval()  # with no lookback
        learner.tracker.belief[:] = learner.tracker.ids == context
        ours = learner.predict(inputs[:, None])[:, 0]
        assert set(learner.likeliest_contexts) == {context}
        plain = AutoModelForCausalLM.from_pretrained(folders[kind])
        theirs = PeftModel.from_pretrained(plain, trained.export_adapter(name, context)).eval()
        assert_close(theirs(inputs[None]).logits[0].log_softmax(1), ours, atol=1e-4, rtol=0)
        found.append(context)
    assert found[0] != found[1]

    with pytest.raises(InputError, match="is not empty"):
        trained.export_adapter("one", found[0])
    with pytest.raises(InputError, match="context must be one of 0, 1"):
        trained.export_adapter("new")
    with pytest.raises(InputError, match="has no adapter"):
        TrainedModel(run(config("frozen", kind, max_tokens=9, out="frozen"), report=False).first.path).export_adapter(
            "new"
        )


@pytest.mark.parametrize("kind", ["falcon", "mamba"])
def test_an_adapter_of_another_architecture_loads_in_peft(kind, config, folders):
    trained, inputs = TrainedModel(run(config("lora", kind, max_tokens=200), report=False).first.path), torch.arange(20)
    plain = AutoModelForCausalLM.from_pretrained(folders[kind]).eval()
    before, learner = plain(inputs[None]).logits[0].log_softmax(1), trained._copy(None)
    learner.eval()  # with no lookback
    theirs = PeftModel.from_pretrained(plain, trained.export_adapter("adapter")).eval()
    assert_close(theirs(inputs[None]).logits[0].log_softmax(1), ours := learner.predict(inputs[:, None])[:, 0])
    assert not torch.allclose(ours, before, atol=0.01)


def test_the_experts_that_a_token_passes_through_are_counted(config):
    mixture, dense = (run(config("frozen", kind, max_tokens=400), report=False).first for kind in ("mixtral", "llama"))
    expert, router, layers, read = 3 * 16 * 24, 4 * 16, 2, (100 + 20) / 100
    more = mixture.metrics["flops_per_token"] - dense.metrics["flops_per_token"]
    assert more == pytest.approx(2 * layers * (expert + router) * read)  # two experts in place of one layer
    estimates = [Plan(config("frozen", kind, out=kind + "2")).costs["frozen"].flops for kind in ("mixtral", "llama")]
    assert estimates[0] - estimates[1] == 2 * layers * expert * (100 + 20)


@pytest.mark.parametrize("name", ["frozen", "lora", "gltmn-recall"])
def test_a_trained_model_scores_a_text_after_its_lookback(name, config):
    first, text = documents()[:3], documents()[3]["text"]
    tokens = sum(len(tokenizer().encode(one["text"] + "\n")) for one in first)  # so that the text starts a batch
    part, whole = (
        run(config(name, corpus=corpus, steps=tokens, rows=1, out=f"run{len(corpus)}"), report=False).first
        for corpus in (first, documents()[:4])
    )
    bits = TrainedModel(part.path).token_losses(text)["loss"].sum() / math.log(2)
    assert bits == pytest.approx(whole.documents["bits"].iloc[-1], rel=1e-4)


def test_probes_change_nothing_and_the_backbone_is_counted_once(config):
    classes = {"corpus": TEXTS, "label_field": "", "lam": 300, "fragments": 4}
    models = "frozen,lora,independent,gltmn,gltmn-hybrid"
    plain = run(config(models, **classes), report=False)
    probed = run(config(models, **classes, probe_every=600, probe_tokens=50), report=False)
    assert all(losses(one.path) == losses(plain[name].path) for name, one in probed.models.items())
    assert probed["frozen"].probes.nunique().max() == 1 < probed["lora"].probes.nunique().min()
    size = plain.footprint()
    whole = AutoModelForCausalLM.from_pretrained(plain.first.config["backbone"]).num_parameters()
    assert size.loc["frozen", "parameters"] == whole and size.notna().all(axis=None)
    assert 0 < size.loc["frozen", "flops_per_token"] < size.loc["lora", "flops_per_token"]


def test_a_folder_of_classes_gets_a_report_and_trained_models(config, visit):
    classes = {"corpus": TEXTS, "label_field": "", "lam": 400, "fragments": 10}
    result = run(config("lora+cache,lora,gltmn,gltmn-hybrid,ngram", **classes))
    page = visit(result.report)
    assert "The mixture weights of gltmn" in (text := page.inner_text("body")) and "seen public text" in text
    assert page.locator(".gltmn-player").count() and result.table()["bits_per_byte"].notna().all()
    for name in result.models:
        trained = TrainedModel(result[name].path)
        before = trained.score("aé <s> zz")
        assert "".join(trained.token_losses("a <s> zz")["token"]) == "a <s> zz\n"
        trained.learn(["aé <s> zz"] * 5)
        assert trained.score("aé <s> zz") < before and trained.sample(tokens=5), name
        assert TrainedModel(trained.save(name)).score("abc") == trained.score("abc")
    gltmn = TrainedModel(result["gltmn"].path)
    assert gltmn.sample([0] * gltmn.modules, tokens=20) != gltmn.sample(tokens=20)


def test_unlabelled_documents_get_a_report_and_the_explorer(config):
    result = run(config("lora,gltmn,gltmn-hybrid", label_field=""))
    assert "gltmn-hybrid found 2 contexts" in result.report.read_text(encoding="utf-8")
    explorer = Explorer(result.path)
    for name in result.models:
        explorer.models.value = name
        explorer.scrub.slider.value = len(result[name].log) - 1
        assert "document 15" in explorer.scrub.text.value


def test_a_model_of_your_own_can_load_the_backbone(config):
    @model("mine", on_backbone=True)
    class Mine(Learner):
        def __init__(self, spec, backbone):
            self.network = AutoModelForCausalLM.from_pretrained(backbone).eval()

        def predict(self, inputs):
            return self.network(inputs.T).logits.transpose(0, 1).log_softmax(2)

        def learn(self, targets):
            pass

    result = run(config("mine,frozen", max_tokens=200))
    assert losses(result["mine"].path)[0] == pytest.approx(losses(result["frozen"].path)[0])


def test_a_sweep_and_the_benchmark_take_a_backbone(config):
    swept = sweep(config("frozen,lora", max_tokens=300), "rank=1,2", seeds="0", workers=1, report=False)
    assert swept.failures.empty and len(swept.table) == 3 and swept.table["bits_per_byte"].is_unique
    assert len(benchmark(config("lora"), batches=2).reference) == 2
    hybrid = config("gltmn-hybrid", max_modules=6)
    assert len(Workload(hybrid).full_grown().contexts) == 5


def test_distilgpt2():
    config = Config(corpus=["The quick brown fox jumps over the lazy dog."] * 2, backbone="distilbert/distilgpt2")
    try:
        result = run(replace(config, device="cpu", steps=1), report=False)
    except InputError as error:
        if "cannot be reached" in str(error) or "cannot be downloaded" in str(error):
            pytest.skip(str(error))
        raise
    text = "<|endoftext|>" + "".join(f"{text}\n" for text in config.corpus)
    ids = torch.tensor([AutoTokenizer.from_pretrained(config.backbone).encode(text)])
    loss = AutoModelForCausalLM.from_pretrained(config.backbone)(ids, labels=ids).loss.item()
    assert result["frozen"].documents["bits"].sum() == pytest.approx(loss * (ids.numel() - 1) / math.log(2), rel=1e-4)
    assert len(result["lora"].config["backbone_revision"]) == 40 and result.table()["bits_per_byte"].is_unique


@pytest.mark.parametrize("model", ["replay", "gltmn+cache", "gltmn-hybrid", "gltmn-recall(tracker=loss)"])
def test_a_copy_from_between_the_two_steps_learns_as_the_model_does(model, config):
    learner, stream, steps = start(config(model))
    list(islice(steps, 3))
    learner.predict(stream[3].inputs)
    twin, before = deepcopy(learner), copy(learner.state_dict())
    with pytest.raises(InputError, match="whole numbers"):
        learner.learn(stream[3].targets + 0.5)
    twin.learn(stream[3].targets)
    assert same(before, learner.state_dict()) and not same(before, twin.state_dict())
    learner.learn(stream[3].targets)
    assert same(learner.state_dict(), twin.state_dict())


@pytest.mark.parametrize("model", ["gltmn-recall", "gltmn-hybrid"])
def test_a_tracker_may_ask_for_each_contexts_loss(model, config):
    asked = []

    @context_tracker("asking")
    class Asking(Tracker):
        def learn(self, loss):
            asked.append([loss(slot) for slot in range(len(self.ids))])
            return self.open(0) if len(asked) == 3 else self.likeliest()

    learner, _, steps = start(config(model, tracker="asking"))
    scores = [step.loss for step in islice(steps, 6)]
    assert [losses[-1] for losses in asked] == pytest.approx(scores) and asked[-1][0] != asked[-1][1]
    first = copy(learner.own[0][0].state_dict())
    next(steps)
    assert same(first, learner.own[0][0].state_dict())
    with pytest.raises(InputError, match="nothing to mix"):
        start(config(model, mixer="mean"))


def test_an_adapter_alone_is_an_expert(config):
    learner, stream, _ = start(config("lora"))
    (adapter,), batch, losses = learner.shared, stream[0], []
    for _ in range(3):
        losses.append(cross_entropy(adapter.predict(batch.inputs.numpy())[:, 0], batch.targets[:, 0]))
        adapter.learn(batch.targets.numpy())
    assert losses[0] > losses[1] > losses[2]
