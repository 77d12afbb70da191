"""Precision-recall plots and embedding scatter plots, as encoded image files."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from shapeparts.core.colors import get_part_colors
from shapeparts.core.metrics import PrecisionRecallCurve, Scores, compute_auc

DPI = 110


def render_precision_recall_plot(scores: Scores, image_format: str) -> bytes:
    """Plot each part's precision-recall curve under both protocols. `image_format` is 'png', 'svg' or 'pdf'."""
    panels = {"Pooled over all elements (AP)": scores.pooled_curves, "Tags2Parts protocol (AUC)": scores.paper_curves}
    return render_curve_panels(panels, list(scores.parts), image_format)


def render_curve_panels(
    panels: Mapping[str, Mapping[str, PrecisionRecallCurve]], curve_names: Sequence[str], image_format: str
) -> bytes:
    """Plot `panels[title][curve_name]` side by side. A curve's index in `curve_names` selects its color."""
    figure = Figure((6 * len(panels), 5.2 + 0.1 * len(curve_names)), dpi=DPI, layout="constrained")
    colors = dict(zip(curve_names, get_part_colors(np.arange(len(curve_names))) / 255, strict=True))
    for position, (title, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), position, title=title, xlabel="Recall", ylabel="Precision")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        for name, curve in curves.items():
            has_recall = curve.recall > 0
            label = f"{_escape_label(name)}  {compute_auc(curve):.3f}"
            axes.plot(curve.recall[has_recall], curve.precision[has_recall], color=colors[name], label=label)
        if curves:
            axes.legend(loc="upper left", bbox_to_anchor=(0, -0.13), ncols=2, frameon=False, fontsize="small")
    return _encode_figure(figure, image_format)


def render_embedding_plot(projections: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> bytes:
    """Return a PNG scatter plot of each part's (N, 2) patch embeddings and (M, 2) part embeddings."""
    figure = Figure((13.5, 4.6), dpi=DPI, layout="constrained")
    patch_axes, part_axes, combined_axes = figure.subplots(1, 3, sharex=True, sharey=True)
    colors = get_part_colors(np.arange(len(projections))) / 255
    for color, (part, (patch_points, part_points)) in zip(colors, projections.items(), strict=True):
        label = _escape_label(part)
        for axes in patch_axes, combined_axes:
            axes.scatter(*patch_points.T, s=5, c=[color], alpha=0.35, linewidths=0)
        for axes in part_axes, combined_axes:
            axes.scatter(*part_points.T, s=30, c=[color], edgecolors="white", linewidths=0.6, zorder=2, label=label)
    for axes, title in (patch_axes, "Patches"), (part_axes, "Parts"), (combined_axes, "Both"):
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(*part_axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _encode_figure(figure, "png")


def _escape_label(name: str) -> str:
    """Escape `name` for a Matplotlib legend, which parses `$` as mathtext and omits labels that start with `_`."""
    return " " + name.replace("$", r"\$")


def _encode_figure(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format)
    return buffer.getvalue()
