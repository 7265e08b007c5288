import re
import tomllib
from pathlib import Path

import pytest

from ketfit._core.optional_dependencies import PACKAGES, import_optional


def test_message_names_the_packages_of_each_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    extras = project["project"]["optional-dependencies"]
    assert set(extras) == set(PACKAGES)
    for extra in PACKAGES:
        with pytest.raises(ImportError) as caught:
            import_optional("not_installed", extra=extra, purpose="This")
        packages = str(caught.value).partition("pip install ")[2].replace('"', "").split()
        assert packages == [re.split(r"[<>=]", line)[0] for line in extras[extra]]
