"""OWL-ViT, which boxes the things in a photo whatever they are, and embeds each box as it embeds words."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from torch import Tensor
from torchvision.ops import box_convert

from casd.cache import CacheRoom, cache_folder, content_key, load_array, pack_arrays, save_array
from casd.data.dataset import TaggedImage
from casd.data.views import View, photo_of
from casd.errors import InputError
from casd.modeling.int8 import round_linear_layers
from casd.parallel import gpu_turn

VERSION = 1  # of what an entry holds; part of the cache's path
FILES = ["*.json", "merges.txt", "model.safetensors"]
PIXEL_MEAN, PIXEL_STD = (122.77, 116.75, 104.09), (68.5, 66.63, 70.32)  # CLIP's
PROMPT = "a photo of a {}"
WORDS_PER_PASS = 128
DELICATE_LAYERS = 3  # the first few make huge values in a few channels, which 8 bits cannot hold
ENTRY_BYTES = 604_000  # of one photo's offers, from OWL-ViT B/32


class Offers(NamedTuple):
    """The N boxes that the finder offers in one photo."""

    boxes: Tensor  # (N, 4) as fractions of the photo
    embeddings: Tensor  # (N, E) of unit length, in float16
    shift: Tensor  # (N, 1)
    scale: Tensor  # (N, 1)

    def logits(self, queries: Tensor) -> Tensor:
        """(N, Q): how well each box matches each query (Q, E)."""
        return (self.embeddings.float() @ queries.T + self.shift) * self.scale


class Finder:
    """It computes on `device`, and returns tensors on the host."""

    def __init__(
        self, source: str, device: torch.device, dtype: torch.dtype, room: CacheRoom, int8: bool = False
    ) -> None:
        self.folder = model_folder(source)
        self.device, self.dtype, self.room, self.int8 = device, dtype, room, int8
        identity = repr(
            [content_key(self.folder / "model.safetensors"), device.type, "int8" if int8 else dtype]
        )
        self.cache = cache_folder() / "features" / f"{_digest(identity)[:16]}-{VERSION}" / "0-0"
        self._loading = Lock()

    def reserve(self, images: Sequence[TaggedImage]) -> None:
        self.room.reserve((self._entry(image), ENTRY_BYTES) for image in images)

    def candidates(self, image: TaggedImage) -> Offers:
        entry = self._entry(image)
        record = load_array(entry)
        if record is None:
            record = pack_arrays({name: one.numpy() for name, one in self._find(image)._asdict().items()})
            if entry in self.room:
                save_array(entry, record)
        return Offers(*(torch.from_numpy(np.array(record[name][0])) for name in Offers._fields))

    def queries(self, words: Sequence[str]) -> Tensor:
        """(Q, E) of unit length."""
        entry = self.cache / f"{_digest(repr([PROMPT, *words]))}.npy"
        queries = load_array(entry)
        if queries is None:
            parts = batched(words, WORDS_PER_PASS, strict=False)
            queries = torch.cat([self._embed(part) for part in parts]).numpy()
            if self.room.budget:
                save_array(entry, queries)
        return torch.from_numpy(np.array(queries))

    def _entry(self, image: TaggedImage) -> Path:
        return self.cache / f"{content_key(image.path)}.npy"

    @property
    def model(self) -> Any:
        with self._loading:
            return self._model

    @cached_property
    def _model(self) -> Any:
        from transformers import OwlViTForObjectDetection  # it takes seconds to import
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # PyTorch's fused attention is slow in bf16 on a CPU.
        attention = "eager" if self.device.type == "cpu" and self.dtype == torch.bfloat16 else "sdpa"
        model: Any = OwlViTForObjectDetection.from_pretrained(self.folder, attn_implementation=attention)
        model.owlvit.to(self.dtype)  # the heads stay in float32, as boxes must
        if self.int8:
            encoder = model.owlvit.vision_model.encoder
            round_linear_layers(encoder, spared=[layer.mlp.fc2 for layer in encoder.layers[:DELICATE_LAYERS]])
        return model.to(self.device).eval()

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.folder)

    @torch.no_grad()
    def _find(self, image: TaggedImage) -> Offers:
        model = self.model
        side = model.config.vision_config.image_size
        pixels = View(side, side).render(photo_of(image), (side, side))  # it was trained on squashed photos
        pixels = (pixels - torch.tensor(PIXEL_MEAN)[:, None, None]) / torch.tensor(PIXEL_STD)[:, None, None]
        with gpu_turn(self.device):
            vision, head = model.owlvit.vision_model, model.class_head
            hidden = vision(pixels[None].to(self.device, self.dtype)).last_hidden_state
            tokens = vision.post_layernorm(hidden)[0].float()
            tokens = model.layer_norm(tokens[1:] * tokens[:1])
            centred = (model.box_head(tokens) + model.box_bias.to(self.device)).sigmoid()
            return Offers(
                boxes=box_convert(centred, "cxcywh", "xyxy").clamp(0, 1).cpu(),
                embeddings=F.normalize(head.dense0(tokens), dim=1).half().cpu(),
                shift=head.logit_shift(tokens).cpu(),
                scale=F.elu(head.logit_scale(tokens)).cpu() + 1,
            )

    @torch.no_grad()
    def _embed(self, words: Sequence[str]) -> Tensor:
        owl = self.model.owlvit
        longest = owl.config.text_config.max_position_embeddings
        prompts = [PROMPT.format(word) for word in words]
        text = self._tokenizer(
            prompts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        hidden = owl.text_model(text.input_ids.to(self.device), text.attention_mask.to(self.device))
        return F.normalize(owl.text_projection(hidden.pooler_output).float(), dim=1).cpu()


def model_folder(source: str) -> Path:
    """`source` is a folder, or a Hugging Face repository, which is downloaded the first time."""
    cause = "it has no model.safetensors"
    try:
        folder = Path(source if Path(source).is_dir() else snapshot_download(source, allow_patterns=FILES))
        if (folder / "model.safetensors").is_file():
            return folder
    except Exception as error:  # the hub and its HTTP client share no base class
        cause = str(error).strip().splitlines()[0]
    raise InputError(
        f"Cannot get the labeller's model {source} ({cause}). Check the connection to huggingface.co, or run "
        "`hf download google/owlvit-base-patch32 --local-dir owlvit` on another machine, copy that folder "
        "here, and set LABELLER.CANDIDATES.MODEL to it. A trained run does not need it."
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
