import pytest


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, encoding="utf-8", name="data.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_text
