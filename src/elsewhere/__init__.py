"""Domain generalization: train on a few sites, and know how well the model holds up at a new one."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elsewhere import penalties as penalties
    from elsewhere.api import Study as Study
    from elsewhere.api import check as check
    from elsewhere.api import compare as compare
    from elsewhere.api import fit as fit
    from elsewhere.benchmarks import benchmark as benchmark
    from elsewhere.core.errors import InputError as InputError
    from elsewhere.core.finding import Finding as Finding
    from elsewhere.core.settings import setting as setting
    from elsewhere.data.dataset import Data as Data
    from elsewhere.estimators import Classifier as Classifier
    from elsewhere.estimators import Regressor as Regressor
    from elsewhere.learners import Constant as Constant
    from elsewhere.learners import Linear as Linear
    from elsewhere.learners import Trees as Trees
    from elsewhere.methods import ARM as ARM
    from elsewhere.methods import CDANN as CDANN
    from elsewhere.methods import CORAL as CORAL
    from elsewhere.methods import DANN as DANN
    from elsewhere.methods import EQRM as EQRM
    from elsewhere.methods import ERM as ERM
    from elsewhere.methods import IBERM as IBERM
    from elsewhere.methods import IBIRM as IBIRM
    from elsewhere.methods import IGA as IGA
    from elsewhere.methods import IIB as IIB
    from elsewhere.methods import IRM as IRM
    from elsewhere.methods import MLDG as MLDG
    from elsewhere.methods import MMD as MMD
    from elsewhere.methods import MTL as MTL
    from elsewhere.methods import RDM as RDM
    from elsewhere.methods import RSC as RSC
    from elsewhere.methods import SD as SD
    from elsewhere.methods import CausIRL as CausIRL
    from elsewhere.methods import Fishr as Fishr
    from elsewhere.methods import GroupDRO as GroupDRO
    from elsewhere.methods import Method as Method
    from elsewhere.methods import Mixup as Mixup
    from elsewhere.methods import Penalised as Penalised
    from elsewhere.methods import SagNet as SagNet
    from elsewhere.methods import SelfReg as SelfReg
    from elsewhere.methods import Step as Step
    from elsewhere.methods import TwinsDirect as TwinsDirect
    from elsewhere.methods import TwinsERM as TwinsERM
    from elsewhere.methods import TwinsIRM as TwinsIRM
    from elsewhere.methods import VREx as VREx
    from elsewhere.model import Model as Model
    from elsewhere.model import load as load
    from elsewhere.sources import read as read

# Imported on first use, so that `elsewhere --help` does not wait for PyTorch.
_MODULES = {
    "api": ("Study", "check", "compare", "fit"),
    "learners": ("Constant", "Linear", "Trees"),
    "benchmarks": ("benchmark",),
    "core.finding": ("Finding",),
    "core.errors": ("InputError",),
    "core.settings": ("setting",),
    "data.dataset": ("Data",),
    "estimators": ("Classifier", "Regressor"),
    "methods": (
        *("ERM", "IIB", "TwinsERM", "TwinsIRM", "TwinsDirect", "IRM", "IBERM", "IBIRM", "VREx", "GroupDRO"),
        *("CORAL", "MMD", "DANN", "CDANN", "Mixup", "MLDG", "MTL", "ARM", "SagNet", "RSC"),
        *("Fishr", "EQRM", "RDM", "SD", "SelfReg", "IGA", "CausIRL"),
        *("Method", "Penalised", "Step"),
    ),
    "model": ("Model", "load"),
    "sources": ("read",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = ["penalties"]
__all__ += _HOMES


def __getattr__(name: str) -> object:
    if name == "penalties":
        return import_module("elsewhere.penalties")
    if name == "__version__":
        return import_module("importlib.metadata").version("elsewhere")
    if name not in _HOMES:
        raise AttributeError(f"module 'elsewhere' has no attribute {name!r}")
    return getattr(import_module(f"elsewhere.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
