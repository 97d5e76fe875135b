"""DomainBed's recipes and search ranges, which `protocol="domainbed"` selects.

The trainer treats them as any other recipe. docs/domainbed.md says where they differ from DomainBed's code.
"""

from dataclasses import replace

from elsewhere.core.settings import Between, From, Search, like, setting
from elsewhere.core.types import Json
from elsewhere.neural.methods import METHODS, Method
from elsewhere.neural.recipe import Recipe

# DomainBed draws 1 to 10,000 steps of warm-up, which can outlast the run. It does not divide a loss.
_ANNEALED = {"warmup": From(2e-4, 0.9, 0.1)}
_IRM = _ANNEALED | {"invariance": From(0.1, 1e5, 100), "rescale": False}
_IB = _ANNEALED | {"compression": From(0.1, 1e5, 100)}
_ADVERSARIAL = {
    "discriminator_width": From(64, 1024, 256),
    "discriminator_depth": [2, 3, 4],
    "discriminator_steps": From(1, 7, 1),
}
# For each method, the settings whose range or form differs from ours.
SEARCHES: dict[str, Json] = {
    "irm": _IRM,
    "ib-erm": _IB,
    "ib-irm": _IRM | _IB,
    "twins-irm": _IRM,
    "vrex": _ANNEALED | {"invariance": From(0.1, 1e5, 10), "rescale": False},
    "coral": {"warmup": 0},
    "dann": _ADVERSARIAL,
    "cdann": _ADVERSARIAL,
    "mldg": {"transfer": From(0.1, 10, 1), "exact": False, "inner_step": "sign"},
    "arm": {"context_rows": 8},
    "mtl": {"context_rows": 64},
    "fishr": {"invariance": From(10, 1e4, 1000), "warmup": From(0, 0.9, 0.3)},
    "eqrm": {"warmup": From(0.06, 0.63, 0.5)},
    "rdm": {"alignment": From(0.1, 10, 5)},
    "iga": {"invariance": From(10, 1e5, 1000), "warmup": 0},
    "causirl": {"warmup": 0},
}


class DomainBedRecipe(Recipe):
    """DomainBed's recipe for small images, and so for any network that starts from scratch: plain Adam."""

    lr: float = like(Recipe.lr, 1e-3, search=(10**-4.5, 10**-2.5))
    weight_decay: float = like(Recipe.weight_decay, 0.0)
    optimizer: str = like(Recipe.optimizer, "adam")
    schedule: str = like(Recipe.schedule, "constant")
    clip: float = like(Recipe.clip, 0.0)
    averaging: float = like(Recipe.averaging, 0.0)
    steps: int = like(Recipe.steps, 5001, at_least=1)
    batch_size: int = setting(64, "rows that a step takes from each domain; 0 for all rows", search=(8, 512))
    ensemble: int = like(Recipe.ensemble, 1)
    checkpoints: int = like(Recipe.checkpoints, 50)
    spacing: str = like(Recipe.spacing, "even")

    def rows_in_a_step(self, n_domains: int) -> int:
        """Return the number of rows in a batch. DomainBed's batch size is for each domain."""
        return self.batch_size * n_domains

    def searching(self, method: Method) -> Method:
        """Return the method with DomainBed's ranges, but for settings that a user gave or declared anew."""
        kind = next((kind for kind in type(method).__mro__ if kind in METHODS), None)
        if kind is None or not issubclass(kind, Method):
            return method
        settings = dict(SEARCHES.get(kind.name, {}))
        rates: Search | float = self.lr
        if isinstance(search := self.searches().get("lr"), Between):
            rates = From(search.low, search.high, self.lr)
        if "discriminator_lr" in kind.declared():
            settings["discriminator_lr"] = rates
        if "inner_lr" in kind.declared():  # MLDG's trial step is a step of the same Adam
            settings["inner_lr"] = replace(rates, drawn_as="lr") if isinstance(rates, From) else rates
        inherited = [name for name in settings if method.declared()[name] is kind.declared()[name]]
        return method.fix({name: settings[name] for name in inherited if name not in method.given()})


class DomainBedTuningRecipe(DomainBedRecipe):
    """DomainBed's recipe for its pretrained ResNets."""

    is_for_tuning = True

    lr: float = like(Recipe.lr, 5e-5, search=(1e-5, 10**-3.5))
    weight_decay: float = like(Recipe.weight_decay, 0.0, search=(1e-6, 1e-2))
    batch_size: int = like(DomainBedRecipe.batch_size, 32, search=(8, 45))
    checkpoints: int = like(Recipe.checkpoints, 17)
