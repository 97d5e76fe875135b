"""Pretrained sentence models from Hugging Face, by name or from a folder. No code of a model's own is run."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.devices import FULL, borrowed_generator, fastest, lent
from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.inputs import chunks
from elsewhere.core.progress import bar
from elsewhere.core.reproducibility import digest
from elsewhere.core.stored import Attachments
from elsewhere.core.torch_modules import parse_tensors
from elsewhere.core.types import Array, Json
from elsewhere.features.backbones.hub import (
    folder_with,
    library,
    naming_failures,
    quiet_transformers,
    self_contained,
)

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
LENGTH, POOLING = "sentence_bert_config.json", "1_Pooling/config.json"  # sentence-transformers adds these
MOST_TOKENS, BATCH_TOKENS = 256, 2048  # in a text, and in one pass
TRIED_TEXTS = 4  # to see whether bfloat16 is exact enough
BLOCK = 1024  # texts between two writes to the cache


@dataclass(frozen=True, eq=False)
class SentenceModel:
    """A frozen Transformer that turns each text into a vector of unit length.

    Attributes:
        name: its repository, or the name of its folder.
        files: the checkpoint as it was published, which every version of Transformers can read.
        most_tokens: where a text is cut off.
        pools_first: whether the features are the first token's, and not the mean of all.
    """

    name: str
    files: dict[str, bytes]
    most_tokens: int
    pools_first: bool

    @classmethod
    def pretrained(cls, name: str) -> Self:
        """Load a sentence model from its repository on the Hub, or from its folder."""
        folder = as_path(name)
        is_local = folder.is_dir() or name.startswith(("/", ".", "~"))

        def settings(file: str) -> Json:
            return dict(json.loads((folder / file).read_bytes())) if (folder / file).is_file() else {}

        with naming_failures(f"sentence model {name!r}", ", ".join(FILES)):
            if not is_local:
                folder = folder_with(name, FILES, optional=(LENGTH, POOLING))
            files = {file: (folder / file).read_bytes() for file in FILES}
            limits = settings(LENGTH).get("max_seq_length"), settings(CONFIG).get("max_position_embeddings")
            model = cls(
                folder.resolve().name if is_local else name,
                files,
                min([MOST_TOKENS, *filter(None, limits)]),
                bool(settings(POOLING).get("pooling_mode_cls_token")),
            )
            model.uncached(["a trial"])  # so that a faulty checkpoint fails here
        return model

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the checkpoint and its pooling, by which caches and run folders know it."""
        contents = [hashlib.sha256(self.files[file]).hexdigest() for file in FILES]
        return digest(contents, self.most_tokens, self.pools_first)

    def are_cut_off(self, texts: list[str]) -> Array:
        """Return a mask of the texts that have more tokens than the model reads."""
        return np.array([bool(self._tokenizer.encode(text).overflowing) for text in texts], bool)

    def uncached(self, texts: list[str], device: str = "cpu") -> Array:
        """Return the embeddings `[texts, features]` in float32, so that every machine predicts alike."""
        with lent(self._network, device) as network:
            return self._features(texts, network)

    def cached(self, texts: list[str], device: str, progress: bool) -> Array:
        """Return the embeddings of a study's texts, in the fastest precision, computing only new ones."""
        keys = np.array([key_of(text.encode()) for text in texts])
        precision, network = fastest(
            self._network,
            device,
            lambda precision: all(self._cache(precision).has(keys)),
            lambda network: self._features(texts[:TRIED_TEXTS], network),
        )
        cache = self._cache(precision)
        new = np.flatnonzero(np.logical_not(cache.has(keys)))
        with (
            bar(f"Embedding {len(new):,} texts in {precision}", progress and len(new) > 0) as tell,
            lent(network, device if len(new) else "cpu") as there,
        ):
            for start in range(0, len(new), BLOCK):
                rows = new[start : start + BLOCK]
                features = self._features([texts[row] for row in rows], there)
                cache.put(keys[rows], (each.tobytes() for each in features))
                tell((start + BLOCK) / len(new))
        return np.concatenate([cache.rows(some, np.float32) for some in chunks(keys, BLOCK)])

    def dump(self, attachments: Attachments) -> Json:
        """Attach the checkpoint's files, which several columns may share, and return the stored form."""
        return {
            "name": self.name,
            "files": {file: attachments.add_once(f"text-{file}", self.files[file]) for file in FILES},
            "most_tokens": self.most_tokens,
            "pools_first": self.pools_first,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stored model. Its network is built when it is first used."""
        files = {file: attachments.files[name] for file, name in stored["files"].items()}
        return cls(stored["name"], files, stored["most_tokens"], stored["pools_first"])

    @cached_property
    def _network(self) -> Any:
        with quiet_transformers() as transformers, borrowed_generator():
            config = transformers.AutoConfig.for_model(**self_contained(json.loads(self.files[CONFIG])))
            network, loading = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                None, config=config, state_dict=parse_tensors(self.files[WEIGHTS]), output_loading_info=True
            )
        if absent := [key for key in loading["missing_keys"] if "pooler" not in key]:
            raise InputError(
                f"{self.name} lacks {len(absent)} of its network's weights, such as {min(absent)}."
            )
        return network.float().eval()

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = library("tokenizers").Tokenizer.from_str(self.files[TOKENIZER].decode())
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.most_tokens)
        return tokenizer

    def _cache(self, precision: str) -> Cache:
        return Cache.named(f"sentences-{self.fingerprint}" + ("" if precision == FULL else f"-{precision}"))

    @torch.no_grad()
    def _features(self, texts: list[str], network: Any) -> Array:
        """Return the embeddings, batching texts of similar length so that little is padded."""
        tokens = [torch.tensor(self._tokenizer.encode(text).ids or [0], dtype=torch.int32) for text in texts]
        waiting = sorted(range(len(texts)), key=lambda row: len(tokens[row]))
        features = np.zeros((len(texts), network.config.hidden_size), np.float32)
        while waiting:
            count = min(BATCH_TOKENS // len(tokens[waiting[-1]]), len(waiting))
            rows = [waiting.pop() for _ in range(count)]
            ids = nn.utils.rnn.pad_sequence([tokens[row] for row in rows], batch_first=True).long()
            lengths = torch.tensor([len(tokens[row]) for row in rows])
            mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
            outputs = network(input_ids=ids.to(network.device), attention_mask=mask.to(network.device))
            states = outputs.last_hidden_state.float().cpu()
            pooled = states[:, 0] if self.pools_first else (states * mask[..., None]).sum(1)
            features[rows] = nn.functional.normalize(pooled).numpy()
        return features
