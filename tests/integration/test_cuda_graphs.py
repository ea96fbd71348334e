"""What only a real GPU can show: that a block's step can be captured, and obeys streams."""

import copy

import pytest
import torch

from tests.blocks.zoo import NAMES, Caller, inputs, loss_and_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("BiLSTM", "GRU")])
def test_a_captured_step_gives_what_an_eager_one_does_on_new_values(name):
    block, batch = Caller(name).cuda(), inputs(device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        loss_and_gradients(block, [*block.parameters()], *batch)
    with torch.cuda.graph(graph, stream=stream):
        found = loss_and_gradients(block, [*block.parameters()], *batch)
    twin = Caller(name).cuda()
    twin.load_state_dict(copy.deepcopy(block.state_dict()))
    for seed in range(3):
        fresh = inputs(device="cuda")
        for kept, new in zip(batch, fresh, strict=True):
            kept.detach().copy_(new.detach())
        torch.cuda.manual_seed(seed)
        graph.replay()
        torch.cuda.manual_seed(seed)
        torch.testing.assert_close(found, loss_and_gradients(twin, [*twin.parameters()], *fresh))


@pytest.mark.parametrize("name", NAMES)
def test_a_block_never_makes_the_host_wait(name):
    block, (x, domain, mask) = Caller(name).cuda(), inputs(device="cuda")
    mask = mask.cpu()
    block(x, domain, mask).backward()
    x.grad = None
    torch.cuda.set_sync_debug_mode("error")
    try:
        block(x, domain, mask).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert x.grad.any()
