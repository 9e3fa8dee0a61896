import contextlib
import csv
import datetime
import json
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from fastser import load_corpus
from fastser.data import manifest, read_audio, select_task
from fastser.data.corpus import load_corpora, load_unlabelled
from fastser.errors import InputError
from tests.data.media import make_tree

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
    "time spans": CLEAN.replace("female,,", "female,0 days,NaT")
    .replace("1.5,2", "0 days 00:00:01.500000,0 days 00:00:02")
    .encode(),
    "clock times": CLEAN.replace("1.5,2", "0:01.5,00:00:02").encode(),
    "typed loosely": CLEAN.replace("anger", "Anger.").replace(",4,male", ",4.0,Male.").encode(),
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
    records = [record | {"wav": f"downloads/{record['wav']}"} for record in RECORDS]
    lists = {"data/fold_1/mine.jsonl": "\n\n".join(map(json.dumps, records))}
    root = make_tree(tmp_path, ["downloads/b.wav"], lists)
    assert rows(load_corpus(root / "data/fold_1/mine.jsonl")) == expected(root / "downloads")


def list_in_a_subfolder(root, name, path, audio):
    """Work in `root`, which holds the file `audio` and test/NAME, a list of `path` alone."""
    text = (
        json.dumps({"path": path, "label": "sad"}) if "json" in name else f"path,label\n{path},sad"
    )
    return make_tree(root, audio, {f"test/{name}": text}) / "test" / name


@pytest.mark.parametrize("name", ["list.csv", "metadata.jsonl"])
@pytest.mark.parametrize(
    ("path", "audio", "working"),
    [
        ("1.wav", ["1.wav"], "."),
        ("1.wav", ["1.wav"], "test"),
        ("wav/1.wav", ["wav/1.wav"], "test"),
        ("wav/1.wav", ["wav/1.wav", "test/wav/2.wav"], "."),
    ],
)
def test_a_missing_recording_is_not_replaced_by_its_namesake(
    tmp_path, monkeypatch, name, path, audio, working
):
    file = list_in_a_subfolder(tmp_path, name, path, audio)
    monkeypatch.chdir(tmp_path / working)
    with pytest.raises(InputError, match="has files of the same names"):
        load_corpus(file)


@pytest.mark.parametrize("path", ["1.wav", "wav/1.wav"])
def test_nor_is_one_of_a_list_whose_paths_may_start_from_a_projects_top(tmp_path, path):
    lists = {"test/list.jsonl": json.dumps({"wav": path, "emo": "sad"})}
    root = make_tree(tmp_path, [path, "test/wav/2.wav"], lists)
    with pytest.raises(InputError, match="has files of the same names"):
        load_corpus(root / "test/list.jsonl")


@pytest.mark.parametrize(
    ("path", "audio", "working", "found"),
    [
        ("test/1.wav", ["test/1.wav"], "test", "test/1.wav"),
        ("wav/1.wav", ["wav/1.wav"], ".", "wav/1.wav"),
        ("1.wav", ["1.wav", "test/wav/1.wav"], ".", "test/wav/1.wav"),
        ("1.wav", ["wav/1.wav"], ".", "test/1.wav"),
    ],
    ids=["back into its folder", "the working folder", "its own audio first", "missing"],
)
def test_where_relative_paths_start(tmp_path, monkeypatch, path, audio, working, found):
    file = list_in_a_subfolder(tmp_path, "list.csv", path, audio)
    monkeypatch.chdir(tmp_path / working)
    assert list(load_corpus(file)["path"]) == [str(tmp_path / found)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "whole", [RECORDS, dict(zip("ab", RECORDS, strict=True))], ids=["list", "EmoBox"]
)
def test_json_reads_as_its_lines_do(tmp_path, whole, indent):
    (tmp_path / "mine.json").write_text(json.dumps(whole, indent=indent))
    assert rows(load_corpus(tmp_path / "mine.json")) == expected(tmp_path)


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    book.save(file)
    return file


@pytest.mark.parametrize(
    "start", [1.5, "1,5", datetime.timedelta(seconds=1.5), datetime.time(0, 0, 1, 500000)]
)
def test_a_workbook_reads_as_its_csv(tmp_path, start):
    table = [["My clips"], [], *csv.reader(CLEAN.splitlines())]
    table[-1][2:] = [4, "male", start, 2]
    file = workbook(tmp_path / "mine.xlsx", notes=[["Read me"]], clips=table)
    assert rows(load_corpus(file)) == expected(tmp_path)


def test_libreoffice_s_own_format_is_read(tmp_path):
    pd.DataFrame(RECORDS).assign(spk=["03", 4]).to_excel(tmp_path / "mine.ods")
    assert rows(load_corpus(tmp_path / "mine.ods")) == expected(tmp_path)


