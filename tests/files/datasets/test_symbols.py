import pytest

from ketfit.files.datasets.symbols import read_symbols

DAYS = ["sun", "light rain", "sun", "sun", None, "light rain"] * 3
CELLS = [day or "NA" for day in DAYS]


def read_sequences(tmp_path, name, text, encoding="utf-8", **options):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return [list(row) for row in read_symbols(tmp_path / name, **options).sequences]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.txt", "abba\nbab\n", {}),
        ("a.txt", "\ufeff\r\n abba \r\n\r\nbab", {}),
        ("a.txt", "abba\nbab\n", {"encoding": "utf-16"}),
        ("a.txt", "a b  b a\nb a b\n", {}),
        ("a.txt", "a\tb\tb\ta\nb\ta\tb\t\n", {}),
        ("a.txt", "a, b, b, a\nb,a,b,\n", {}),
        ("a.csv", "name,Text\nx,abba\ny,bab\n", {"column": "text"}),
        ("a.csv", "id;y\n7;a\n2;b\n7;b\n7;b\n2;a\n2;b\n7;a\n", {"group": "id"}),
    ],
)
def test_every_layout_gives_the_same_sequences(tmp_path, name, text, options):
    assert read_sequences(tmp_path, name, text, **options) == [list("abba"), list("bab")]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.txt", "\n".join(CELLS), {}),
        ("a.txt", ",".join(CELLS), {}),
        ("a.csv", "\n".join(["sky", *CELLS]), {}),
        (
            "a.csv",
            "\n".join(["day,sky", *(f"{i},{d or ''}" for i, d in enumerate(DAYS))]),
            {"column": "sky"},
        ),
    ],
)
def test_label_column_is_one_sequence_with_missing_values(tmp_path, name, text, options):
    assert read_sequences(tmp_path, name, text, **options) == [DAYS]


def test_digits_keep_their_leading_zeros(tmp_path):
    assert read_sequences(tmp_path, "a.csv", "bits\n0010\n011\n") == [list("0010"), list("011")]


def test_integer_spellings_are_merged_and_suspicious_labels_reported(tmp_path):
    assert read_sequences(tmp_path, "a.txt", "1 2.0 1.0 2", tokens="words") == [list("1212")]
    (tmp_path / "a.txt").write_text("sun rain SUN sun rain Total sun rain")
    similar_note, rare_note = read_symbols(tmp_path / "a.txt").notes[1:]
    assert similar_note.endswith("'SUN', 'sun'.")
    assert rare_note.endswith("'Total'.")


def test_fasta_joins_lines_and_masks_ambiguity_codes(tmp_path):
    text = "; note\n>one, two\nACg\ntN\n\n>other\nGG\n"
    assert read_sequences(tmp_path, "a.fa", text) == [[*"ACGT", None], ["G", "G"]]
    assert read_sequences(tmp_path, "a.fa", ">protein\nMNLXE*\n") == [[*"MNL", None, "E"]]
    assert read_sequences(tmp_path, "a.txt", "ab?a", gap="?") == [["a", "b", None, "a"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n \n", "is empty"),
        ("a.txt", "the quick brown fox\njumps over it\n", "--tokens characters"),
        ("a.csv", "a,b\nx,y\n", "--column"),
        ("a.csv", "x\n" + "\n".join(f"{i}.25" for i in range(30)), "measurements"),
        ("a.fa", ">x\nAC3T\n", "hold '3'"),
    ],
)
def test_ambiguous_file_is_rejected_with_remedy(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_sequences(tmp_path, name, text)


def test_fastq_is_read_or_rejected(write_file):
    text = "@read 1\nACGN\n+\n@II+\n@read 2\ntta\n+read 2\n+II\n"
    symbols = read_symbols(write_file(text, name="reads.fq"))
    assert symbols.sequences == [["A", "C", "G", None], "TTA"]
    with pytest.raises(ValueError, match="FASTQ, but the record at line 5"):
        read_symbols(write_file(text[:-2], name="reads.fq"))
