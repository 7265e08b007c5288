import pandas as pd
import pytest

from ketfit.files.output import check_outputs, write_atomically, write_csv


def test_formulas_are_written_as_text(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", "-3", "@x", "ok"], "b": [-1, 2, 3, 4]}), tmp_path / "o")
    assert (tmp_path / "o").read_text() == "'=a,b\n'=1+1,-1\n-3,2\n'@x,3\nok,4\n"


def test_interrupted_write_keeps_only_the_old_file(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("old")

    def write_and_interrupt():
        with write_atomically(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_invalid_output_paths_are_rejected(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x")
    link = tmp_path / "link.csv"
    link.symlink_to(path)
    for outputs, message in [
        ([link], "input file"),
        ([tmp_path / "no" / "a"], "does not exist"),
        ([tmp_path], "directory"),
        ([tmp_path / "a"] * 2, "two outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_outputs(outputs, [path])
