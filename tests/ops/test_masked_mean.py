import torch
from hypothesis import given
from hypothesis import strategies as st

from adversharing.ops.masked_mean import masked_mean, reference
from tests.agreement import DTYPES, assert_agree, masks, poisoned, ragged_mask


@given(mask=masks(), dim=st.integers(1, 40), dtype=st.sampled_from(DTYPES))
def test_equals_the_reference(device, mask, dim, dtype):
    real = mask.to(device)
    assert_agree(
        lambda x: masked_mean(x, real).to(dtype),
        lambda x: reference(x, real),
        [poisoned(mask, dim).to(device, dtype)],
    )


def test_forward_mode_and_second_derivatives(device):
    mask = ragged_mask(3, 4).to(device)
    x = torch.randn(3, 4, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: masked_mean(x, mask), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: masked_mean(x, mask).sin(), x)
