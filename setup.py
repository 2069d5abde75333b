"""Everything else is declared in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SHIPPED = {
    "bundles": ["*/configs/*", "*/docs/*", "*/LICENSE"],  # by name, so that no run's output can follow
    "transforms": ["*.json"],
    "tasks": ["*.json", "prompts/*.json"],
}


class BuildWithConfigs(build_py):
    """Puts the config folders inside the package, where `files.shipped` finds them under no top-level name."""

    def run(self) -> None:
        if self.editable_mode:
            return
        package = Path(self.build_lib) / "monai_itemclip"
        if package.exists():  # an earlier build's files may have been removed since
            shutil.rmtree(package)
        super().run()
        for folder, patterns in SHIPPED.items():
            for file in (file for pattern in patterns for file in Path(folder).glob(pattern)):
                (package / "shipped" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, package / "shipped" / file)


setup(cmdclass={"build_py": BuildWithConfigs})
