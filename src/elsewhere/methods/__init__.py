"""The neural methods."""

from elsewhere.methods.adaptive import ARM, MTL
from elsewhere.methods.adversarial import CDANN, DANN
from elsewhere.methods.alignment import CORAL, MMD
from elsewhere.methods.base import Method, Step
from elsewhere.methods.erm import ERM, Penalised
from elsewhere.methods.ib import IBERM, IBIRM
from elsewhere.methods.iib import IIB
from elsewhere.methods.irm import IRM
from elsewhere.methods.mixup import Mixup
from elsewhere.methods.mldg import MLDG
from elsewhere.methods.risks import GroupDRO, VREx
from elsewhere.methods.rsc import RSC
from elsewhere.methods.sagnet import SagNet
from elsewhere.methods.twins import TwinsDirect, TwinsERM, TwinsIRM

METHODS: tuple[type[Method], ...] = (ERM, IIB, TwinsERM, TwinsIRM, TwinsDirect, IRM, IBERM, IBIRM)
METHODS += (VREx, GroupDRO, CORAL, MMD, DANN, CDANN, Mixup, MLDG, MTL, ARM, SagNet, RSC)

__all__ = [
    "ARM",
    "CDANN",
    "CORAL",
    "DANN",
    "ERM",
    "IBERM",
    "IBIRM",
    "IIB",
    "IRM",
    "METHODS",
    "MLDG",
    "MMD",
    "MTL",
    "RSC",
    "GroupDRO",
    "Method",
    "Mixup",
    "Penalised",
    "SagNet",
    "Step",
    "TwinsDirect",
    "TwinsERM",
    "TwinsIRM",
    "VREx",
]
