"""Importing from a checkout that the user has made."""

import importlib
import sys
from pathlib import Path
from types import ModuleType


def load(folder: Path, *names: str) -> list[ModuleType]:
    """Both peers have a package named `domainbed`, so none of a peer's modules stays registered."""
    sys.path.insert(0, str(folder))
    try:
        return [importlib.import_module(name) for name in names]
    except ImportError as error:
        sys.exit(f"Cannot import the peer in {folder}: {error}. Check the path, and install what it needs.")
    finally:
        sys.path.remove(str(folder))
        for name in [name for name in sys.modules if name.partition(".")[0] in ("domainbed", "utils")]:
            del sys.modules[name]
