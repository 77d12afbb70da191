"""The entry point of `python -m shapeparts`."""

from shapeparts.apps.cli import main

main()
