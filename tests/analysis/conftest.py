import pytest
from matplotlib.figure import Figure

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, LinearODIN
from odin_fast.nn import MLP

SHORT = {"network": MLP((16,)), "epochs": 4, "batch_size": 128, "random_state": 0}
MODELS = {
    "LinearODIN": LinearODIN(3),
    "whitened": LinearODIN(3, whiten=True),
    "ODIN": ODIN(3, **SHORT),
    "preprocessed": ODIN(3, scaling="channel", remove_mean=True, **SHORT),
    "anchored": ODIN(3, anchors=[1], **SHORT),
    "POLCA": POLCA(3, **SHORT),
    "Autoencoder": Autoencoder(3, **SHORT),
    "BetaVAE": BetaVAE(3, **SHORT),
}


@pytest.fixture
def undrawn(monkeypatch):
    """A page's figures are built but not rendered, which is most of its time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture(scope="session", params=MODELS)
def model(request, curved):
    return MODELS[request.param].fit(curved[:1000], curved[:1000, 13] - curved[:1000, 22])
