"""How a network is trained. Every neural method gets the same recipe, and the same draws from it."""

import math

from elsewhere.core.settings import Settings, setting

EPOCHS = 60
STEP_RANGE = (300, 2000)


class Recipe(Settings):
    """The defaults for tables."""

    lr: float = setting(3e-3, "peak learning rate", search=(3e-4, 1e-2))
    weight_decay: float = setting(0.1, "decoupled for adamw, an L2 term otherwise", search=(0.01, 3))
    optimizer: str = setting("adamw", "sgd has momentum 0.9", choices=("adamw", "adam", "sgd"))
    schedule: str = setting("cosine", "how the learning rate falls", choices=("cosine", "constant"))
    clip: float = setting(10.0, "largest norm of the gradient; 0 for no limit")
    averaging: float = setting(
        0.1, "share of the steps so far over which the weights are averaged", at_most=1
    )
    steps: int = setting(0, "training steps; 0 for {} epochs, in {} to {} steps".format(EPOCHS, *STEP_RANGE))
    batch_size: int = setting(128, "rows in a step, shared equally by the domains; 0 for all rows")
    checkpoints: int = setting(10, "how often the network is scored", at_least=1)
    spacing: str = setting("quadratic", "of the checkpoints", choices=("quadratic", "even"))
    precision: str = setting(
        "full",
        "mixed trains the encoder in bfloat16; auto does so on CUDA",
        choices=("full", "mixed", "auto"),
    )
    hidden: int = setting(64, "width of the hidden layers of mlp and compact-cnn", at_least=1)
    width: int = setting(16, "width of z for mlp and compact-cnn", at_least=1)
    bins: int = setting(16, "most quantile bins for a column, for mlp; 0 for none")

    def total_steps(self, n_rows: int) -> int:
        fewest, most = STEP_RANGE
        return self.steps or min(max(EPOCHS * n_rows // (self.batch_size or 1), fewest), most)

    def stops(self, n_rows: int) -> list[int]:
        """The checkpoints' steps. By default they are closer early on, where a small table peaks."""
        total, count, power = self.total_steps(n_rows), self.checkpoints, 1 if self.spacing == "even" else 2
        return sorted({math.ceil(total * n**power / count**power) for n in range(1, count + 1)})

    def lr_factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1.0


class ImageRecipe(Recipe):
    """The defaults for images. Averaged weights would not fit a batch norm's statistics."""

    averaging: float = setting(
        0.0, "share of the steps so far over which the weights are averaged", at_most=1
    )
    lr: float = setting(3e-3, "peak learning rate", search=(1e-3, 1e-2))
    weight_decay: float = setting(0.01, "decoupled for adamw, an L2 term otherwise", search=(1e-3, 0.3))
    steps: int = setting(1000, "training steps", at_least=1)
    hidden: int = setting(128, "width of the hidden layers of mlp and compact-cnn", at_least=1)
    width: int = setting(32, "width of z for mlp and compact-cnn", at_least=1)


class FeatureRecipe(Recipe):
    """The defaults for an MLP on a frozen backbone's features."""

    lr: float = setting(1e-3, "peak learning rate", search=(3e-4, 3e-3))
    steps: int = setting(500, "training steps", at_least=1)
    hidden: int = setting(128, "width of the hidden layers of mlp and compact-cnn", at_least=1)
    width: int = setting(32, "width of z for mlp and compact-cnn", at_least=1)
    bins: int = setting(0, "most quantile bins for a column, for mlp; 0 for none")


class TuningRecipe(Recipe):
    """The defaults for fine-tuning. The learning rate is DomainBed's."""

    lr: float = setting(5e-5, "peak learning rate", search=(1e-5, 3e-4))
    weight_decay: float = setting(0.01, "decoupled for adamw, an L2 term otherwise", search=(1e-3, 0.3))
    steps: int = setting(1000, "training steps", at_least=1)
    batch_size: int = setting(48, "rows in a step, shared equally by the domains; 0 for all rows")
    checkpoints: int = setting(4, "how often the network is scored", at_least=1)
    precision: str = setting(
        "auto",
        "mixed trains the encoder in bfloat16; auto does so on CUDA",
        choices=("full", "mixed", "auto"),
    )


class LinearRecipe(Recipe):
    """The defaults for the linear encoder, whose few weights have farther to go."""

    averaging: float = setting(
        0.0, "share of the steps so far over which the weights are averaged", at_most=1
    )
    lr: float = setting(3e-2, "peak learning rate", search=(3e-3, 0.3))
    weight_decay: float = setting(1e-3, "decoupled for adamw, an L2 term otherwise", search=(1e-5, 1e-2))
    batch_size: int = setting(512, "rows in a step, shared equally by the domains; 0 for all rows")
