import os
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from layerline.errors import FrameError
from layerline.sources.feed import open_feed
from support import OUTSIDE_DATA, needs_outside_data
from support.media import corner_colours, number_in, numbered_video, quadrants, write_video

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX names and pipes")


def outcomes(feed):
    """Each frame's number, or its error."""
    results = []
    for frame in feed:
        try:
            results.append(number_in(frame.load()))
        except FrameError as error:
            results.append(str(error))
    return results


def first_picture(path):
    return next(iter(open_feed([str(path)]))).load()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264"])
def test_every_frame_comes_out_in_order(tmp_path, suffix):
    clip = numbered_video(tmp_path / f"clip.{suffix}", 40, max_b_frames=3)
    frames = list(open_feed([str(clip)]))  # Loaded only after the file is closed.
    assert [frame.source for frame in frames] == [f"{clip}#{number}" for number in range(40)]
    assert outcomes(frames) == list(range(40))


@posix_only
def test_a_run_resumes_inside_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbered_video(Path("12:30.mp4"), 10)
    feed = open_feed(["12:30.mp4", "12:30.mp4"], skip=8, limit=13)
    assert feed.total == 5
    assert outcomes(feed) == [8, 9, 0, 1, 2]


@needs_outside_data
def test_a_real_video_gives_all_its_frames():
    feed = open_feed([str(OUTSIDE_DATA / "videos" / "bottle-detection.mp4")])
    assert feed.total == 1189
    assert [frame.load().size for frame in feed] == [(640, 360)] * 1189


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_rotation_is_applied(tmp_path, degrees, mirrored):
    stored = Image.fromarray(quadrants())
    picture = first_picture(write_video(tmp_path / "a.mp4", [stored], rotation=(degrees, mirrored)))
    expected = np.rot90(quadrants(), degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.shape(picture) == expected.shape
    assert np.abs(corner_colours(picture) - corner_colours(expected)).max() <= 8


def test_wide_pixels_are_made_square_before_the_turn(tmp_path):
    stored = [Image.fromarray(quadrants(64, 32))]
    clip = write_video(
        tmp_path / "a.mp4", stored, rotation=(90, False), sample_aspect_ratio=Fraction(3, 2)
    )
    assert first_picture(clip).size == (32, 96)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red_share", "blue_share"),
    [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)],
    ids=["BT.709", "BT.601", "BT.2020"],
)
def test_colours_follow_the_stated_matrix_and_range(
    tmp_path, matrix, red_share, blue_share, full_range
):
    red, green, blue = colour = np.array([30, 200, 70])
    luma = red_share * red + (1 - red_share - blue_share) * green + blue_share * blue
    chroma = np.array([(blue - luma) / (2 - 2 * blue_share), (red - luma) / (2 - 2 * red_share)])
    if not full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    planes = np.rint([luma, *(128 + chroma)]).astype(np.uint8).repeat([1024, 256, 256])
    frame = av.VideoFrame.from_ndarray(planes.reshape(48, 32), "yuv420p")
    tags = {"colorspace": matrix, "color_range": 2 if full_range else 1}
    frame.colorspace, frame.color_range = tags.values()
    picture = first_picture(write_video(tmp_path / "a.mp4", [frame], options={"qp": "0"}, **tags))
    assert np.abs(np.asarray(picture) - colour).max() <= 3


@pytest.mark.parametrize(
    ("name", "muxer_options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_cut_off_video_gives_what_it_has_and_then_one_error(tmp_path, name, muxer_options):
    clip = numbered_video(tmp_path / name, 100, codec="mpeg4", muxer_options=muxer_options)
    with av.open(clip) as container:
        packet = list(container.demux())[60]
    os.truncate(clip, packet.pos + packet.size // 2)
    numbered_video(tmp_path / "next.mp4", 2)

    *frames, error, first, second = outcomes(open_feed([str(tmp_path)]))
    assert frames[:60] == list(range(60))
    assert len(frames) <= 61
    assert "cut off" in error
    assert (first, second) == (0, 1)


def test_frames_after_a_damaged_one_still_come_out(tmp_path):
    clip = numbered_video(tmp_path / "a.mp4", 10, gop_size=1)
    with av.open(clip) as container:
        packet = list(container.demux())[4]
    with clip.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    *frames, error = outcomes(open_feed([str(clip)]))
    assert frames == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert "frames are missing" in error


@pytest.mark.parametrize("content", [b"", b"a shopping list"])
def test_a_file_that_is_no_video_gives_one_error(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    (error,) = outcomes(open_feed([str(tmp_path)]))
    assert "not a picture or video" in error


@pytest.fixture
def stdin(monkeypatch):
    """The writing end of a pipe that is standard input."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", reader)
        yield writer


@posix_only
def test_a_video_on_standard_input_loses_no_frame(tmp_path, stdin):
    stdin.write(numbered_video(tmp_path / "a.mkv", 30).read_bytes())
    stdin.close()
    feed = open_feed(["-"])
    assert (feed.live, feed.total) == (False, None)
    assert outcomes(feed) == list(range(30))


@posix_only
def test_an_mp4_indexed_at_its_end_can_be_redirected_but_not_piped(tmp_path, stdin, monkeypatch):
    clip = write_video(tmp_path / "a.mp4", (Image.effect_noise((256, 256), 80) for _ in range(9)))
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (stdin.write(clip.read_bytes()), stdin.close()))
        (error,) = outcomes(open_feed(["-"]))
    assert "cannot come through a pipe" in error
    with clip.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert [frame.load().size for frame in open_feed(["-"])] == [(256, 256)] * 9


@posix_only
def test_closing_ends_the_wait_for_standard_input(tmp_path, stdin):
    stdin.write(numbered_video(tmp_path / "a.mkv", 30).read_bytes())
    feed = open_feed(["-"])
    frames = iter(feed)
    assert next(frames).source == "stdin#0"
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(outcomes, frames)
        feed.close()
        numbers = rest.result()
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_tag_that_is_not_utf8_does_not_spoil_a_video(tmp_path):
    path = numbered_video(tmp_path / "clip.avi", 3)
    assert b"Lavf" in path.read_bytes()  # The muxer's name.
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert outcomes(open_feed([str(path)])) == [0, 1, 2]
