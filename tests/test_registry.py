"""Others' classes in a model file."""

import copy
import json
import pickle
import sys

import pytest
import torch
from monai.transforms import ScaleIntensityRanged
from torch import nn

from monai_itemclip import register, registry
from monai_itemclip.networks import WordEncoder
from monai_itemclip.registry import describe, rebuild


@pytest.fixture(autouse=True)
def forget_registrations():
    before = set(registry._CLASSES)
    yield
    for name in registry._CLASSES.keys() - before:
        if name.startswith("registered:"):
            registry._CLASSES.pop(name)


def through_json(part):
    return rebuild(json.loads(json.dumps(describe(part))))


def test_every_kind_of_argument_comes_back_as_it_was_given():
    @register
    class Odd:
        def __init__(self, first, /, sizes, *more, act=nn.GELU, scale=2, **named):
            self.seen = (first, sizes.pop(), sizes, more, act, scale, named)

    part = Odd((1, [2, (3,)]), [4, 5], 6, None, extra={"a": (7,)})
    assert through_json(part).seen == part.seen == through_json(copy.deepcopy(part)).seen
    assert describe(part)["scale"] == 2  # a later change of default does not reach the file
    with pytest.raises(ValueError, match="strings as keys"):
        describe(Odd({1: 2}, [0]))
    with pytest.raises(ValueError, match=r"does not take the stored arguments \['gone'\]"):
        rebuild({**describe(part), "gone": 1})


def test_a_class_of_another_package_is_registered_as_it_is(monkeypatch):
    monkeypatch.setattr(ScaleIntensityRanged, "__init__", ScaleIntensityRanged.__init__)  # put back afterwards
    early = ScaleIntensityRanged("image", 0, 10, 0, 1)
    assert register(ScaleIntensityRanged) is register(ScaleIntensityRanged) is ScaleIntensityRanged
    late = pickle.loads(pickle.dumps(ScaleIntensityRanged("image", 0, 10, 0, 1, clip=True)))
    assert through_json(late)({"image": torch.tensor([[5.0, 20.0]])})["image"].tolist() == [[0.5, 1.0]]
    if not hasattr(early, "_stored_as"):
        with pytest.raises(ValueError, match="before its class was registered"):
            describe(early)


def test_a_subclass_is_not_stored_as_its_parent():
    class Louder(WordEncoder):
        def __init__(self, gain):
            super().__init__(8, 8, 16)
            self.gain = gain

    with pytest.raises(ValueError, match=r"register\(Louder\)"):
        describe(Louder(3))
    assert through_json(register(Louder)(3)).gain == 3


def test_names_do_not_collide():
    first, second = (type("WordEncoder", (), {"__module__": module}) for module in ("one", "two"))
    register(first)
    with pytest.raises(ValueError, match=r"one\.WordEncoder has the name 'WordEncoder'"):
        register(second)
    register(name="two.Words")(second)
    assert [type(part) for part in through_json([first(), second(), WordEncoder()])] == [first, second, WordEncoder]
    with pytest.raises(ValueError, match=r"already, as 'two\.Words'"):
        register(second, name="other")
    with pytest.raises(ValueError, match="expected a class"):
        register(through_json)


@pytest.mark.parametrize("name", ["this", "registered:this", "registered:this.s", "pretrained_vit"])
def test_a_file_cannot_have_a_module_imported(name, monkeypatch):
    modules = ["this", "monai_itemclip.networks.pretrained_vit"]
    for module in modules:
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(ValueError, match=repr(name.removeprefix("registered:"))):
        rebuild({"_part_": name})
    assert sys.modules.keys().isdisjoint(modules)


def test_a_renamed_class_of_ours_opens_under_its_old_name(monkeypatch):
    monkeypatch.setitem(registry.RENAMED, "BagOfWords", "WordEncoder")
    assert type(rebuild({"_part_": "BagOfWords", "embedding": 8})) is WordEncoder
