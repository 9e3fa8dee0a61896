import contextlib
import csv
import json
import unicodedata

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastser import load_corpus
from fastser.data import manifest
from fastser.errors import InputError

CLEAN = (
    "path,emotion,speaker,gender,start,end\nwav/é.wav,anger,03,female,,\nb.wav,Wry,4,male,1.5,2\n"
)
RECORDS = [
    {"key": "1", "wav": "wav/é.wav", "emo": "ang", "spk": "03", "gender": "F", "length": 2.1},
    {"wav": "b.wav", "emo": "Wry", "spk": 4, "gender": "M", "start_time": 1.5, "end_time": 2},
]
SAVED_AS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";").replace("1.5", "1,500").encode(),
    "title": f"sep=,\nMy recordings; 2024,,\n,,,\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n", "\r\n,,,,,\r\n\r\n").encode(),
    "other spellings": CLEAN.replace("path,emotion", "File Name, LABEL")
    .replace("anger", " Angry ")
    .replace("female,,", "F,NA,")
    .encode(),
    "Windows paths": CLEAN.replace("wav/", ".\\wav\\").encode(),
    "padded with NUL": CLEAN.replace("anger", "anger\0").encode(),
    "repeated header": (CLEAN + CLEAN.splitlines()[0]).encode(),
}


def expected(folder, corpus="mine"):
    return [
        [f"{folder}/wav/é.wav", corpus, f"{corpus}/03", "female", "anger"],
        [f"{folder}/b.wav#t=1.5,2", corpus, f"{corpus}/4", "male", "Wry"],
    ]


def rows(table):
    return table[["path", "corpus", "speaker", "gender", "emotion"]].to_numpy().tolist()


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "mine.csv").write_bytes(SAVED_AS[form])
    assert rows(load_corpus(tmp_path / "mine.csv")) == expected(tmp_path)


@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
def test_both_spellings_of_an_accent_are_one_file_and_one_speaker(tmp_path, on_disk):
    (file := tmp_path / unicodedata.normalize(on_disk, "é.wav")).touch()
    lines = [unicodedata.normalize(form, "é.wav,gêne,Zoë\n") for form in ("NFC", "NFD")]
    (tmp_path / "mine.csv").write_text("".join(["path,emotion,speaker\n", *lines]), "utf-8")
    table = load_corpus(tmp_path / "mine.csv")
    assert all(file.samefile(path) for path in table["path"])
    assert (set(table["speaker"]), set(table["emotion"])) == ({"mine/Zoë"}, {"gêne"})


def test_emobox_paths_start_from_a_folder_above(tmp_path):
    (tmp_path / "b.wav").touch()
    file = tmp_path / "data" / "fold_1" / "mine.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text("\n\n".join(map(json.dumps, RECORDS)))
    assert rows(load_corpus(file)) == expected(tmp_path)


def test_a_frame_is_read_and_reading_it_again_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = load_corpus(pd.DataFrame(RECORDS))
    assert rows(table) == expected(tmp_path, "source")
    pd.testing.assert_frame_equal(load_corpus(table), table)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header row"),
        (b"a.wav,anger\n", "no header row"),
        (b"path,emotion\n", "lists no recordings"),
        (b"path,mood\na.wav,anger\n", "needs a column named emotion"),
        (b"path,emotion,Emotion\na.wav,anger,fear\n", "two columns are named emotion"),
        (b"path,emotion\na,b.wav,anger\n", "line 2: more fields"),
        (b"path,emotion,end\na.wav,anger,2\nTotal,,2\n", "line 3: 'Total' is not"),
        (b"path,emotion\n,anger\n", "line 2: has no path"),
        (b'path,emotion\na.wav,"anger\nb.wav,fear\n', "line 2: .*quotation mark"),
        (b"path,emotion,start,end\na.wav,anger,3,2\n", "line 2: the end"),
        (b'path,emotion,end\na.wav,anger,"1,250"\n', "line 2: cannot read the time '1,250'"),
        (b"path,emotion,end\na.wav,anger,-1\n", "line 2: cannot read the time"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_manifest_names_the_cause(tmp_path, content, cause):
    (tmp_path / "mine.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"mine\.csv.*{cause}"):
        load_corpus(tmp_path / "mine.csv")


def test_a_huge_manifest_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(manifest.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(InputError, match="at most 200 MB"):
        load_corpus(tmp_path / "huge.csv")


@given(st.sampled_from([".csv", ".jsonl"]), st.binary(max_size=12), st.integers(0, 100))
def test_a_damaged_manifest_gives_rows_or_an_input_error(tmp_path_factory, suffix, junk, position):
    content = (CLEAN if suffix == ".csv" else json.dumps(RECORDS[1])).encode()
    file = tmp_path_factory.mktemp("fuzz") / f"mine{suffix}"
    file.write_bytes(content[:position] + junk + content[position:])
    with contextlib.suppress(InputError):
        assert load_corpus(file)["path"].notna().all()


ODD_CELLS = st.sampled_from(
    [
        "a.wav",
        "a.wav#t=1,2",
        "/",
        "..",
        "C:\\",
        "x" * 5000,
        "\ud800.wav",
        "1",
        "9" * 400,
        "1e99",
        "",
    ]
)
JSON = st.none() | st.floats() | st.text() | ODD_CELLS | st.lists(st.integers(), max_size=2)
COLUMNS = st.sampled_from(["corpus", "speaker", "gender", "start", "end", "Path"])


@settings(max_examples=100)
@given(st.just("a.wav") | ODD_CELLS, st.dictionaries(COLUMNS, JSON, max_size=3))
def test_any_values_give_a_row_or_an_error_that_names_the_line(tmp_path_factory, path, cells):
    file = tmp_path_factory.getbasetemp() / "fuzz.jsonl"
    file.write_text(json.dumps({"path": path, "emotion": "sad"} | cells))
    try:
        [recording] = load_corpus(file)["path"]
    except InputError as error:
        assert str(error).startswith(f"{file}, line 1: ")
    else:
        assert "inf" not in recording.partition("#t=")[2]


@settings(max_examples=100)
@given(
    st.lists(st.text("aé怒 ,;|\t'\"#=%").map("x{}x".format), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_csv_writer_wrote_is_read_back(
    tmp_path_factory, names, delimiter, quoting, encoding
):
    file = tmp_path_factory.getbasetemp() / "fuzz.csv"
    written = [[str(file.parent / f"{name}.wav"), name] for name in names]
    with file.open("w", encoding=encoding, newline="") as stream:
        writer = csv.writer(stream, delimiter=delimiter, quoting=quoting)
        writer.writerows([["path", "emotion"], *written])
    assert load_corpus(file)[["path", "emotion"]].to_numpy().tolist() == written
