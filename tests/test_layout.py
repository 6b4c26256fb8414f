"""The notebooks mirror the package, and a `Config` is read only at the top."""

import re
from collections import defaultdict

from helpers import ROOT

# Saved models name the first's module. A notebook for users has the second's page.
EXCEPTIONS = {"models/paper": "gltmn", "sweep": "sweep_"}


def sources():
    for module in sorted((ROOT / "gltmn").rglob("*.py")):
        if found := re.search(r"File to edit: (?:\.\./)+nbs/(\S+)\.ipynb", module.read_text(encoding="utf-8")):
            yield module.relative_to(ROOT / "gltmn").with_suffix("").as_posix(), found[1]


def test_each_module_has_a_notebook_of_its_name_and_the_numbers_have_no_gaps():
    numbers = defaultdict(list)
    for module, notebook in sources():
        folder, number, name = re.fullmatch(r"(.*/|)(?:(\d\d)_)?(.*)", notebook).groups()
        assert folder + name == EXCEPTIONS.get(module, module)
        numbers[folder] += [int(number)] if number else []
    assert len(numbers) > 15
    for folder, found in numbers.items():
        assert sorted(found) == list(range(len(found))), folder


def test_only_the_ways_in_take_a_config():
    """`make_stream` is one too, and `quotes` calls it to read a stored run's corpus again."""
    texts = {module: (ROOT / f"gltmn/{module}.py").read_text(encoding="utf-8") for module, _ in sources()}
    taking = {module for module, text in texts.items() if re.search(r"import .*\bConfig\b", text)}
    below = {module for module in taking if "/" in module and not module.startswith(("sweeps", "bench", "explorer"))}
    assert below <= {"data/stream", "documents/quotes"}
