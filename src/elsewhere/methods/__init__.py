"""The neural methods."""

from elsewhere.methods.adaptive import ARM, MTL
from elsewhere.methods.adversarial import CDANN, DANN
from elsewhere.methods.alignment import CORAL, MMD
from elsewhere.methods.base import Method, Step
from elsewhere.methods.causirl import CausIRL
from elsewhere.methods.eqrm import EQRM
from elsewhere.methods.erm import ERM, Penalised
from elsewhere.methods.fishr import Fishr
from elsewhere.methods.ib import IBERM, IBIRM
from elsewhere.methods.iga import IGA
from elsewhere.methods.iib import IIB
from elsewhere.methods.irm import IRM
from elsewhere.methods.mixup import Mixup
from elsewhere.methods.mldg import MLDG
from elsewhere.methods.rdm import RDM
from elsewhere.methods.risks import GroupDRO, VREx
from elsewhere.methods.rsc import RSC
from elsewhere.methods.sagnet import SagNet
from elsewhere.methods.sd import SD
from elsewhere.methods.selfreg import SelfReg
from elsewhere.methods.twins import TwinsDirect, TwinsERM, TwinsIRM

METHODS: tuple[type[Method], ...] = (ERM, IIB, TwinsERM, TwinsIRM, TwinsDirect, IRM, IBERM, IBIRM)
METHODS += (VREx, GroupDRO, CORAL, MMD, DANN, CDANN, Mixup, MLDG, MTL, ARM, SagNet, RSC)
METHODS += (Fishr, EQRM, RDM, SD, SelfReg, IGA, CausIRL)

__all__ = [
    "ARM",
    "CDANN",
    "CORAL",
    "DANN",
    "EQRM",
    "ERM",
    "IBERM",
    "IBIRM",
    "IGA",
    "IIB",
    "IRM",
    "METHODS",
    "MLDG",
    "MMD",
    "MTL",
    "RDM",
    "RSC",
    "SD",
    "CausIRL",
    "Fishr",
    "GroupDRO",
    "Method",
    "Mixup",
    "Penalised",
    "SagNet",
    "SelfReg",
    "Step",
    "TwinsDirect",
    "TwinsERM",
    "TwinsIRM",
    "VREx",
]
