"""A digest of a user's own code, so that trials run again when it is edited."""

import inspect
import sys
from contextlib import suppress

from elsewhere.core.seeds import digest

# Of the modules that are run from a user's file, so that one called random.py or torch.py hides no other.
PREFIX = "users_"


def code_digest(instance: object) -> str:
    """Tells one class from another, and notices when a user edits theirs."""
    kind = type(instance)
    sources = [kind.__qualname__]
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] not in ("elsewhere", "torch", "builtins"):
            with suppress(OSError, TypeError):  # typed at a prompt
                is_plugin = parent.__module__.startswith(PREFIX)  # whose whole file is the method's
                sources.append(inspect.getsource(sys.modules[parent.__module__] if is_plugin else parent))
    return digest(sources)
