"""The default encoders, and the options that do not suit the data."""

import sys

import numpy as np
import pytest
from kinds import album
from photos import FAST, photo_folder, save_timm

import elsewhere as ew
from elsewhere.features.backbones import image_models
from elsewhere.features.encoder_choice import choose_encoders


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return save_timm(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return photo_folder(tmp_path_factory.mktemp("photos"), each=3)


def arrays(*shape):
    x = np.random.default_rng(0).random((12, *shape), np.float32)
    return ew.read(x=x, y=np.arange(12) % 2, domain=np.arange(12) % 3)


@pytest.mark.parametrize(
    ("finetune", "domainbed", "expected"),
    [
        (None, False, ("google/siglip-base-patch16-224", "none")),
        ("last", False, ("facebook/dinov2-small", "last")),
        (None, True, ("resnet50.tv_in1k", "all")),
    ],
)
def test_the_default_backbones(finetune, domainbed, expected, photos, resnet, monkeypatch):
    asked, backbone = [], image_models.pretrained(str(resnet))
    monkeypatch.setattr(image_models, "pretrained", lambda name: asked.append(name) or backbone)
    (embedder,) = choose_encoders(ew.read(photos), None, finetune, None, domainbed).embedders
    assert (*asked, embedder.finetune) == expected


@pytest.mark.parametrize(
    ("side", "domainbed", "expected"),
    [(28, False, "compact-cnn"), (28, True, "domainbed-cnn"), (32, True, "wide-resnet")],
)
def test_the_default_networks_for_arrays_of_images(side, domainbed, expected):
    assert choose_encoders(arrays(1, side, side), None, None, None, domainbed).network == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoder": "resnet81"}, "Did you mean 'resnet18'"),
        ({"encoder": "./absent"}, "Cannot load .*'absent'"),
        ({"finetune": "some"}, "none, last, all"),
        ({"encoder": "compact-cnn", "finetune": "last"}, "finetune= needs a pretrained"),
        ({"encoder": "compact-cnn,resnet18"}, "only one network"),
        ({"finetune": "last", "methods": "linear,erm"}, "linear cannot fine-tune"),
    ],
)
def test_mistakes_with_photos_are_explained(options, cause, photos, resnet):
    with pytest.raises(ew.InputError, match=cause):
        ew.compare(photos, **{"encoder": resnet} | options)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((5,), {"image_size": 32}, "for images"),
        ((5,), {"encoder": "compact-cnn"}, "needs images"),
        ((5,), {"encoder": "signal-cnn"}, "needs signals"),
        ((5,), {"encoder": "resnet18"}, "Unknown encoder"),
        ((3, 8, 8), {"image_size": 32}, "keep their size"),
        ((3, 8, 8), {"encoder": "resnet18"}, "uint8"),
    ],
)
def test_mistakes_with_arrays_are_explained(shape, options, cause):
    with pytest.raises(ew.InputError, match=cause):
        ew.fit(arrays(*shape), "erm", **FAST | options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mix": True, "drop": "photo"}, "there is none"),
        ({"text": "note"}, "Add .*mix"),
        ({"mix": True, "encoder": "compact-cnn"}, "mix=True needs a pretrained"),
        ({"mix": True, "finetune": "last"}, "images alone"),
    ],
)
def test_what_cannot_be_mixed_is_refused(options, cause, resnet, tmp_path):
    with pytest.raises(ew.InputError, match=cause):
        ew.fit(
            album(tmp_path, rows=8),
            "erm",
            target="kind",
            domain="site",
            **FAST | {"encoder": resnet} | options,
        )


def test_a_backbone_that_is_named_twice_is_refused(photos, resnet):
    with pytest.raises(ew.InputError, match="twice"):
        ew.compare(photos, encoder=[resnet, resnet])


def test_a_missing_extra_gives_the_command_that_installs_it(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ew.InputError, match=r"vision extra: pip install 'timm>=.* 'transformers>="):
        ew.compare(photos)
