"""Adds the source to a build. It lies beside this folder in a checkout, and within it in an sdist."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        source = root / "elsewhere" if (root / "PKG-INFO").exists() else root.parent / "src" / "elsewhere"
        build_data["force_include"][str(source)] = "elsewhere"
