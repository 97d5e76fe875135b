"""The neural methods, with one file for each family. Start with `method.py`, which has their contract."""

from elsewhere.neural.methods.adaptive import ARM, MTL
from elsewhere.neural.methods.alignment import CDANN, CORAL, DANN, MMD, CausIRL
from elsewhere.neural.methods.bottleneck import IBERM, IBIRM, IIB
from elsewhere.neural.methods.gradients import IGA, IRM, MLDG, Fishr
from elsewhere.neural.methods.method import ERM, Method, Penalised, Step
from elsewhere.neural.methods.regularisers import RSC, SD, Mixup, SagNet, SelfReg
from elsewhere.neural.methods.risks import EQRM, RDM, GroupDRO, VREx
from elsewhere.neural.methods.twins import TwinsDirect, TwinsERM, TwinsIRM

# In the order in which they are listed and compared.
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
