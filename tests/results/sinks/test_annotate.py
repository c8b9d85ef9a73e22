"""Results drawn on their pictures, in a folder or a video."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from layerline.errors import ConfigError
from layerline.results.drawing import annotated
from layerline.results.result import Result
from layerline.results.sinks.open import open_sinks
from layerline.results.tasks.decoders import ObjectRows
from layerline.results.tasks.detect import Detect
from layerline.results.tasks.scoring import Scoring
from support.media import corner_colours, quadrants

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shot(size=(320, 240), boxes=(), colour=0, source="clip.mp4#0", label="cat", **fields):
    output = np.float32([[[*box, 0.9, 0] for box in boxes] + [[0] * 6]])
    picture = colour if isinstance(colour, Image.Image) else Image.new("RGB", size, colour)
    scoring = Scoring(labels={0: label}, task=Detect(ObjectRows()))
    return Result(0, source, {"out": output}, 1.0, scoring=scoring, load=lambda: picture, **fields)


def write(target, results, existing="refuse", cameras=(), output=None):
    with open_sinks(output, None, top_k=1, existing=existing, annotate=Path(target)) as sinks:
        sinks.begin(None, cameras)
        for number, result in enumerate(results, sinks.first_frame):
            sinks.write(replace(result, frame=number))


def played(path):
    with av.open(f"file:{path}") as video:
        return [(round(frame.time, 3), frame.to_image()) for frame in video.decode(video=0)]


@pytest.mark.parametrize("scale", [1, 12])
def test_a_box_is_drawn_where_it_lies_with_a_label_in_proportion(scale):
    result = shot((320 * scale, 240 * scale), [np.array([100, 120, 200, 220]) * scale])
    left, top, right, bottom = annotated(result).getbbox()
    assert (left, right, bottom) == (100 * scale, 200 * scale, 220 * scale)
    assert 10 <= 120 - top / scale <= 20
    assert result.picture.getbbox() is None


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (3000, 1), (2, 900)])
@pytest.mark.parametrize("label", ["cat", "猫 é\n\udc80", "long " * 200])
def test_any_picture_takes_any_label(size, label):
    drawn = annotated(shot(size, [(0, 0, *size)], label=label))
    assert max(drawn.size) >= 320
    assert drawn.getbbox() == (0, 0, *drawn.size)


def test_top_labels_and_errors_are_written_in_the_corner(make_result):
    black = Image.new("RGB", (640, 480))
    for result in (make_result(load=lambda: black), make_result(load=lambda: black, error="lost")):
        left, top, right, bottom = annotated(result).getbbox()
        assert (left, top) == (0, 0)
        assert 30 < right < 200
        assert 30 < bottom < 100


def test_a_video_keeps_its_sources_colours_and_pace():
    picture = Image.fromarray(quadrants(642, 362)).crop((0, 0, 641, 361))
    positions = [10.0, 10.1, 10.2, 10.5, 0.0, 0.04]  # A second video follows.
    write("12:30.mp4", [shot(colour=picture, position_s=at) for at in positions])
    times, pictures = zip(*played("12:30.mp4"), strict=True)
    assert times == (0, 0.1, 0.2, 0.5, 0.8, 0.84)
    assert pictures[0].size == (642, 362)
    assert np.abs(corner_colours(pictures[-1]) - corner_colours(picture)).max() <= 4


def test_stills_of_any_size_and_failed_frames_stay_a_second_each(make_result):
    stills = [shot(size, colour="white", source="a.jpg") for size in ((9, 9), (90, 4000))]
    write("out.mp4", [make_result(error="the file is empty"), *stills])
    times, pictures = zip(*played("out.mp4"), strict=True)
    assert times == (0, 1, 2)
    assert {picture.size for picture in pictures} == {(1280, 720)}
    assert pictures[1].convert("L").point(lambda v: v > 128).getbbox() == (280, 0, 1000, 720)
    with av.open("out.mp4") as video:
        assert video.duration == 3 * av.time_base


def test_each_camera_has_a_tile_and_a_long_silence_is_shortened():
    seen = [("b", "blue", 0), ("a", "red", 0.5), ("b", "lime", 0.4), ("a", "white", 3600)]
    results = [shot(source=s, colour=c, time=NOON + timedelta(seconds=at)) for s, c, at in seen]
    write("out.mp4", results, cameras=["a", "b"])
    times, pictures = zip(*played("out.mp4"), strict=True)
    assert times == (0, 0.5, 0.501, 5.501)
    assert np.abs(corner_colours(pictures[2])[0] - [(255, 0, 0), (0, 255, 0)]).max() <= 4


def test_a_video_is_replaced_only_when_asked_and_only_by_a_frame():
    write("out.mp4", [shot()] * 2)
    for existing in ("refuse", "append", "resume"):
        with pytest.raises(ConfigError, match=r"exists|cannot continue"):
            write("out.mp4", [shot()], existing)
    write("out.mp4", [], "overwrite")
    assert len(played("out.mp4")) == 2
    write("out.mp4", [shot()], "overwrite")
    assert len(played("out.mp4")) == 1


def test_a_folder_is_refused_continued_or_cleared_of_our_pictures():
    def names():
        return sorted(path.name for path in Path("out").iterdir())

    write("out", [shot()] * 2)
    Path("out/mine.jpg").write_text("kept")
    with pytest.raises(ConfigError, match="--overwrite"):
        write("out", [shot()])
    write("out", [shot()], "append")
    assert names() == ["000000.jpg", "000001.jpg", "000002.jpg", "mine.jpg"]
    write("out", [shot()], "overwrite")
    assert names() == ["000000.jpg", "mine.jpg"]


def test_numbered_photos_of_somebody_elses_are_never_replaced():
    Image.new("RGB", (8, 8)).save("000001.jpg")
    with pytest.raises(ConfigError, match="did not draw"):
        write(".", [shot()], "overwrite")


@pytest.mark.parametrize("name", ["out.avi", "out.JPG", "-"])
def test_another_format_is_not_taken_for_a_folders_name(name):
    with pytest.raises(ConfigError, match=r"ends in \.mp4"):
        write(name, [shot()])
