"""Every public name has an example in its docstring, and the examples are right."""

import doctest
import importlib
import inspect
import re

import pytest
from matplotlib import pyplot

from odin_fast.rows.spectra import Spectra
from tests.processes import ROOT

MODULES = [
    "odin_fast",
    "odin_fast.analysis",
    "odin_fast.analysis.plots",
    "odin_fast.data",
    "odin_fast.functional",
    "odin_fast.linear",
    "odin_fast.nn",
    "odin_fast.preprocessing",
]
METHODS = [
    "odin_fast.LinearODIN.partial_fit",
    "odin_fast.ODIN.inverse_transform",
    "odin_fast.ODIN.preprocess",
    "odin_fast.ODIN.save",
    "odin_fast.ODIN.to_module",
    "odin_fast.ODINClassifier.classify",
    "odin_fast.ODINRegressor.predict_interval",
    "odin_fast.ODINRegressor.transfer",
]
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
} | {"Spectra": Spectra}
MEMBERS = {
    f"{owner}.{name}": member
    for owner, thing in EXPORTED.items()
    if inspect.isclass(thing)
    for name, member in inspect.getmembers(thing, inspect.isfunction)
    if member.__module__.startswith("odin_fast.")
}
NEED_EXAMPLES = EXPORTED | {name: MEMBERS[name] for name in METHODS}
# Keyed by the object, so that a method which the models share is run once.
HAVE_EXAMPLES = {
    thing: name
    for name, thing in [*MEMBERS.items(), *NEED_EXAMPLES.items()]
    if ">>>" in (thing.__doc__ or "")
}


@pytest.mark.parametrize("name", NEED_EXAMPLES)
def test_a_public_name_has_a_short_example_with_a_result(name):
    section = (NEED_EXAMPLES[name].__doc__ or "").partition("Example:\n")[2]
    examples = doctest.DocTestParser().get_examples(section)
    assert 2 <= sum(example.source.count("\n") for example in examples) <= 6
    assert any(example.want for example in examples)


def test_the_manual_lists_no_other_names():
    page = (ROOT / "docs" / "api.md").read_text()
    rows = re.findall(r"^\| (?:`(odin_fast[\w.]*)` )?\| (`.*?) \| \[", page, re.MULTILINE)
    listed, module = set(), None
    for named, cell in rows:
        module = named or module
        listed |= {f"{module}.{name}" for name in re.findall(r"`(\w+)", cell)}
    assert "odin_fast.ODIN" in listed
    assert listed <= set(EXPORTED)


@pytest.mark.parametrize("thing", HAVE_EXAMPLES, ids=HAVE_EXAMPLES.get)
def test_an_example_runs_on_its_own(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    test = doctest.DocTestParser().get_doctest(thing.__doc__, {}, HAVE_EXAMPLES[thing], None, 0)
    failures = []
    result = doctest.DocTestRunner(verbose=False).run(test, out=failures.append)
    pyplot.close("all")
    assert not result.failed, "".join(failures)
