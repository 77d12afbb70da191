"""The build hook, which bundles the studio's page from web/. The rest of the build is declared in pyproject.toml."""

import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

PAGE_PATH = "shapeparts/apps/studio/page"


class BuildWithPage(build_py):
    def run(self) -> None:
        super().run()
        try:
            build_page(Path("src" if self.editable_mode else self.build_lib, PAGE_PATH).absolute())
        except (OSError, subprocess.CalledProcessError) as error:
            # Everything but the studio works without the page, and `shapeparts studio` says how to get it.
            logging.warning("The studio's page was not built, which needs Node.js 26 or later: %s", error)


def build_page(output_directory: Path) -> None:
    """Build in a copy, so that a developer's web/node_modules is left alone."""
    npm = shutil.which("npm") or "npm"  # npm.cmd on Windows
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree("web", directory, ignore=shutil.ignore_patterns("node_modules"), dirs_exist_ok=True)
        subprocess.run([npm, "ci", "--omit=dev", "--no-audit", "--no-fund"], cwd=directory, check=True)
        subprocess.run([npm, "run", "build", "--", output_directory], cwd=directory, check=True)


setup(cmdclass={"build_py": BuildWithPage})
