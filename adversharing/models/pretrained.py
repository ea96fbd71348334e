"""A Hugging Face text encoder as a row of the grid."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from adversharing._runtime.checks import autocast_dtype
from adversharing._runtime.private import is_plain
from adversharing._runtime.products import linear
from adversharing._runtime.transfers import upload
from adversharing.errors import InputError, require

_MOST_PADDING = 128  # tokens in one call; another call costs about as much


class Download(NamedTuple):
    body: Any
    """The model, without its embedding table."""
    table: Tensor
    tokenizer: Any
    """A `tokenizers.Tokenizer`."""
    max_tokens: int


def download(name: str) -> Download:
    """Loads an encoder by its Hugging Face name, or from a folder. No code of its own is run."""
    transformers = require("transformers", "pretrained")
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        backend = tokenizer.backend_tokenizer
    except Exception as error:  # the hub, the files and the model classes each have their own
        raise InputError(
            f"{name}: cannot be loaded as an encoder ({' '.join(str(error).split())})"
        ) from error
    lookup = model.get_input_embeddings()
    with torch.no_grad():  # Some tables scale what they return.
        table = lookup(torch.arange(lookup.num_embeddings))
    positions = getattr(model.config, "max_position_embeddings", -1)  # negative if unlimited
    positions = 512 if positions < 0 else positions - 2
    return Download(model, table, backend, min(tokenizer.model_max_length, positions))


class _Linear(nn.Linear):
    """Predicts by way of our own product, which on some processors is twice as fast."""

    def forward(self, input: Tensor) -> Tensor:
        serves = input.is_cpu and is_plain(input) and not autocast_dtype(input)
        if torch.is_grad_enabled() or not serves:
            return super().forward(input)
        rows = linear(input.flatten(0, -2), self.weight, self.bias)
        return rows.unflatten(0, input.shape[:-1])


class PretrainedEncoder(nn.Module):
    """Maps embedded tokens, padded on the right, to the encoder's last layer."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        if body.config.is_encoder_decoder:
            raise InputError("the pretrained model has a decoder; expected a text encoder")
        self.input_size = body.get_input_embeddings().embedding_dim
        self.width = body.config.hidden_size
        body.set_input_embeddings(nn.Embedding(1, self.input_size).requires_grad_(False))
        if getattr(body, "pooler", None) is not None:
            body.pooler = None
        for module in body.modules():
            if type(module) is nn.Linear:
                module.__class__ = _Linear
        self.body = body.eval()

    def train(self, mode: bool = True) -> Self:
        """The body's own dropout stays off: a few epochs need none, and on a CPU it is slow."""
        self.training = mode
        return self

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PretrainedEncoder":
        transformers = require("transformers", "pretrained")
        described = transformers.AutoConfig.for_model(**config)
        return cls(transformers.AutoModel.from_config(described, trust_remote_code=False))

    def check(self, table: Tensor, narrow: bool) -> None:
        """Refuses an encoder that cannot be trained on embedded tokens, in bf16 if `narrow`."""
        x, mask = table[:1].expand(2, 3, -1).clone(), torch.arange(3) < torch.tensor([[3], [2]])
        try:
            with torch.autocast("cpu", torch.bfloat16, narrow), torch.enable_grad():
                torch.autograd.grad(self(x.requires_grad_(), mask).sum(), x)
            with torch.no_grad():
                self(x, mask)
        except Exception as error:  # each model class has its own
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            remedy = "; try --set precision=fp32" * narrow
            raise InputError(
                f"the encoder cannot run on embedded tokens ({cause}){remedy}"
            ) from error

    def config(self) -> dict[str, Any]:
        return {key: value for key, value in self.body.config.to_dict().items() if key[0] != "_"}

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not (x.is_cpu or torch.is_grad_enabled()):
            return self._encode(x, upload(mask, x.device))
        if not x.is_cpu:
            with sdpa_kernel(SDPBackend.MATH):  # The fused ones' gradients differ from run to run.
                return self._encode(x, upload(mask, x.device))
        # A transformer pays for padding, so on a CPU it takes short and long texts separately.
        lengths, order = mask.sum(1).clamp(min=1).sort(descending=True, stable=True)
        output = x.new_zeros(*mask.shape, self.width)
        while len(order):
            time = int(lengths[0])
            count = int(((time - lengths).cumsum(0) <= _MOST_PADDING).sum())
            rows, order, lengths = order[:count], order[count:], lengths[count:]
            with sdpa_kernel(SDPBackend.MATH):  # The fused one's bf16 backward is ten times slower.
                encoded = self._encode(x[:, :time].index_select(0, rows), mask[rows, :time])
            output[:, :time].index_copy_(0, rows, encoded.to(x.dtype))
        return output

    def _encode(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.body(inputs_embeds=x, attention_mask=mask.long()).last_hidden_state
