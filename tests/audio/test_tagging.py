import re
import struct

import av
import numpy as np
import pytest

from sonant import InputError
from sonant.audio.encoding import write_audio
from sonant.audio.formats import Tags
from sonant.audio.recordings import read_recording
from tests.audio.clips import RATE, picture, speech

FIELDS = {
    "title": "Café 夜",
    "artist": "A. N. Author",
    "date": "2021-04-01",
    "publisher": "Test Press",
    "description": "A short trip.",
    "series": "Roads",
    "series-part": "2",
}


def silent_chapters(path, count):
    chapters = [(f"Part {index}", index / 10, (index + 1) / 10) for index in range(count)]
    write_audio(path, [np.zeros(count * 800, np.float32)], 8000, tags=Tags({}, chapters))
    return chapters


@pytest.mark.parametrize("suffix", ["m4b", "mp3", "opus", "flac"])
@pytest.mark.parametrize("codec", ["png", "mjpeg"])
def test_tags_and_the_cover_are_read_back_and_leave_the_audio_alone(tmp_path, suffix, codec):
    path, plain, cover = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}", picture(codec)
    write_audio(path, [speech()], RATE, tags=Tags(FIELDS, [("A", 0, 1), ("B", 1, 2)], cover))
    write_audio(plain, [speech()], RATE)
    with av.open(path) as container:
        found = container.metadata | container.streams.audio[0].metadata
        found = {name.lower(): value for name, value in found.items()}
        (stream,) = container.streams.video
        assert bytes(next(container.demux(stream))) == cover
        assert len(container.chapters()) == 2
    # FFmpeg calls a Vorbis description a comment.
    assert ({"description": found.get("comment")} | found).items() >= FIELDS.items()
    heard = [read_recording(file, max_seconds=9).audio for file in (path, plain)]
    np.testing.assert_array_equal(*heard)


@pytest.mark.parametrize("suffix", ["m4b", "mp3", "opus", "flac"])
def test_hundreds_of_chapters_start_on_the_millisecond(tmp_path, suffix):
    chapters = silent_chapters(path := tmp_path / f"a.{suffix}", 300)
    with av.open(path) as container:
        found = container.chapters()
    starts = [(c["metadata"]["title"], float(c["start"] * c["time_base"])) for c in found]
    assert starts == [chapter[:2] for chapter in chapters]


@pytest.mark.parametrize("count", [2, 255, 256, 600])
def test_an_mp3s_table_of_contents_reaches_every_chapter_in_order(tmp_path, count):
    silent_chapters(path := tmp_path / "a.mp3", count)
    data, tables, tops = path.read_bytes(), {}, []
    for match in re.finditer(b"CTOC", data):
        (size,) = struct.unpack_from(">I", data, match.end())
        name, rest = data[match.end() + 6 :][:size].split(b"\0", 1)
        tables[name] = rest[2:].split(b"\0")[:-1]
        assert rest[1] == len(tables[name])
        tops += [name] if rest[0] & 2 else []

    def leaves(name):
        return [leaf for one in tables[name] for leaf in leaves(one)] if name in tables else [name]

    (top,) = tops
    assert leaves(top) == re.findall(rb"(?s)CHAP.{6}(\w+)", data)
    assert len(leaves(top)) == count


@pytest.mark.parametrize("suffix, kbps", [("mp3", 32), ("mp3", 128), ("m4b", 32), ("opus", 24)])
def test_the_bit_rate_is_as_asked(tmp_path, suffix, kbps):
    audio = np.tile(speech(), 4)
    write_audio(path := tmp_path / f"a.{suffix}", [audio], RATE, kbps=kbps)
    assert path.stat().st_size * 8 / 1000 / (len(audio) / RATE) == pytest.approx(kbps, rel=0.2)


@pytest.mark.parametrize(
    "suffix, kbps, cause",
    [("mp3", 192, "24000 Hz cannot have 192"), ("m4b", 200, "8 to 144"), ("wav", 64, "no bit")],
)
def test_a_bit_rate_that_the_format_lacks_is_refused(tmp_path, suffix, kbps, cause):
    with pytest.raises(InputError, match=cause):
        write_audio(tmp_path / f"a.{suffix}", [speech()], RATE, kbps=kbps)
