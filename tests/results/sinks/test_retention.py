"""--keep, and starting again after weeks of output."""

import io
import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from layerline.errors import ConfigError
from layerline.results.sinks import resume, retention
from layerline.results.sinks.file import JsonlFormat
from layerline.results.sinks.open import open_sinks
from layerline.results.tasks.decoders import ObjectRows
from layerline.results.tasks.detect import Detect
from layerline.results.tasks.scoring import Scoring

both_formats = pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
TENSORS = Path("tensors")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(make_result):
    """Adds that many frames, and returns the number of the first."""

    def run(output, count, tensors=None, existing="append", **options):
        with open_sinks(output, tensors, top_k=2, existing=existing, **options) as sinks:
            for frame in range(sinks.first_frame, sinks.first_frame + count):
                sinks.write(make_result(frame))
            return sinks.first_frame

    return run


def frames_in(*names):
    frames = []
    for path in map(Path, names):
        lines = path.read_text().splitlines()
        if path.suffix == ".jsonl":
            frames += [json.loads(line)["frame"] for line in lines]
        elif lines:
            assert lines[0].startswith("source,frame")
            frames += [int(line.split(",")[1]) for line in lines[1::2]]
    return frames


@both_formats
def test_the_newest_results_are_kept_without_a_gap_across_restarts(run, name):
    older = name.replace(".", ".older.")
    for start in range(90):  # Some of these end just as the file is moved.
        assert run(name, 1, keep=2000) == start
        assert sum(file.stat().st_size for file in Path().iterdir()) < 2000 + 400
    run(name, 100, keep=2000)
    frames = frames_in(older, name)
    assert frames == list(range(frames[0], 190))
    assert Path(older).stat().st_size >= 1000 > Path(name).stat().st_size


@pytest.mark.parametrize("has_one_more", [False, True])
def test_resuming_neither_repeats_nor_forgets_what_is_in_the_older_part(make_result, has_one_more):
    box = {"boxes": np.float32([[[0, 0, 9, 9, 0.5, 0]]])}
    found = partial(make_result, outputs=box, scoring=Scoring(task=Detect(ObjectRows())))
    with open_sinks("out.csv", None, top_k=2, keep=2000) as sinks:
        sinks.write(make_result(0, error="broken", scoring=found().scoring))
        last = 0
        while not Path("out.older.csv").exists():
            sinks.write(found(last := last + 1))
        if has_one_more:
            sinks.write(found(last + 1))
    with open_sinks("out.csv", None, top_k=2, existing="resume", keep=2000) as sinks:
        assert (sinks.first_frame, sinks.earlier_errors) == (last + 1, 1)


def test_the_older_part_is_results_too(run):
    Path("out.older.jsonl").write_text("my notes\n")
    with pytest.raises(ConfigError, match=r"out\.older\.jsonl:1: this line is not from"):
        run("out.jsonl", 1, keep=2000)
    with pytest.raises(ConfigError, match=r"out\.older\.jsonl' is not empty"):
        run("out.jsonl", 1, existing="refuse", keep=2000)
    run("out.jsonl", 1, existing="overwrite", keep=2000)
    assert not Path("out.older.jsonl").exists()


def test_folders_share_the_limit_and_lose_only_their_own_oldest_files(run):
    TENSORS.mkdir()
    for other in ("mine.npz", ".000900.npz.partial"):
        (TENSORS / other).touch()
    for count in (12, 8):
        run(None, count, TENSORS, annotate=Path("seen"), keep=2 * 10 * 4096)
    assert sorted(p.stem for p in TENSORS.iterdir()) == [
        *(f"{n:06d}" for n in range(10, 20)),
        "mine",
    ]
    pictures = sorted(Path("seen").iterdir())
    assert pictures[-1].name == "000019.jpg"
    assert 1 < len(pictures) < 20 and sum(p.stat().st_size for p in pictures) <= 10 * 4096


def test_files_that_are_taken_away_make_room(make_result):
    with open_sinks(None, TENSORS, top_k=1, keep=5 * 4096) as sinks:
        for frame in (*range(8), *range(10**9, 10**9 + 4)):
            if frame == 6:
                shutil.rmtree(TENSORS)
            sinks.write(make_result(frame))
    assert sorted(int(p.stem) for p in TENSORS.iterdir()) == [7, *range(10**9, 10**9 + 4)]


def test_a_small_disk_is_not_filled_whatever_the_limit(run, monkeypatch):
    def disk_usage(_):
        used = 4096 * len(list(TENSORS.iterdir()))
        return SimpleNamespace(total=20 * 4096, free=8 * 4096 - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    monkeypatch.setattr(retention, "_ALWAYS_KEPT", 4096)
    run(None, 30, TENSORS, keep=10**9)
    assert sorted(int(p.stem) for p in TENSORS.iterdir()) == list(range(23, 30))


@both_formats
def test_a_start_after_a_power_cut_goes_on_past_the_files_whose_lines_were_lost(run, name):
    run(name, 9, TENSORS, keep=10**6)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2] + bytes(100))
    assert run(name, 1, TENSORS, keep=10**6) == 9
    *before, last = frames_in(name)
    assert (before, last) == (list(range(len(before))), 9) and len(before) >= 3


@both_formats
@pytest.mark.parametrize(
    "damage",
    [
        lambda end: end[:-9],
        lambda end: end[:-9] + bytes(5000),
        lambda end: end[:-9] + bytes(99) + end,
    ],
    ids=["torn", "more zeros than are read at first", "a hole"],
)
def test_the_end_of_a_long_file_is_mended(run, name, damage, monkeypatch):
    monkeypatch.setattr(resume, "_FIRST_TAIL", 1000)
    run(name, 200)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[:-300] + damage(data[-300:]))
    assert run(name, 1) == 199
    assert Path(name).read_bytes() == data


def test_a_foreign_line_at_the_end_of_a_long_file_is_named(run, monkeypatch):
    monkeypatch.setattr(resume, "_FIRST_TAIL", 1000)
    run("out.jsonl", 200)
    with Path("out.jsonl").open("a") as file:
        file.write("my notes\n")
    with pytest.raises(ConfigError, match=r"out\.jsonl:201: "):
        run("out.jsonl", 1)


def test_appending_reads_the_same_few_lines_however_long_the_file(make_result):
    lines = JsonlFormat(1)

    def lines_read(count):
        seen = []
        file = io.BytesIO(lines.encode(make_result(7)).encode() * count)
        found = resume.scan_end(
            file, lambda some: lines.scan(seen.extend(some) or seen, resuming=False)
        )
        assert (found.next_frame, found.size) == (8, len(file.getvalue()))
        return len(seen)

    assert lines_read(5_000) == lines_read(200_000) < 5_000


@pytest.mark.parametrize(
    ("output", "annotate", "words"),
    [("-", None, "Name one"), (None, Path("out.mp4"), "cannot shorten a video")],
)
def test_a_limit_on_nothing_or_on_a_video_is_refused(run, output, annotate, words):
    with pytest.raises(ConfigError, match=words):
        run(output, 1, annotate=annotate, keep=10**6)