def test_a_doubtful_workbook_names_the_cause(tmp_path):
    file, table = tmp_path / "mine.xlsx", [["path", "emotion", "end"], ["a.wav", "sad", "#DIV/0!"]]
    with pytest.raises(InputError, match="line 2: cannot read the time '#DIV/0!'"):
        load_corpus(workbook(file, clips=table))
    with pytest.raises(InputError, match="the sheets train, test all list"):
        load_corpus(workbook(file, train=table, test=table))
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"mine\.xlsx: not readable as a workbook"):
        load_corpus(file)


def test_audformat_s_index_of_time_spans_is_read(tmp_path):
    frame = pd.DataFrame(RECORDS).assign(
        file=[f"{tmp_path}/wav/é.wav", f"{tmp_path}/b.wav"],
        start=pd.to_timedelta([0, 1.5], unit="s"),
        end=pd.to_timedelta([None, 2], unit="s"),
        spk=["03", "4"],
    )
    frame = frame.set_index(["file", "start", "end"])[["emo", "spk", "gender"]]
    frame.to_parquet(tmp_path / "source.parquet")
    frame.to_csv(tmp_path / "source.csv")
    for corpus in (frame, tmp_path / "source.parquet", tmp_path / "source.csv"):
        assert rows(load_corpus(corpus)) == expected(tmp_path, "source")


@pytest.mark.parametrize("names", ["0 1", "1 2", "left Right", "A B", "0.0 1.0"])
def test_each_row_reads_its_own_channel(tmp_path, names):
    soundfile.write(tmp_path / "call.wav", np.full((32000, 2), [0.25, -0.5]), 16000)
    left, right = names.split()
    lines = f"call.wav,sad,{left},\ncall.wav,joy,{right},1\ncall.wav,joy,,\n"
    (tmp_path / "mine.csv").write_text(f"path,emotion,channel,start\n{lines}")
    waveforms = [read_audio(path) for path in load_corpus(tmp_path / "mine.csv")["path"]]
    assert [(len(w), w.mean()) for w in waveforms] == [
        (32000, 0.25),
        (16000, -0.5),
        (32000, -0.125),
    ]


@pytest.mark.parametrize(
    ("channels", "cells"),
    [(1, {"channel": 1}), (2, {"channel": 2, "num_frame": 9}), (2, {"channel": "telephone"})],
    ids=["mono", "EmoBox's count", "a medium"],
)
def test_a_column_that_picks_no_channel_leaves_the_file_whole(tmp_path, channels, cells):
    soundfile.write(file := tmp_path / "a.wav", np.zeros((9, channels)), 16000)
    assert list(load_corpus(pd.DataFrame([{"wav": file, "emo": "sad"} | cells]))["path"]) == [
        str(file)
    ]


def test_a_corpus_s_own_arousal_is_used_and_never_reaches_a_target(tmp_path, caplog):
    (tmp_path / "own.csv").write_text(
        "path,emotion,arousal\na.wav,sad,High\nb.wav,joy,low\nc.wav,joy,"
    )
    (tmp_path / "only.csv").write_text("path,arousal\nd.wav,low")
    (tmp_path / "rated.csv").write_text("path,emotion,arousal\ne.wav,sad,4.5")
    table = load_corpora([tmp_path / f"{name}.csv" for name in ("own", "only", "rated")])
    clips, classes = select_task(load_corpus(table), "arousal")
    found = {
        path[-5]: classes[label] for path, label in zip(clips["path"], clips["label"], strict=True)
    }
    assert found == {"a": "high", "b": "low", "d": "low", "e": "low"}
    assert "rated: its column arousal holds numbers" in caplog.text
    assert "arousal" not in {*clips, *load_unlabelled(table)}
    with pytest.raises(InputError, match="holds numbers"):
        select_task(table.assign(emotion=None), "arousal")


def test_a_name_typed_in_two_cases_is_one_speaker_and_one_class(caplog):
    cells = {"path": "a.wav", "speaker": ["Bob", "bob", "Bob"], "emotion": ["wry", "wry", "Wry"]}
    table = load_corpus(pd.DataFrame(cells))
    assert (set(table["speaker"]), set(table["emotion"])) == ({"source/Bob"}, {"wry"})
    assert "took the emotion 'Wry' for 'wry'" in caplog.text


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
        (b"path;emotion;start;end\na.wav;anger;0,5;1.954\n", "line 2: .*'1.954' is ambiguous"),
        (b'path,emotion,end\n"a.wav#t=1,2",anger,3\n', "line 2: its path names one stretch"),
        (b"path,emotion,channel\na.wav,anger,0\nb.wav,fear,agent\n", "'agent' is no channel"),
        (b"path,label\na.wav,1.12\nb.wav,3.25\n", "ratings, such as 1.12 and 3.25"),
        (b"path;label\na.wav;3\nb.wav;-0,5\n", "ratings"),
        (b"path,label\n" + b"".join(b"a.wav,%d\n" % n for n in range(60)), "ratings"),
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
