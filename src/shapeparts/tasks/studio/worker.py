"""The subprocess of a `Job`: `python -m ... TASK_NAME JSON_ARGUMENTS`. It prints status updates as JSON lines."""

import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shapeparts as sp
from shapeparts.core.errors import InputError
from shapeparts.core.metrics import HeldOutScore


def train_and_index(shape_directory: str, index_path: str, model_path: str, **train_options: Any) -> str:
    """Train a model and index the shapes. The previous model and index are replaced only after both steps."""
    model = sp.train(shape_directory, progress=_print_progress, **train_options)
    staged_index = sp.index(model, shape_directory, f"{index_path}.new", progress=_print_progress)
    model.save(model_path)
    staged_index.path.replace(index_path)
    return " ".join(["Trained.", *map(format_held_out_score, model.held_out)])


def format_held_out_score(score: HeldOutScore) -> str:
    """Return counts instead of a percentage, which would overstate the evidence of a few shapes."""
    correct_count = score.true_positive_count + score.true_negative_count
    return (
        f"{score.part}: has/lacks is correct for {correct_count} of {score.positive_count + score.negative_count} "
        f"held-out shapes ({score.true_positive_count} of {score.positive_count} that have it, "
        f"{score.true_negative_count} of {score.negative_count} that lack it)."
    )


def update_index(shape_directory: str, index_path: str, model_path: str) -> str:
    """Index the shapes that have changed, with an existing model."""
    sp.index(sp.load_model(model_path), shape_directory, index_path, progress=_print_progress)
    return ""


def export_segmentations(shape_directory: str, index_path: str, output_directory: str, **segment_options: Any) -> str:
    """Segment the shapes with the index's model."""
    model = sp.Index(index_path).model
    rows = sp.segment(model, shape_directory, output_directory, progress=_print_progress, **segment_options)
    written_count = sum(not row.error for row in rows)
    return f"Wrote {written_count} shapes and summary.csv to {Path(output_directory).absolute()}."


# Each task returns the message that the page displays.
TASKS: dict[str, Callable[..., str]] = {"train": train_and_index, "index": update_index, "export": export_segmentations}


def main() -> None:
    logging.disable()
    _, task_name, json_arguments = sys.argv
    try:
        message = TASKS[task_name](**json.loads(json_arguments))
        _print_status({"message": message})
    except BrokenPipeError:  # the server has exited
        pass
    except (InputError, OSError) as error:
        _print_status({"message": str(error), "failed": True})


def _print_status(update: dict[str, object]) -> None:
    print(json.dumps(update), flush=True)


def _print_progress(stage: str, completed: int, total: int) -> None:
    _print_status({"stage": stage, "completed": completed, "total": total})


if __name__ == "__main__":
    main()
