import numpy as np
import pandas as pd
import pytest

from fastser.errors import InputError
from fastser.features import extract

EXPECTED = [[3.5, 4], [1.5, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "path,f0,energy\na.wav,1.5,2\nb.wav,3.5,4\n",
        "\ufeffFile;f0;energy\r\na.wav;1,5;2\r\n;;\r\nb.wav;3,5;4\r\n",
        "file;f0;energy\na.wav;1.5;2\nb.wav;3.5;4\n",
        "path\tf0\tenergy\n./a.wav\t1.5\t2\nb.wav\t3.5\t4\n",
        ",path,Speaker,label,emotion,f0,energy\n0,a.wav,1,0,sad,1.5,2\n1,b.wav,2,1,joy,3.5,4\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    file = tmp_path / "own.csv"
    file.write_bytes(text.encode())
    found = extract([tmp_path / "b.wav", tmp_path / "a.wav"], file)
    assert found.columns.tolist() == ["f0", "energy"]
    assert found.to_numpy().dtype == np.float32
    assert found.to_numpy().tolist() == EXPECTED


def test_tables_and_arrays():
    table = pd.DataFrame(EXPECTED[::-1], index=pd.Index(["a.wav", "b.wav"], name="path"))
    for features in (table, table.reset_index(), np.array(EXPECTED)):
        found = extract(["b.wav", "a.wav"], features)
        assert found.index.tolist() == ["b.wav", "a.wav"]
        assert found.to_numpy().tolist() == EXPECTED
    with pytest.raises(InputError, match="3 clips"):
        extract(["a.wav", "b.wav", "c.wav"], np.array(EXPECTED))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("f0,energy\n1,2\n", "column named path"),
        ("path,f0\nb.wav,1\n", "no row for 1 clip"),
        ("path,f0\na.wav,1\n./a.wav,2\n", "several rows"),
        ("path,label\na.wav,1\n", "no columns"),
        ("path,f0,note\na.wav,1,loud\n", "'note'.*'loud'"),
        ("path,f0,energy\na.wav,,2\n", "'f0'.*a.wav"),
        ("path,f0\na.wav,1e300\n", "'f0'"),
    ],
)
def test_bad_tables_are_named(tmp_path, text, message):
    (tmp_path / "own.csv").write_text(text)
    with pytest.raises(InputError, match=f"own.csv.*{message}"):
        extract(tmp_path / "a.wav", tmp_path / "own.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_found_as_a_manifest_is(tmp_path, encoding):
    text = "Pitch, by clip;;\r\n\r\nFile name;pitch;\r\nwav\\a.wav;182,5;\r\n;;\r\n"
    (tmp_path / "own.csv").write_bytes(text.encode(encoding))
    found = extract([tmp_path / "wav" / "a.wav"], str(tmp_path / "own.csv"))
    assert found.to_dict("list") == {"pitch": [182.5]}
