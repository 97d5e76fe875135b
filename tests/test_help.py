"""What `help` shows for the public names."""

import doctest
import inspect
import pydoc
import re
from typing import get_args

import cloudpickle
import pytest

import elsewhere as ew
from elsewhere.core.finding import FindingKind
from elsewhere.neural.methods import METHODS
from elsewhere.neural.methods.method import Batch
from elsewhere.neural.recipe import ImageRecipe

PUBLIC = {name: getattr(ew, name) for name in ew.__all__}
PUBLIC |= {"Batch": Batch}
PUBLIC |= {f"penalties.{name}": getattr(ew.penalties, name) for name in ew.penalties.__all__}


def arguments(thing):
    if thing in (ew.penalties, ew.InputError):  # neither has a signature
        return []
    if thing in (ew.Data, ew.Model, ew.Study):  # no user makes these
        return []
    return list(inspect.signature(thing).parameters)


def shown(thing):
    return " ".join(pydoc.render_doc(thing, renderer=pydoc.plaintext).replace("|", " ").split())


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_purpose_its_arguments_and_an_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.cleandoc(PUBLIC[name].__doc__)
    assert re.match(r"[A-Z].{20,}\.\n\n", text), "The first line should say what it is for."
    for argument in arguments(PUBLIC[name]):
        assert re.search(rf"^ +\**{argument}: ", text, re.MULTILINE), argument
    # pytest runs an example among its module's names, which a reader does not have.
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example)
    assert attempted
    assert not failed


def test_help_lists_each_setting_with_its_default_and_range():
    text = shown(ew.IIB)
    for name, spec in ew.IIB.declared().items():
        assert f"{name}: {spec.about}. Default: {spec.default!r}." in text
    assert "Default: 0.01. A number from 0 up. Searched from 0.0001 to 0.1." in text
    assert "Default: 0.2. A number from 0 to 0.9. Not searched." in text
    assert "Default: 'linear'. One of 'linear', 'mlp'. Not searched." in text
    assert text.index(ew.IIB.purpose()) < text.index("compression: weight") < text.index(">>>")


@pytest.mark.parametrize("kind", [*METHODS, ew.Linear, ew.Trees, ImageRecipe])
def test_the_signature_and_the_docstring_give_the_real_defaults(kind):
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    assert defaults == kind().values()
    assert re.findall(r"Default: (\S+)\. ", kind.__doc__) == [repr(value) for value in defaults.values()]
    assert kind().given() == {}


def test_a_users_method_lists_its_own_and_its_inherited_settings():
    class Mine(ew.Penalised):
        """My method,
        in two lines.

        More about it.
        """

        depth: int = ew.setting(2, "layers", search=[2, 4], at_least=1)

    class Bare(Mine):
        pass

    assert (Mine.purpose(), Bare.purpose()) == ("My method, in two lines.", "")
    for kind in (Mine, Bare, cloudpickle.loads(cloudpickle.dumps(Bare))):
        assert "depth: layers. Default: 2. A whole number from 1 up. Searched among 2, 4." in shown(kind)
        assert kind.__doc__.count("warmup: share of the run") == 1


def test_the_list_of_methods_gives_only_their_purposes(cli):
    assert '"about": "IRM with the Twins penalty.",' in cli("list methods --json").out


@pytest.mark.parametrize("command", ["", "compare", "list"])
def test_a_flag_is_shown_without_a_type(command, cli):
    text = cli(f"{command} --help").out
    assert "Show this message" in text
    assert "<bool>" not in text


def test_finding_documents_every_kind_that_its_type_allows():
    documented = ew.Finding.__doc__.partition("kind:")[2].partition("columns:")[0]
    assert set(re.findall(r"`([a-z-]+)`", documented)) - {"monitor"} == set(get_args(FindingKind))
