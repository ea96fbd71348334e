"""Guesses the classes of unlabelled rows, in the class mix that their domain seems to have.

The estimate of a mix starts as what the unadapted model predicts, and follows the model only
slowly. A model that teaches itself favours whichever class it predicts most, so an estimate that
followed quickly would run away to that class.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.checks import full_precision
from adversharing._runtime.private import is_plain, is_transformed
from adversharing.ops.adaptation.rows import spread_over
from adversharing.ops.losses.standardise import shares

_LEVELS = 4096  # of how sure a guess is


class Recipe(NamedTuple):
    """The schedule. Times are shares of the whole run."""

    start: float
    """How long a domain is left unadapted."""
    start_if_told: float
    growth: float
    """How fast the share of guesses that is trained on grows."""
    prior: float
    """How much of a domain's log class mix its logits get."""
    guess_weight: float
    """How much the guesses' loss comes to count, where the labels' counts 1."""
    sharpness: float = 2.0
    """Multiplies the logits, which label smoothing keeps small."""
    drift: float = 8.0
    """How many times a mix could be replaced by the model's own guesses in a whole run."""
    early_drift: float = 160.0
    """What `drift` is before the domain's start."""
    first_share: float = 0.1
    """The share of each class's guesses that is trained on. It grows to `last_share`."""
    last_share: float = 0.9

    @classmethod
    def starting_at(cls, start: float, cautious: bool) -> "Recipe":
        """The share is fully grown some three fifths of the way from `start` to the end."""
        prior, guess_weight = (0.4, 0.3) if cautious else (0.5, 1.0)
        return cls(start, min(start, 0.125), 1.3 / (1 - start), prior, guess_weight)


class Memory(NamedTuple):
    """The running state."""

    counts: Tensor
    """`[1 + domains, classes + 1]`: each domain's labels by class, and last its unlabelled rows.
    The first row is for no domain."""
    recent: Tensor
    """`[held, classes]`: the logits of the latest unlabelled rows."""
    owners: Tensor
    """Each held row's domain plus 1, and 0 where there is no row yet."""
    clock: Tensor
    """How many rows have been held, and the step of the last call."""
    told: Tensor
    """`[domains, classes]`: the mixes that are known, and zeros for the others."""
    mix: Tensor
    """`[domains, classes]`, and zeros for a domain with no estimate."""
    offsets: Tensor
    """What must be added to a domain's sharpened logits for its guesses to have that mix."""
    biases: Tensor
    """`[1 + domains, classes]`: what predictions add to the logits, first for no domain."""


class Scored(NamedTuple):
    """One batch with the model's logits. A domain or a label that is unknown is -1."""

    logits: Tensor
    domain: Tensor
    labels: Tensor
    weights: Tensor


class PseudoLabels(NamedTuple):
    targets: Tensor
    """Each row's label or guess."""
    loss_weights: Tensor
    loss_biases: Tensor
    """`[rows, classes]`, to add to the logits in the loss."""
    aligned: Tensor | None
    """Each row's domain if it is to be aligned, or else -1; or None if surely no row is."""


def pseudo_label(
    scored: Scored, memory: Memory, steps: Tensor, total: int, recipe: Recipe
) -> PseudoLabels:
    """Takes a batch into the memory, at this step of the total, and says what to train it on."""
    logits = scored.logits
    served = is_plain(*scored, steps) and native.serves_batch(logits, len(logits), len(memory.mix))
    if not (served and memory.mix.dtype == logits.dtype):
        with full_precision(logits):
            return reference(scored, memory, steps, total, recipe)
    targets, aligned = scored.labels.new_empty(2, len(logits)).unbind()
    room = logits.new_empty(len(logits)), logits.new_empty(logits.shape)
    pseudo = PseudoLabels(targets, *room, aligned)
    arguments = {name: value.contiguous() for name, value in scored._asdict().items()}
    arguments |= memory._asdict() | recipe._asdict() | pseudo._asdict()
    any_aligned = native.run("SelfTraining", logits, **arguments, steps=steps, total_steps=total)
    return pseudo if any_aligned or native.on_gpu(logits) else pseudo._replace(aligned=None)


