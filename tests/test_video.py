import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from daod import DaodError
from daod.data.readers.files import VIDEO_SUFFIXES
from daod.data.video import read_frames
from daod.inference.video_writer import VideoWriter

SCENE = np.array(
    Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((128, 96))
)
CONTAINERS = [
    *(("mp4", "h264"), ("mov", "mpeg4"), ("3gp", "mpeg4"), ("avi", "mpeg4"), ("avi", "mjpeg")),
    *(("mkv", "h264"), ("webm", "libvpx"), ("flv", "flv"), ("flv", "h264"), ("asf", "wmv2")),
    *(("ts", "mpeg2video"), ("m2ts", "h264"), ("mpg", "mpeg1video"), ("h264", "h264"), ("mjpeg", "mjpeg")),
]


def write_video(path, codec="mpeg4", times=range(30), aspect=None, sound_seconds=0, title=None):
    """A scene that moves by three pixels a frame."""
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(str(path), "w", options=options) as video:
        pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = video.add_stream(codec, rate=25, width=128, height=96, pix_fmt=pixel_format)
        sound = video.add_stream("aac", rate=8000, layout="mono") if sound_seconds else None
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if title:
            video.metadata["title"] = stream.metadata["title"] = title
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.roll(SCENE, 3 * number, 1))
            frame.pts = time
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            video.mux(sound.encode(silence) + sound.encode())
    return path


def frames_of(path):
    return [frame.pixels() for frame in read_frames(path)]


def count_before_error(path, message):
    count = 0
    with pytest.raises(DaodError, match=message):
        for _ in read_frames(path):
            count += 1
    return count


@pytest.mark.parametrize(("ending", "codec"), CONTAINERS)
def test_each_container_gives_all_its_frames(tmp_path, ending, codec):
    frames = frames_of(write_video(tmp_path / f"a.{ending}", codec, range(5)))
    assert f".{ending}" in VIDEO_SUFFIXES and len(frames) == 5
    assert np.abs(frames[0].astype(int) - SCENE).mean() < 10


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi", "flv", "ts"])
def test_long_sound_and_uneven_times_are_no_damage(tmp_path, ending):
    path = write_video(tmp_path / f"a.{ending}", "h264", [10, 11, 12, 20, 21, 40], sound_seconds=3)
    assert len(frames_of(path)) == 6


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(4, 3), 171), (Fraction(1, 2), 64)])
def test_pixels_that_are_not_square_are_made_so(tmp_path, aspect, width):
    assert frames_of(write_video(tmp_path / "a.mp4", times=[0], aspect=aspect))[0].shape == (96, width, 3)


@pytest.mark.parametrize(
    "matrix",
    [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)],
)
def test_the_display_matrix_turns_and_mirrors(tmp_path, matrix):
    path = write_video(tmp_path / "a.mp4", times=range(2))
    stored, content = frames_of(path)[1], bytearray(path.read_bytes())
    a, b, c, d = matrix
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(content)
    y, x = np.indices(stored.shape[:2])
    across, down = a * x + c * y, b * x + d * y  # as the MP4 standard defines it
    np.testing.assert_array_equal(frames_of(path)[1][down - down.min(), across - across.min()], stored)


@pytest.mark.parametrize("ending", ["mp4", "avi", "mkv"])
def test_an_odd_byte_in_the_metadata_costs_nothing(tmp_path, ending):
    path = write_video(tmp_path / f"a.{ending}", times=range(3), title="Strasse")
    path.write_bytes(path.read_bytes().replace(b"Strasse", b"Stra\xdf\xffe"))
    assert len(frames_of(path)) == 3


@pytest.mark.parametrize(("ending", "codec"), [("mp4", "h264"), ("avi", "mjpeg"), ("mov", "mpeg4")])
def test_a_bad_packet_costs_only_its_frame(tmp_path, ending, codec):
    path = write_video(tmp_path / f"a.{ending}", codec)
    with av.open(str(path)) as video:
        packet = bytes(list(video.demux())[8])
    path.write_bytes(path.read_bytes().replace(packet, b"\x7f" * len(packet)))
    assert count_before_error(path, "damaged; 29 frames") == 29


@pytest.mark.parametrize(
    ("ending", "codec"), [("avi", "mpeg4"), ("mp4", "mpeg4"), ("mkv", "mpeg4"), ("flv", "flv")]
)
@pytest.mark.parametrize("inside_a_packet", [False, True])
def test_a_cut_video_gives_its_frames_and_then_an_error(tmp_path, ending, codec, inside_a_packet):
    path = write_video(tmp_path / f"a.{ending}", codec)
    with av.open(str(path)) as video:
        packet = bytes(list(video.demux())[14])
    content = path.read_bytes()
    path.write_bytes(content[: content.index(packet) + len(packet) - 9 * inside_a_packet])
    assert count_before_error(path, "cut short") in (14, 15)


def test_a_video_that_cannot_be_encoded_leaves_no_file(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4")
    writer.add(np.zeros((2, 40_000, 3), np.uint8), 0.0)
    writer.close()
    assert writer.failure and not list(tmp_path.iterdir())
