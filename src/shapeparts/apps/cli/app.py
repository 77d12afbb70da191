"""The Typer application, and the parameters that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

app = Typer(
    help="Find the parts of 3D shapes from tags, or from a few labelled examples.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"shapeparts {version('shapeparts')}")
        raise Exit


@app.callback()
def _accept_global_options(
    print_version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


ShapesArgument = Annotated[
    list[Path], Argument(metavar="SHAPES...", help="Shape files, or directories to search for them.")
]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A file from `train`.")]
DeviceOption = Annotated[
    str,
    Option("--device", metavar="NAME", help="cpu, cuda or another PyTorch device. auto: a GPU for the paper recipe."),
]
SchedulerOption = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="A Dask cluster that shares these directories.")
]
SeedOption = Annotated[int, Option("--seed", metavar="N", help="The same inputs and seed give the same model.")]
EffortOption = Annotated[float, Option("--effort", metavar="X", help="Multiplies the number of training steps.")]
TagOverrideOption = Annotated[
    Path | None, Option("--tags", metavar="CSV", help="Tags that override the model's has/lacks prediction.")
]
ShapeColumnOption = Annotated[
    str | None,
    Option("--shape-column", metavar="TITLE", help="The column of --tags that names the shapes. [default: detected]"),
]
NamePatternOption = Annotated[
    list[str] | None,
    Option("--name-pattern", metavar="WORD", help="Label by node or material name: wheel, or 'part=glob'. Repeatable."),
]
LabelFieldOption = Annotated[
    str | None, Option("--label-field", metavar="NAME", help="Label by a PLY or LAS property, or by a text column.")
]
LabelNamesOption = Annotated[
    str | None, Option("--label-names", metavar="LIST", help="Names for numeric labels, such as 1=stem,2=leaf.")
]
ResultDirectoryOption = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The output directory.")]
FormatsOption = Annotated[
    str, Option("--format", metavar="LIST", help="Any of npz,ply,glb,obj,seg,binvox,fields,scene.")
]
SplitPartsOption = Annotated[bool, Option("--split", help="Also write each part to a separate file.")]
SplitInstancesOption = Annotated[
    bool, Option("--split-instances", help="Also write each instance, such as one wheel, to a separate file.")
]
SheetOption = Annotated[bool, Option("--sheet", help="Also render up to 48 of the results in sheet.png.")]
ForceOption = Annotated[bool, Option("--force", help="Overwrite files that are not unmodified outputs.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
UpOption = Annotated[
    str | None, Option("--up", metavar="AXIS", help="The shapes' up axis, such as z. [default: detected]")
]
FrontOption = Annotated[
    str | None, Option("--front", metavar="AXIS", help="The direction they face, such as -y. [default: detected]")
]
