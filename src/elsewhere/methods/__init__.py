"""The neural methods."""

from elsewhere.methods.base import Method
from elsewhere.methods.erm import ERM
from elsewhere.methods.ib import IBERM, IBIRM
from elsewhere.methods.iib import IIB
from elsewhere.methods.irm import IRM
from elsewhere.methods.twins import TwinsDirect, TwinsERM, TwinsIRM

METHODS: tuple[type[Method], ...] = (ERM, IIB, TwinsERM, TwinsIRM, TwinsDirect, IRM, IBERM, IBIRM)

__all__ = ["ERM", "IBERM", "IBIRM", "IIB", "IRM", "METHODS", "Method", "TwinsDirect", "TwinsERM", "TwinsIRM"]
