"""A digest of a user's own network."""

import hashlib
import re

from torch import nn

from elsewhere.core.code import code_digest
from elsewhere.core.seeds import digest
from elsewhere.tensors.files import raw_bytes


def module_digest(module: nn.Module) -> str:
    """Covers a network's code, plain attributes and tensors, but no memory address."""
    tensors = hashlib.sha256()
    for value in [*module.parameters(), *module.buffers()]:
        if not nn.parameter.is_lazy(value):
            tensors.update(raw_bytes(value))
    attributes = [
        re.sub(r" at 0x\w+", "", repr(value))
        for part in module.modules()
        for name, value in vars(part).items()
        if name != "training" and not name.startswith("_")
    ]
    code = [code_digest(part) for part in module.modules()]
    frozen = [name for name, value in module.named_parameters() if not value.requires_grad]
    return digest(code, attributes, frozen, tensors.hexdigest())
