"""SHIM."""

from elsewhere.study.design.options import DOMAINBED as DOMAINBED
