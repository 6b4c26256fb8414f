"""Build the package from settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=settings["version"],
    python_requires=f">={settings['min_python']}",
    packages=find_packages(include=["gltmn", "gltmn.*"]),
    package_data={"gltmn": ["py.typed"]},
    install_requires=settings["requirements"].strip().splitlines(),
    extras_require={
        "hf": settings["hf_requirements"].split(),
        "river": settings["river_requirements"].split(),
        "dev": [one for extra in ("dev", "hf", "river") for one in settings[f"{extra}_requirements"].split()],
    },
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "papermill.engine": settings["papermill_engines"].split(),
    },
)
