"""Put the configs and tools in mmwin/.mim, where OpenMMLab looks. pyproject.toml has the rest."""

import contextlib
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
SHIPPED = ("configs", "tools", "model-index.yml")


class BuildWithConfigs(build_py):
    """Copies them into a wheel, and links them into an editable install."""

    def run(self) -> None:
        super().run()
        mim = (ROOT if self.editable_mode else Path(self.build_lib)) / "mmwin" / ".mim"
        shutil.rmtree(mim, ignore_errors=True)
        mim.mkdir(parents=True)
        for name in SHIPPED:
            source, target = ROOT / name, mim / name
            if self.editable_mode:
                with contextlib.suppress(OSError):  # Windows may forbid links. Only mim needs them.
                    target.symlink_to(Path("..", "..", name), source.is_dir())
            elif source.is_dir():
                shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, target)


setup(cmdclass={"build_py": BuildWithConfigs})
