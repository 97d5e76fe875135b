"""The names of the built-in encoders. `networks/encoders.py` builds them."""

FOR_ANY_ROWS = {
    "linear": "A linear model: z is the output itself",
    "mlp": "Two hidden layers over the columns and their quantile bins (default for tables)",
}
FOR_IMAGES = {
    "compact-cnn": "Four small convolutions and a neck, fast on a CPU (default for arrays of images)",
    "bare-cnn": "compact-cnn without its neck, which the papers' baselines lack too",
    "domainbed-cnn": "DomainBed's MNIST network: four convolutions with group norm",
    "ahuja-cnn": "The CS-CMNIST network of Ahuja et al.: three convolutions with batch norm",
    "wide-resnet": "Wide ResNet 16-2, which IIB's authors train on the line benchmarks",
}
FOR_SIGNALS = {"signal-cnn": "Three small convolutions along time, trained on the signals themselves"}
ENCODERS = FOR_ANY_ROWS | FOR_IMAGES | FOR_SIGNALS
# Too small to gain from a GPU, and small enough to train many at once.
SMALL_ENCODERS = tuple(FOR_ANY_ROWS)
# How much of a pretrained backbone is trained.
NONE, LAST, ALL = FINETUNING = ("none", "last", "all")
CUSTOM = "custom"  # stands for a module: the user's own, or a backbone that is tuned
OWN_NETWORK = (
    "This model has your own network. Load it with load(path, encoder=network), or --encoder mine.py:Net."
)
