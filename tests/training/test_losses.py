import numpy as np
import ot
import pytest
import torch

from ssd_deploy.training import losses, transport
from ssd_deploy.training.transport import Dots, solve

SIDE = 16


def problem(counts, seed=0):
    generator = torch.Generator().manual_seed(seed)
    density = torch.rand(len(counts), SIDE, SIDE, generator=generator) ** 6 * 0.15 + 1e-7
    images = torch.repeat_interleave(torch.tensor(counts))
    return density, Dots(torch.rand(len(images), 2, generator=generator) * SIDE * 4, images)


def independent_plan(a, xy, blur, mass):
    centres = np.stack(np.mgrid[:SIDE, :SIDE][::-1], -1).reshape(-1, 2) * 4.0 + 2
    cost, b = ot.dist(centres, xy.double().numpy(), "euclidean"), np.full(len(xy), float(mass))
    plan = ot.unbalanced.sinkhorn_unbalanced(
        a, b, cost, blur, losses.REACH, reg_type="kl", numItermax=20_000, stopThr=1e-13
    )
    return plan, cost, b


@pytest.mark.parametrize(("blur", "mass"), [(3.0, 1), (1.28, 128)])
@pytest.mark.parametrize(("steps", "tolerance"), [(8, 0.05), (200, 0.002)])
def test_the_solver_agrees_with_pot(blur, mass, steps, tolerance):
    density, dots = problem([3, 9])
    kernel = solve(density * mass, dots, mass, 4, blur, losses.REACH, steps)
    sent, received = (
        density * mass * kernel.to_cells(torch.full((12,), float(mass))),
        mass * kernel.to_dots(density * mass),
    )
    for i in range(2):
        plan = independent_plan(density[i].double().numpy().ravel() * mass, dots.xy[dots.image == i], blur, mass)[0]
        assert np.abs(sent[i].numpy().ravel() - plan.sum(1)).sum() < tolerance * plan.sum()
        assert np.abs(received[dots.image == i].numpy() - plan.sum(0)).sum() < tolerance * plan.sum()


def test_the_transport_gradient_is_the_slope_of_pots_optimum():
    def optimum(a):
        plan, cost, b = independent_plan(a, dots.xy, 3.0, 1)

        def divergence(p, q):
            return (p * np.log(p / q) - p + q).sum()

        entropy = divergence(plan, np.outer(a, b)) - a.sum() * b.sum()
        return (
            (plan * cost).sum() + 3 * entropy + losses.REACH * (divergence(plan.sum(1), a) + divergence(plan.sum(0), b))
        )

    density, dots = problem([9])
    a = density.double().numpy().ravel()
    losses.generalized_terms(density.requires_grad_(), dots, 3.0).transport.sum().backward()
    for cell in (0, 77, 200):
        slope = (optimum(a + 1e-5 * (np.arange(len(a)) == cell)) - optimum(a)) / 1e-5 / losses.REACH
        # The entropy's own mass adds blur / reach times the density's share that is sent.
        assert density.grad.ravel()[cell] == pytest.approx(
            slope + 3 / losses.REACH * (1 - density.grad.ravel()[cell].item()), abs=0.03
        )


def test_a_crowded_image_is_solved_in_bounded_blocks(monkeypatch):
    density, dots = problem([4000, 2])
    density[0] *= 700
    whole = losses.paper_loss(density, dots, None)
    monkeypatch.setattr(transport, "KEPT_ELEMENTS", 100_000)
    monkeypatch.setattr(transport, "BLOCK_ELEMENTS", 100_000)
    with torch.profiler.profile(profile_memory=True) as profile:
        in_blocks = losses.paper_loss(density, dots, None)
    assert max(event.self_cpu_memory_usage for event in profile.events()) <= 4 * 100_000
    assert torch.allclose(in_blocks, whole, rtol=1e-2)


@pytest.mark.parametrize("name", losses.LOSSES)
def test_descent_puts_one_object_on_each_dot_and_none_elsewhere(name):
    xy = torch.cartesian_prod(*[torch.arange(14.0, 96, 32)] * 2)
    dots, boxes = Dots(xy, torch.zeros(9, dtype=torch.long)), torch.tensor([0.0, 0, 24, 24]).expand(2, 1, 4)
    logits = torch.full((2, 24, 24), -5.0, requires_grad=True)
    optimiser = torch.optim.Adam([logits], betas=(0.7, 0.9))
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.4 * (1 - step / 200)
        optimiser.zero_grad()
        losses.LOSSES[name](logits.exp(), dots, boxes).sum().backward()
        optimiser.step()
    density = logits.detach().exp()
    near_each_dot = density[0].view(3, 8, 3, 8)[:, 1:6, :, 1:6].sum((1, 3))
    assert near_each_dot.ravel().tolist() == pytest.approx([1] * 9, abs=0.25)  # an even spread gives 0.39
    # At the authors' mass of 128, the entropy inflates a sharp plan by 128 ** (blur / reach), which is a tenth.
    assert density.sum((1, 2)).tolist() == pytest.approx([9, 0], rel=0.1, abs=0.05)


def test_a_dead_output_can_be_raised_but_not_lowered():
    logits = torch.full((1, 1, 2, 4), -1.0, requires_grad=True)
    (losses.coarse_density(logits, 2, 1) * torch.tensor([1.0, -1])).sum().backward()
    assert logits.grad[0, 0, 0].tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize("sigma", [4, 6])
def test_the_combined_loss_is_least_where_each_blob_holds_one_object(sigma):
    xy, cells = torch.cartesian_prod(*[torch.arange(24.0, 192, 48)] * 2), transport.cell_centres(48, 4, "cpu")
    across, down = ((-0.5 * ((cells - axis[:, None]) / sigma) ** 2).softmax(1) for axis in xy.T)
    dots, boxes = Dots(xy, torch.zeros(16, dtype=torch.long)), torch.tensor([[[0.0, 0, 32, 32]]])
    gains = torch.tensor([0.98, 1.02], requires_grad=True)
    sum(losses.compact_loss(gain * (down.T @ across)[None], dots, boxes) for gain in gains).backward()
    assert gains.grad[0] < 0 < gains.grad[1]
