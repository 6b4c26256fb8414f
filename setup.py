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
    install_requires=settings["requirements"].split(),
    extras_require={
        "hf": settings["hf_requirements"].split(),
        "dev": settings["dev_requirements"].split() + settings["hf_requirements"].split(),
    },
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "papermill.engine": settings["papermill_engines"].split(),
    },
)
