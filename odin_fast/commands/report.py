"""`odin-fast report`."""

from argparse import Namespace
from dataclasses import replace

from odin_fast import analysis
from odin_fast.commands.inputs import (
    ids_among,
    is_spare_rank,
    known_targets,
    known_variables,
    model_and_data,
    require_variables,
    with_latents_only,
)
from odin_fast.commands.outputs import check_output
from odin_fast.commands.printing import print_verdicts
from odin_fast.estimators.labelled import LabelledEstimator
from odin_fast.io.known import as_classes


def run(options: Namespace) -> int:
    if options.output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the output must end in .html, got {options.output}")
    if is_spare_rank():
        return 0
    check_output(options.output, [options.model, *options.data, options.meta])
    model, spectra, extras = model_and_data(options)
    if isinstance(model, LabelledEstimator):
        spectra, y = known_targets(options, model, spectra, required=bool(options.meta))
        figures = analysis.report(
            model, spectra, options.output, y=y, refits=options.refits, weights=extras["weights"]
        )
        print(
            "",
            *figures.attrs["headlines"],
            f"\nWrote {options.output}; open it in a browser.",
            sep="\n",
        )
        return 0
    spectra, extras = with_latents_only(model, spectra, extras)
    is_supervised = any(getattr(model, n, None) for n in ("anchors", "classification_weight"))
    if options.refits and is_supervised:
        raise ValueError("this model was fitted with labels; use analysis.report(refits=, y=)")
    categories = [*options.classes, *filter(None, [options.groups])]
    known = known_variables(options, spectra, lambda name: name not in categories)
    require_variables(categories, known, options.meta)
    known |= {name: as_classes(known[name]) for name in options.classes}
    spectra = replace(spectra, labels=spectra.labels | ids_among(spectra, known))
    verdicts = analysis.report(
        model,
        spectra,
        options.output,
        known,
        refits=options.refits,
        title=f"Latents of {options.data[0].name}",
        groups=known.pop(options.groups, None),
        arrangement="unordered" if options.unordered else None,
        **extras,
    )
    print_verdicts(verdicts, options.output)
    return 0