def reference(
    scored: Scored, memory: Memory, steps: Tensor, total: int, recipe: Recipe
) -> PseudoLabels:
    """The specification."""
    logits, domain, labels, weights = scored
    (classes, dtype), labelled = (logits.shape[1], logits.dtype), labels >= 0
    learning, unlabelled_domain = not is_transformed(), torch.where(labelled, -1, domain)
    if learning:
        places = (domain + 1) * (classes + 1) + torch.where(labelled, labels, classes)
        memory.counts.view(-1).index_add_(0, places, (weights > 0).long())
    told, counts, mix = memory.told.any(1), memory.counts.to(dtype), memory.mix.to(dtype)
    since = steps.to(dtype) / total - recipe.start
    since = since + told.to(dtype) * (recipe.start - recipe.start_if_told)
    begun = since > -1e-6

    def bias_of(mix: Tensor) -> Tensor:
        return recipe.prior * (mix + 0.01 / classes).log()

    prior = bias_of(shares(counts[:, :-1].sum(0) + 1))
    biases = torch.where((begun & mix.any(1))[:, None], bias_of(mix), prior)
    if learning:
        _hold(memory, logits, unlabelled_domain)
        drift = torch.where(begun, recipe.drift, recipe.early_drift)
        pace = (steps - memory.clock[1]).to(dtype) / total * drift.to(dtype)
        memory.clock[1] = steps
        _refit(memory, biases, pace, recipe.sharpness)
        fitted = biases + memory.offsets.to(dtype) / recipe.sharpness * (begun & told)[:, None]
        unlabelled = counts[1:, -1:] / counts[1:].sum(1, keepdim=True).clamp(min=1)
        memory.biases.copy_(torch.cat([prior[None], prior + (fitted - prior) * unlabelled]))

    guesses, surer = _rank(memory, logits, unlabelled_domain, biases, recipe.sharpness)
    share = (recipe.first_share + recipe.growth * since).clamp(max=recipe.last_share)[
        unlabelled_domain
    ]
    started = begun[unlabelled_domain] & (unlabelled_domain >= 0)
    trust = (started & (surer < share - 1e-6)) * (2 * share).clamp(max=1) * recipe.guess_weight
    return PseudoLabels(
        torch.where(started, guesses, labels.clamp(min=0)),
        shares(weights * labelled) + shares(weights * (trust > 0)) * trust,
        torch.cat([prior[None], biases])[unlabelled_domain + 1],
        torch.where(started | (labelled & begun.any()), domain, -1),
    )


def _hold(memory: Memory, logits: Tensor, domain: Tensor) -> None:
    """Holds the rows whose domain is not -1, in place of the oldest."""
    recent, owners, size = memory.recent, memory.owners, len(memory.owners)
    wanted = (domain >= 0) & logits.isfinite().all(1)
    picked = spread_over(wanted, size // 2)
    places = (memory.clock[0] + torch.arange(len(picked), device=picked.device)) % size
    kept, new = wanted[picked], logits[picked].to(recent.dtype)
    recent.index_copy_(0, places, torch.where(kept[:, None], new, recent[places]))
    owners.index_copy_(0, places, torch.where(kept, domain[picked] + 1, owners[places]))
    memory.clock[0] += kept.sum()


def _refit(memory: Memory, biases: Tensor, pace: Tensor, sharpness: float) -> None:
    """Moves the mixes towards the held rows' guesses, and the offsets towards the mixes."""
    domain, (domains, classes) = memory.owners - 1, biases.shape
    told, old, offsets = (t.to(biases.dtype) for t in (memory.told, memory.mix, memory.offsets))

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(domains + 1, classes).index_add(0, memory.owners, values)[1:]

    scores = sharpness * (memory.recent.to(biases.dtype) + biases[domain])
    likeliest = scores.argmax(1, keepdim=True) == torch.arange(classes, device=scores.device)
    counts = sums(likeliest.to(scores.dtype))
    held = counts.sum(1, keepdim=True)
    rate = torch.where(old.any(1, keepdim=True), pace.clamp(0, 1)[:, None], 1) * (held > 0)
    mix = torch.where(told.any(1, keepdim=True), told, old.lerp(shares(counts.T).T, rate))
    memory.mix.copy_(mix)
    for _ in range(2):  # of Sinkhorn's iteration, which goes on where the last call stopped
        guessed = sums((scores + offsets[domain]).softmax(1)) / held.clamp(min=1)
        offsets = offsets + ((mix + 1e-4) / (guessed + 1e-4)).log() * (held > 0)
        offsets = (offsets - offsets.mean(1, keepdim=True)).clamp(-15, 15)
    memory.offsets.copy_(offsets)


def _rank(
    memory: Memory, logits: Tensor, domain: Tensor, biases: Tensor, sharpness: float
) -> tuple[Tensor, Tensor]:
    """Each row's guess, and the share of the like guesses in its domain that are surer."""
    everyone, size = torch.cat([domain, memory.owners - 1]), len(logits)
    scores = sharpness * (torch.cat([logits, memory.recent.to(logits.dtype)]) + biases[everyone])
    scores = scores + memory.offsets.to(logits.dtype)[everyone]
    best, classes = scores.max(1)
    margins = best - scores.scatter(1, classes[:, None], -torch.inf).amax(1)
    # In one sorted list, a group's held rows lie together from the least sure to the surest.
    groups = (everyone * scores.shape[1] + classes) * _LEVELS
    keys = groups + (margins.nan_to_num() * 64).clamp(0, _LEVELS - 2).long()
    bounds = torch.stack([groups[:size], keys[:size] + 1, groups[:size] + _LEVELS])
    first, surer, end = torch.searchsorted(keys[size:].sort().values, bounds).unbind()
    return classes[:size], (end - surer).to(logits.dtype) / (end - first).clamp(min=1)
