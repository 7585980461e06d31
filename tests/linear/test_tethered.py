import pytest
import torch
from sklearn.decomposition import PCA
from torch import nn

from odin_fast.functional import prefix_mask
from odin_fast.linear import Tethered


def bent(rows=600):
    causes = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    causes = causes * torch.tensor([1.0, 0.6, 0.35])
    mixing = torch.randn(3, 20, generator=torch.Generator().manual_seed(1))
    return (0.5 * causes @ mixing).tanh()


def networks(seed, n=20, k=3):
    torch.manual_seed(seed)
    return [
        nn.Sequential(nn.Linear(a, 32), nn.Tanh(), nn.Linear(32, b)) for a, b in ((n, k), (k, n))
    ]


def trained(x, seed, is_tethered):
    encoder, decoder = networks(seed)
    model = Tethered(encoder, decoder, x, 3)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(400):
        z = encoder(x)
        loss = model(x) if is_tethered else (decoder(z * prefix_mask(z)) - x).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        z = model.encode(x) if is_tethered else encoder(x)
        return z, float(((model.decode if is_tethered else decoder)(z) - x).square().mean())


def test_seeds_agree_in_every_latent_and_its_sign_and_the_model_beats_pca():
    x = bent()
    (first, error), (second, _) = (trained(x, seed, True) for seed in (0, 1))
    assert torch.corrcoef(torch.cat([first, second], 1).T).diagonal(3).min() > 0.98
    (first, _), (second, _) = (trained(x, seed, False) for seed in (0, 1))
    assert torch.corrcoef(torch.cat([first, second], 1).T).diagonal(3).min() < 0.9
    pca = PCA(3).fit(x.numpy())
    assert error < ((pca.inverse_transform(pca.transform(x.numpy())) - x.numpy()) ** 2).mean()


def test_networks_that_give_nothing_leave_pca_and_a_loss_of_one():
    x, silent = bent().double() + 3, [network.double() for network in networks(0)]
    for network in silent:
        nn.init.zeros_(network[-1].weight), nn.init.zeros_(network[-1].bias)
    model, pca = Tethered(*silent, x, 3), PCA(2).fit(x.numpy())
    z, scores = model.encode(x)[:, :2], torch.tensor(pca.transform(x.numpy()))
    assert torch.allclose(z.abs(), scores.abs() / scores.std(0, correction=0), atol=1e-6)
    assert torch.allclose(model.decode(z), torch.tensor(pca.inverse_transform(scores.numpy())))
    assert model(x.repeat(50, 1)).item() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_loss_and_its_gradient_do_not_depend_on_the_units(scale):
    results = []
    for x in (bent(), (bent() + 3) * scale):
        model = Tethered(*networks(0), x, 3)
        (loss := model(x)).backward()
        results.append(torch.cat([loss[None], *(p.grad.flatten() for p in model.parameters())]))
    assert torch.allclose(*results, atol=1e-4)


def test_half_networks_take_small_values():
    x = 1e-6 * bent()
    whole, half = (Tethered(*networks(0), x, 3).to(t) for t in (torch.float32, torch.float16))
    assert torch.allclose(half.encode(x), whole.encode(x), atol=1e-2)
    assert half(x).isfinite()


def test_images_keep_their_shape_and_the_state_holds_the_start():
    x = torch.randn(50, 1, 4, 5)

    def built(data):
        encoder = nn.Sequential(nn.Conv2d(1, 2, (4, 5)), nn.Flatten())
        return Tethered(
            encoder, nn.Sequential(nn.Linear(2, 20), nn.Unflatten(1, (1, 4, 5))), data, 2
        )

    model, other = built(x), built(torch.randn(9, 1, 4, 5).numpy())
    other.load_state_dict(model.state_dict())
    assert torch.equal(other.encode(x), model.encode(x))
    with torch.autocast("cpu"):
        assert model(x).dtype == torch.float32


def test_mistakes_are_named():
    x = bent(50)
    with pytest.raises(ValueError, match="from 1 to 20"):
        Tethered(*networks(0), x, 21)
    with pytest.raises(ValueError, match="only 1 directions"):
        Tethered(*networks(0), x[:, :1].expand(-1, 20), 3)
    with pytest.raises(ValueError, match="tether must"):
        Tethered(*networks(0), x, 3, tether=-1)
    with pytest.raises(ValueError, match=r"encoder must give shape \(50, 3\)"):
        Tethered(*networks(0, k=1), x, 3)(x)
    with pytest.raises(ValueError, match=r"decoder must give shape \(50, 20\)"):
        Tethered(networks(0)[0], nn.Linear(3, 1), x, 3)(x)
    with pytest.raises(ValueError, match=r"samples of shape \(20,\)"):
        Tethered(*networks(0), x, 3).encode(x[:, :1])
    with pytest.raises(ValueError, match="1 to 3"):
        Tethered(*networks(0), x, 3).decode(x)
    with pytest.raises(ValueError, match="NaN"):
        Tethered(*networks(0), x.where(x > -0.5, torch.nan), 3)
