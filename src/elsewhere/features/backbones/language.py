"""Pretrained sentence models from Hugging Face, by name or from a folder. No code of a model's own is run.

sentence-transformers pools the tokens, with its own layers. Its loader is not used, since that needs a folder
on disk, and obeys settings in it that would fetch other repositories.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.devices import FULL, borrowed_generator, fastest, lent
from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import as_path
from elsewhere.core.inputs import chunks
from elsewhere.core.phrasing import option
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
# sentence-transformers adds these files.
STEPS, READING, PROMPTS = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
TOKENIZING, POOLING = "tokenizer_config.json", "1_Pooling"
LAYERS = "sentence_transformers.sentence_transformer.modules"
KNOWN_LAYERS = ("Pooling", "Dense", "Normalize")
USUAL_TOKENS = 256  # in a text, if the model states no length
BATCH_TOKENS, UNLIMITED = 2048, 10**9  # Transformers writes a huge number for no limit
TRIED_TEXTS = 4  # to see whether bfloat16 is exact enough
BLOCK = 1024  # texts between two writes to the cache


@dataclass(frozen=True, eq=False)
class SentenceModel:
    """A frozen Transformer that turns each text into a vector of unit length.

    Attributes:
        name: its repository, or the name of its folder.
        files: the checkpoint as it was published, which every version of Transformers can read.
        most_tokens: where a text is cut off.
        layers: the `kind`, `config` and file of `weights` of each layer that follows the Transformer.
        prompt: what is put before every text.
        lowers: whether texts are put in lower case.
        revision: the commit on the Hub that the files came from. None for a folder, and in format 2.
    """

    name: str
    files: dict[str, bytes]
    most_tokens: int
    layers: list[Json]
    prompt: str = ""
    lowers: bool = False
    revision: str | None = None

    @classmethod
    def pretrained(cls, name: str) -> Self:
        """Load a sentence model from its repository on the Hub, or from its folder."""
        folder = as_path(name)
        is_local = folder.is_dir() or name.startswith(("/", ".", "~"))
        with naming_failures(f"sentence model {name!r}", ", ".join(FILES)):
            if not is_local:
                folder = folder_with(
                    name, FILES, (STEPS, READING, PROMPTS, TOKENIZING, f"{POOLING}/{CONFIG}")
                )
                dense = [path for kind, path in _steps_in(folder) if kind == "Dense"]
                folder_with(name, FILES, [f"{path}/{file}" for path in dense for file in (CONFIG, WEIGHTS)])
            files = {file: (folder / file).read_bytes() for file in FILES}
            layers = [_layer_in(folder, kind, path) for kind, path in _steps_in(folder)]
            files |= {
                each["weights"]: (folder / each["weights"]).read_bytes() for each in layers if each["weights"]
            }
            prompts = _settings(folder / PROMPTS)
            model = cls(
                folder.resolve().name if is_local else name,
                files,
                _most_tokens(folder),
                layers,
                prompts.get("prompts", {}).get(prompts.get("default_prompt_name")) or "",
                bool(_settings(folder / READING).get("do_lower_case")),
                revision=None if is_local else folder.name,
            )
            model.uncached(["a trial"])  # so that a faulty checkpoint fails here
        return model

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of all that decides an embedding, by which caches and run folders know the model."""
        contents = [hashlib.sha256(content).hexdigest() for content in self.files.values()]
        return digest(contents, self.most_tokens, self.layers, self.prompt, self.lowers)

    def are_cut_off(self, texts: list[str]) -> Array:
        """Return a mask of the texts that have more tokens than the model reads."""
        return np.array([bool(self._encoded(text).overflowing) for text in texts], bool)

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
            "revision": self.revision,
            "files": {
                file: attachments.add_once(f"text-{Path(file).name}", content)
                for file, content in self.files.items()
            },
            "most_tokens": self.most_tokens,
            "layers": self.layers,
            "prompt": self.prompt,
            "lowers": self.lowers,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stored model. Its network is built when it is first used."""
        files = {file: attachments.files[name] for file, name in stored["files"].items()}
        if "pools_first" in stored:  # format 2
            layers = [_pooling(json.loads(files[CONFIG]), "cls" if stored["pools_first"] else "mean")]
            return cls(stored["name"], files, stored["most_tokens"], layers)
        keys = ("most_tokens", "layers", "prompt", "lowers", "revision")
        return cls(stored["name"], files, **{key: stored[key] for key in keys})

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
    def _pooler(self) -> nn.Module:
        """Return the layers that turn the tokens' states into one vector for each text."""
        pooler = nn.Sequential()
        for layer in self.layers:
            config = dict(layer["config"])
            if activation := config.get("activation_function"):
                config["activation_function"] = getattr(nn, activation.rpartition(".")[2])()
            with borrowed_generator():
                pooler.append(_class_of(layer["kind"])(**config))
            if layer["weights"]:
                pooler[-1].load_state_dict(parse_tensors(self.files[layer["weights"]]))
        return pooler.eval()

    @cached_property
    def _prompt_tokens(self) -> int:
        """Return how many of a text's first tokens are the prompt's, for a pooling that leaves them out."""
        are_special = self._encoded("").special_tokens_mask if self.prompt else [1]
        return len(are_special) - int(are_special[-1])

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = library("tokenizers").Tokenizer.from_str(self.files[TOKENIZER].decode())
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.most_tokens)
        return tokenizer

    def _encoded(self, text: str) -> Any:
        text = self.prompt + text
        return self._tokenizer.encode(text.lower() if self.lowers else text)

    def _cache(self, precision: str) -> Cache:
        return Cache.named(f"sentences-{self.fingerprint}" + ("" if precision == FULL else f"-{precision}"))

    @torch.no_grad()
    def _features(self, texts: list[str], network: Any) -> Array:
        """Return the embeddings, batching texts of similar length so that little is padded."""
        tokens = [torch.tensor(self._encoded(text).ids or [0], dtype=torch.int32) for text in texts]
        waiting = sorted(range(len(texts)), key=lambda row: len(tokens[row]))
        features: dict[int, Array] = {}
        while waiting:
            count = min(BATCH_TOKENS // len(tokens[waiting[-1]]) or 1, len(waiting))
            rows = [waiting.pop() for _ in range(count)]
            ids = nn.utils.rnn.pad_sequence([tokens[row] for row in rows], batch_first=True).long()
            lengths = torch.tensor([len(tokens[row]) for row in rows])
            mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
            outputs = network(input_ids=ids.to(network.device), attention_mask=mask.to(network.device))
            states = outputs.last_hidden_state.float().cpu()
            batch = {"token_embeddings": states, "attention_mask": mask, "prompt_length": self._prompt_tokens}
            pooled = nn.functional.normalize(self._pooler(batch)["sentence_embedding"])
            features.update(zip(rows, pooled.numpy(), strict=True))
        return (
            np.stack([features[row] for row in range(len(texts))])
            if texts
            else self._features([""], network)[:0]
        )


def _settings(path: Path) -> Json:
    """Return what a file of settings holds, or nothing if the model has no such file."""
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _most_tokens(folder: Path) -> int:
    """Return the number of tokens after which sentence-transformers cuts a text off for this model."""
    stated = _settings(folder / READING).get("max_seq_length")
    stated = stated or _settings(folder / TOKENIZING).get("model_max_length") or UNLIMITED
    positions = _settings(folder / CONFIG).get("max_position_embeddings", -1)
    return int(min(stated if stated < UNLIMITED else USUAL_TOKENS, positions if positions > 0 else UNLIMITED))


def _steps_in(folder: Path) -> list[tuple[str, str]]:
    """Return the kind and the subfolder of each layer that follows the Transformer."""
    if not (folder / STEPS).is_file():
        return [("Pooling", POOLING)]
    steps = json.loads((folder / STEPS).read_bytes())[1:]
    return [(step["type"].rpartition(".")[2], step["path"]) for step in steps]


def _layer_in(folder: Path, kind: str, path: str) -> Json:
    """Return the description of one layer. A model that describes no pooling gets the tokens' mean."""
    config = _class_of(kind).load_config(str(folder), path, local_files_only=True)
    if kind == "Pooling":
        config = _pooling(_settings(folder / CONFIG), "mean")["config"] | config
    return {"kind": kind, "config": config, "weights": f"{path}/{WEIGHTS}" if kind == "Dense" else None}


def _pooling(network: Json, mode: str) -> Json:
    config = {"embedding_dimension": network.get("hidden_size", 0), "pooling_mode": mode}
    return {"kind": "Pooling", "config": config, "weights": None}


def _class_of(kind: str) -> Any:
    if kind not in KNOWN_LAYERS:
        raise InputError(
            f"The sentence model has a layer of the kind {kind!r}, and only {listing(KNOWN_LAYERS)} may "
            f"follow its Transformer. Give {option('encoder')} another model."
        )
    return getattr(library(LAYERS), kind)
