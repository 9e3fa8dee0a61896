"""Notice a recording that has lost its end. libsndfile reads what is left and says nothing."""

import os
from pathlib import Path
from typing import BinaryIO, Literal

from fastser.errors import InputError

_BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {
    b"RIFF": "little",
    b"RIFX": "big",
    b"FORM": "big",
}
_MISCOUNTED_BYTES = 128  # Some writers count their header as audio.
_TRAILER_BYTES = 4096  # Tags and padding that follow the container.
_LARGEST_OGG_PAGE = 65_307


def check_length(file: str, container: str) -> bool:
    """Raise if the decoder would give only a part of a recording.

    Returns whether the decoder's count of frames is the file's own, and not a guess.
    """
    with Path(file).open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        header = stream.read(12)
        if order := _BYTE_ORDERS.get(header[:4]):
            _check_chunks(stream, size, 8 + int.from_bytes(header[4:8], order), order)
        elif container == "OGG":
            _check_last_page(stream, size)
        elif container == "MP3" and not _has_length_frame(stream, header):
            _check_guess(stream, size)
            return False
    return True


def _check_chunks(
    stream: BinaryIO, size: int, container_end: int, order: Literal["little", "big"]
) -> None:
    while len(chunk := stream.read(8)) == 8:
        claimed = int.from_bytes(chunk[4:], order)
        if chunk[:4] in (b"data", b"SSND"):
            break
        stream.seek(claimed + claimed % 2, os.SEEK_CUR)
    else:
        return
    held = size - stream.tell()
    if _is_placeholder(claimed) or (container_end, claimed) == (16, 0):
        return  # The decoder reads these to the file's end.
    if claimed > held + _MISCOUNTED_BYTES:
        raise InputError(f"cut short: it holds {held} of its {claimed} bytes of audio")
    if size > container_end + _TRAILER_BYTES and held > claimed + _TRAILER_BYTES:
        stream.seek(claimed + claimed % 2, os.SEEK_CUR)
        if not stream.read(4).upper().startswith((b"ID3", b"LIST")):
            raise InputError(
                f"never closed: its header covers {claimed} of its {held} bytes of audio"
            )


def _is_placeholder(length: int) -> bool:
    """A program that writes to a pipe cannot know the length, and puts about 2 or 4 GiB."""
    return any(abs(length - limit) <= 2**24 for limit in (2**31, 2**32))


def _check_last_page(stream: BinaryIO, size: int) -> None:
    stream.seek(max(size - _LARGEST_OGG_PAGE, 0))
    _, _, page = stream.read().rpartition(b"OggS\0")
    segments = int.from_bytes(page[21:22])
    if len(page) < 22 + segments + sum(page[22 : 22 + segments]):
        raise InputError("cut short: its last page is incomplete")


def _has_length_frame(stream: BinaryIO, header: bytes) -> bool:
    if header.startswith(b"ID3"):  # The tag's size has seven bits to a byte.
        stream.seek(10 + sum(byte << 7 * place for place, byte in enumerate(header[9:5:-1])))
    frame = stream.read(64)
    return b"Xing" in frame or b"Info" in frame


def _check_guess(stream: BinaryIO, size: int) -> None:
    """The decoder guesses an MP3's length from its first frame's bit rate, and stops there."""
    import soundfile

    stream.seek(0)
    with soundfile.SoundFile(stream) as sound:
        while len(sound.read(2**20, dtype="int16")):
            pass
        if size - stream.tell() > _TRAILER_BYTES:
            raise InputError(
                "a variable-rate MP3 without a length header cannot be read to its end: "
                "convert it to WAV or FLAC"
            )
