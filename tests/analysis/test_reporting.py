import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bench.experiments.verdicts import simulate
from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.analysis import plots
from odin_fast.nn import Conv
from odin_fast.rows.spectra import Spectra


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_leads_with_findings_stands_alone_and_keeps_names_as_text(tmp_path):
    x, known = simulate("planted", 0, rows=600, n=30)
    name = '"><script>$\\x$ 温度'
    model, path = LinearODIN(3).fit(x), tmp_path / "page.html"
    analysis.report(model, x, path, {name: known["ramp"], "<b>": 1}, title="<i>", refits=1)
    page = Page(path)
    assert not {"script", "b", "i", "link"} & {tag for tag, _ in page.tags}
    order = f"Latent 1 follows {name}", "function of earlier", "dark variable", "is PCA", "Modes"
    assert sorted(order, key=page.text.index) == list(order)
    assert "goes with the order of the rows" in page.text
    assert "with time" not in page.text
    sources = [found["src"] for _, found in page.tags if "src" in found]
    drawings = [base64.b64decode(s.removeprefix("data:image/svg+xml;base64,")) for s in sources]
    drawn = "".join(text for d in drawings for text in ElementTree.fromstring(d).itertext())
    assert name in drawn


def test_it_says_when_pca_does_as_well(tmp_path, undrawn):
    frame = pd.DataFrame(simulate("pure noise", 0, rows=300, n=8)[0], columns=list("abcdefgh"))
    analysis.report(ODIN(1, epochs=1, random_state=0).fit(frame), frame, tmp_path / "page.html")
    assert "PCA does as well" in Page(tmp_path / "page.html").text


def test_plots_draw_on_the_given_axes_along_the_real_axis(curved):
    axis = np.linspace(900, 400, 36)
    model = LinearODIN(2).fit(Spectra(curved, axis))
    links = analysis.association(model, curved, {"lean": curved[:, 13]})
    arguments = {
        "modes": [analysis.modes(model, curved)],
        "sweep": [analysis.sweep(model, curved, 0)],
        "contributions": [analysis.contributions(model, curved[:2])],
        "latents": [model.transform(curved)],
        "prefix_errors": [analysis.prefix_errors(model)],
        "ablation": [analysis.ablation(model, curved)],
        "stability": [analysis.stability(model, curved, seeds=1, resamples=1)],
        "correlations": [links],
        "regression_errors": [links, "lean"],
        "spatial": [curved[:, 0], curved.reshape(30, 50, 36)],
        "scores": [model.transform(curved)],
        "control_chart": [analysis.outliers(model, curved)],
        "outliers": [analysis.outliers(model, curved)],
    }
    for name in plots.__all__:
        ax = Figure().subplots()
        assert getattr(plots, name)(*arguments[name], ax=ax) is ax
        assert ax.has_data()
        if name in ("modes", "sweep", "contributions"):
            np.testing.assert_array_equal(ax.lines[-1].get_xdata(), axis[::-1])
    np.testing.assert_array_equal(
        plots.sweep(*arguments["sweep"], ax=Figure().subplots()).lines[0].get_ydata(),
        arguments["sweep"][0].iloc[0, ::-1],
    )


def test_an_image_models_modes_are_images(curved):
    modes = analysis.modes(ODIN(2, network=Conv((4, 9), (2,)), epochs=1).fit(curved), curved)
    drawn = plots.modes(modes, ax=Figure().subplots()).images[0].get_array()
    second = modes.iloc[1].to_numpy().reshape(4, 9)
    np.testing.assert_allclose(drawn[:, 10:], second / np.abs(second).max())
    with pytest.raises(ValueError, match="does not hold 36 values"):
        plots.modes(modes, image_shape=(5, 5), ax=Figure().subplots())


def test_many_classes_make_one_finding_and_a_far_spectrum_is_named(tmp_path, undrawn):
    random = np.random.default_rng(0)
    kind = random.integers(3, size=300)
    x = random.normal(size=(3, 20))[kind] + 0.1 * random.normal(size=(300, 20))
    model = LinearODIN(2).fit(x)
    x[123, 4] += 5
    analysis.report(model, x, tmp_path / "page.html", {"oil": np.array(list("abc"))[kind]})
    text = Page(tmp_path / "page.html").text
    assert "pick out 3 of the 3 classes of oil" in text
    assert "The worst: row 123" in text


def test_scores_are_drawn_beside_pcas_in_the_colours_of_their_classes():
    z, kinds = np.arange(12.0).reshape(4, 3), pd.Series(["b", "a", None, "b"], name="oil")
    ours, theirs = plots.scores(z, kinds, pca=-z, pair=(2, 0), ax=Figure().subplots()).figure.axes
    for ax, sign in (ours, 1), (theirs, -1):
        unknown, drawn = ax.collections
        assert (sign * unknown.get_offsets()).tolist() == [[8, 6]]
        places = (sign * drawn.get_offsets()[:, 1]).tolist()
        assert dict(zip(places, drawn.get_array(), strict=True)) == {0: 1, 3: 0, 9: 1}
    assert (ours.get_xlabel(), theirs.get_xlabel()) == ("z3", "PC3")
    assert [text.get_text() for text in theirs.get_legend().get_texts()] == ["a", "b"]
    with pytest.raises(ValueError, match=r"equally long, got \[3, 4\]"):
        plots.scores(z, [1, 2, 3])
    with pytest.raises(ValueError, match="two columns from 0 to 0"):
        plots.scores(z[:, :1])


@pytest.mark.parametrize("times", [[30.0, 10.0, 25.0], pd.to_datetime([30, 10, 25], unit="D")])
def test_traces_and_the_control_chart_are_against_the_times(times):
    line = plots.latents([[3], [1], [2]], times=times, ax=Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_xdata(), np.sort(times))
    assert (np.diff(line.get_ydata()) > 0).all()
    table = pd.DataFrame({"q": [1, 9, 1], "t2": [7, 2, 2]})
    table = table.assign(q_high=table["q"] > 5, t2_high=table["t2"] > 6)
    table.attrs.update(q_limit=5, t2_limit=6)
    panels = plots.control_chart(table, times=times, ax=Figure().subplots()).figure.axes
    for ax, row, limit in zip(panels, (1, 0), (5, 6), strict=True):
        np.testing.assert_array_equal(ax.lines[1].get_xdata(), np.asarray(times)[[row]])
        assert ax.lines[2].get_ydata()[0] == limit


def test_latents_of_a_scan_are_drawn_as_maps():
    scores = np.arange(12.0).reshape(6, 2)
    drawn = plots.latents(scores, image_shape=np.array([2, 3]), ax=Figure().subplots()).images[0]
    assert np.corrcoef(drawn.get_array()[:, :3].ravel(), scores[:, 0])[0, 1] == pytest.approx(1)
