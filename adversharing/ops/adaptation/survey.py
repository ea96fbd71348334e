"""Which domains a call holds, and which of all the domains have labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import is_plain
from adversharing.ops.adaptation.rows import membership


class Survey(NamedTuple):
    member: Tensor
    """`[rows, domains]`: 1 at each row's domain."""
    roles: Tensor
    """`[3, domains]` flags: the domains that are present, those that mostly have labels, and those
    that mostly lack them. The last two are empty until the task has sent a gradient."""
    partial: Tensor | None
    """Whether this is one of a step's several calls; or None where that is surely not so.

    It is if it holds one domain, or none with labels, or none without.
    """


def survey(domain: Tensor, coverage: Tensor, dtype: torch.dtype) -> Survey:
    """`domain` is `[rows]`, with -1 for none. `coverage` is that of a `TaskState`."""
    served = is_plain(domain, coverage) and native.serves_batch(
        domain, len(domain), coverage.shape[1]
    )
    if not (served and coverage.dtype == dtype):
        return reference(domain, coverage, dtype)
    member = coverage.new_empty(len(domain), coverage.shape[1])
    roles = coverage.new_empty((3, coverage.shape[1]), dtype=torch.bool)
    arguments = {"domain": domain.contiguous(), "coverage": coverage}
    flag = roles.new_empty(()) if native.on_gpu(roles) else None
    partial = native.run("Survey", coverage, **arguments, member=member, roles=roles, partial=flag)
    return Survey(member, roles, roles.new_ones(()) if flag is None and partial else flag)


def reference(domain: Tensor, coverage: Tensor, dtype: torch.dtype) -> Survey:
    """The specification."""
    member, (rows, taught) = membership(domain, coverage.shape[1], dtype), coverage.unbind()
    present, share = member.any(0), taught / rows.clamp(min=1e-3)
    labelled = share > share.max() / 2
    unlabelled = (rows > 0) & ~labelled & labelled.any()
    both_kinds = (present & labelled).any() & (present & unlabelled).any()
    partial = (present.sum() == 1) | (unlabelled.any() & ~both_kinds)
    # On another device, reading the flag would make the host wait.
    surely_whole = is_plain(partial) and partial.is_cpu and not partial
    roles = torch.stack([present, labelled, unlabelled])
    return Survey(member, roles, None if surely_whole else partial)
