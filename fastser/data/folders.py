"""Read a folder of recordings: a known corpus, a folder per class, or unlabelled audio."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fastser.data.files import list_audio, list_files
from fastser.data.labels import known_emotion
from fastser.data.layouts import LAYOUTS, LabelFile, Layout
from fastser.errors import InputError

Row = dict[str, str | None]

logger = logging.getLogger(__name__)


def read_folder(folder: Path, labelled: bool) -> list[Row]:
    """Return a row per recording. Unless `labelled`, a folder in no known layout is accepted."""
    files = list_files(folder)
    recordings = list_audio(folder, files)
    known = [row for layout in LAYOUTS for row in _read_layout(layout, recordings, files)]
    if 2 * len(known) < len(recordings):
        if rows := _read_class_folders(folder, recordings):
            return rows
        if not labelled:
            return [{"path": str(file), "corpus": folder.name} for file in recordings]
    if not known:
        raise InputError(
            f"{folder}: not a known corpus ({', '.join(layout.name for layout in LAYOUTS)}), and "
            "no subfolder is named after an emotion. List its files in a manifest: a CSV with the "
            "columns path, emotion and speaker"
        )
    if labelled:
        _require_label_files(folder, known)
    recognised = {row["path"] for row in known}
    strangers = [str(file) for file in recordings if str(file) not in recognised]
    _report_left_out(strangers, "not named as this corpus's speech clips are")
    return _without_repeated_stems(known)


def _read_layout(layout: Layout, recordings: list[Path], files: list[Path]) -> list[Row]:
    pattern = re.compile(layout.stem)
    matches = {file: match for file in recordings if (match := pattern.fullmatch(file.stem))}
    listed = _read_label_files(layout.label_file, files) if matches and layout.label_file else {}
    rows = []
    for file, match in matches.items():
        speaker = layout.speaker.format_map(match.groupdict())
        row: Row = {
            "path": str(file),
            "corpus": layout.name,
            "speaker": speaker,
            "language": layout.language,
            "elicitation": layout.elicitation,
            "emotion": match.groupdict().get("emotion"),
        }
        if layout.female:
            row["gender"] = "female" if re.search(layout.female, speaker) else "male"
        if layout.label_file:
            row[layout.label_file.column] = listed.get(match["key"])
        if code := row["emotion"]:
            row["emotion"] = layout.codes.get(code, code)
        rows.append(row)
    return rows


def _read_label_files(label_file: LabelFile, files: list[Path]) -> dict[str, str]:
    pattern = re.compile(label_file.line)
    return {
        match["key"]: match["value"]
        for file in files
        if file.match(label_file.glob)
        for line in _read_lines(file)
        if (match := pattern.match(line))
    }


def _read_lines(file: Path) -> list[str]:
    content = file.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    return [line.strip() for line in text.splitlines()]


def _require_label_files(folder: Path, rows: list[Row]) -> None:
    for layout in LAYOUTS:
        emotions = [row["emotion"] for row in rows if row["corpus"] == layout.name]
        if layout.label_file and emotions and not any(emotions):
            raise InputError(
                f"{folder}: holds {layout.name}'s recordings but not their labels "
                f"({layout.label_file.glob}): give the folder that holds both"
            )


def _without_repeated_stems(rows: list[Row]) -> list[Row]:
    """A known corpus names each clip once, so a second file of that name is a copy."""
    first: dict[str, Row] = {}
    copies = []
    for row in rows:
        if first.setdefault(Path(str(row["path"])).stem, row) is not row:
            copies.append(str(row["path"]))
    _report_left_out(copies, "second copies of clips of the same name")
    return list(first.values())


def _read_class_folders(folder: Path, recordings: list[Path]) -> list[Row]:
    """Take the classes from the depth at which most recordings have an emotion's folder."""
    parents = [file.relative_to(folder).parent.parts for file in recordings]
    depths = Counter(
        depth for names in parents for depth, name in enumerate(names) if known_emotion(name)
    )
    if not depths:
        return []
    [(depth, _)] = depths.most_common(1)
    return [
        {
            "path": str(file),
            "corpus": folder.name,
            "emotion": names[depth] if depth < len(names) else None,
        }
        for file, names in zip(recordings, parents, strict=True)
    ]


def _report_left_out(paths: Sequence[str], reason: str) -> None:
    if paths:
        logger.warning("Left out %d file(s), such as %s: %s", len(paths), paths[0], reason)
