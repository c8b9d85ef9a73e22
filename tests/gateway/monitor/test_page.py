"""The page, in Chromium."""

import re

import pytest

from support.browser import DESKTOP, PHONE, chromium, visit
from support.detectors import detector, scene
from support.gateway import Gateway
from support.graphs import save
from support.language import Tiny, holding_node, prompt_ids, reciting, stages
from support.monitored import Monitor, png
from support.processes import three_roles
from support.streams import MjpegServer

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="alert(1)"><b>bold'
REPLY = "<b>Bold!"
RED = "rgb(200, 30, 30)"
TOKEN = "a-token-of-some-length"
PATCH = scene((400, 300), red=(100, 60, 300, 150))

_DROP = """([bytes, name]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  for (const kind of ["dragover", "drop"])
    document.body.dispatchEvent(new DragEvent(kind, { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def watch(processes, *arguments, **env):
    options = ("--loop", "--output", "out.jsonl", "--monitor", "127.0.0.1:0")
    run = processes.start("initializer", *arguments, *options, **env)
    return run, Monitor.of(run).url


def test_a_node_that_dies_turns_red_until_it_is_back(browser, processes, nodes, small_model):
    doomed = processes.node()
    processes.config(three_roles(small_model, [doomed.address, *nodes[1:]]))
    run, url = watch(processes, "synthetic", "--fps", "20")
    with visit(browser, url) as page:
        card = page.locator(".node", has_text=doomed.address)
        expect(card).to_contain_text("% busy")
        expect(card).not_to_have_css("background-color", RED)
        expect(page.locator(".role .kind")).to_have_text(["2 replicas", "2 shards", ""])
        expect(page.locator("#wires path")).to_have_count(6)

        page.select_option("#cut", label="fc1, after fc1")
        expect(page.locator("#heat-about")).to_contain_text("128: magnitudes")

        doomed.process.kill()
        expect(card).to_have_css("background-color", RED)
        expect(page.locator(".node.down")).to_have_count(1)
        expect(page.locator("#status")).to_have_text("1 node down")
        expect(page.locator("#faults")).to_contain_text(f"{doomed.address} is down: ")

        processes.node(listen=doomed.address)
        expect(page.locator("#status")).to_have_text("All nodes up")
        expect(card).not_to_have_css("background-color", RED)

        run.process.terminate()
        expect(page.locator("#status")).to_have_text("No contact")
    run.finish(130)


def test_a_cameras_dropped_frames_are_shown(browser, processes, nodes, small_model):
    doomed = processes.node()
    processes.config(three_roles(small_model, [*nodes[:4], doomed.address]))
    with MjpegServer(fps=100) as camera:
        options = ("--output", "out.jsonl", "--monitor", "127.0.0.1:0")
        run = processes.start("initializer", camera.url, *options)
        with visit(browser, Monitor.of(run).url) as page:
            expect(page.locator("#status")).to_have_text("All nodes up")
            doomed.process.kill()  # From now on, no frame is taken.
            expect(page.locator("#frames")).to_contain_text(" dropped")
        run.process.terminate()
        run.finish(130)


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_markup_in_names_stays_text(browser, processes, nodes, small_model, viewport):
    (processes.folder / "labels.txt").write_text("".join(f"{MARKUP} {n}\n" for n in range(10)))
    PATCH.save(processes.folder / f"{MARKUP}.png")
    config = three_roles(small_model, nodes, labels="labels.txt")
    config["roles"][MARKUP] = config["roles"].pop("conv")
    processes.config(config)
    _, url = watch(processes, f"{MARKUP}.png")
    with visit(browser, url, viewport) as page:
        expect(page.locator("#source")).to_have_text(f"{MARKUP}.png")
        expect(page.locator("#labels .label")).to_contain_text([MARKUP] * 5)
        expect(page.locator(".role h3").first).to_have_text(MARKUP)
        expect(page.locator("#cut option").first).to_contain_text(MARKUP)

        page.evaluate(_DROP, [list(png(PATCH)), f"own {MARKUP}"])
        expect(page.locator("#source")).to_have_text(f"own {MARKUP}")
        expect(page.locator("#frame-title")).to_have_text("Your picture")
        expect(page.locator("#heat-about")).to_contain_text("196: magnitudes")
        page.select_option("#cut", index=1)
        expect(page.locator("#heat-about")).to_contain_text("128: magnitudes")

        expect(page.locator("img[src=x], b:text('bold')")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]

        page.set_input_files("#file", processes.folder / "labels.txt")
        expect(page.locator("#frame-error")).to_contain_text("not a picture")
        page.click("#back")
        expect(page.locator("#source")).to_have_text(f"{MARKUP}.png")


def test_a_box_lies_on_its_object(browser, processes, nodes):
    model = save(detector(names={0: MARKUP, 1: "green", 2: "blue"}), processes.folder / "yolo.onnx")
    PATCH.save(processes.folder / "patch.png")
    processes.config({"model": str(model), "roles": {"whole": {"nodes": nodes[:1]}}})
    _, url = watch(processes, "patch.png")
    with visit(browser, url) as page:
        expect(page.locator(".box")).to_have_text([f"{MARKUP} 0.90"])
        photo, box = page.evaluate(
            "['#picture', '.box'].map((s) => document.querySelector(s).getBoundingClientRect())"
        )
    scale = PATCH.width / photo["width"]
    origins = {"left": photo["x"], "top": photo["y"], "right": photo["x"], "bottom": photo["y"]}
    sides = [(box[side] - origin) * scale for side, origin in origins.items()]
    assert sides == pytest.approx([100, 60, 300, 150], abs=4)


def test_it_asks_for_the_token(browser, processes, nodes, small_model):
    processes.config(three_roles(small_model, nodes))
    _, url = watch(processes, "synthetic", "--fps", "5", LAYERLINE_TOKEN=TOKEN)
    with visit(browser, url, PHONE) as page:
        for token, outcome in (("wrong", "#notice:has-text('not the')"), (TOKEN, "#heat")):
            page.fill("#token", token)
            page.press("#token", "Enter")
            expect(page.locator(outcome)).to_be_visible()
        page.reload()
        expect(page.locator("#picture")).to_be_visible()
        assert TOKEN not in page.url


def test_a_gateways_page_follows_its_models(browser, processes, nodes, small_model):
    (processes.folder / "models").mkdir()
    save(detector(), processes.folder / "models/yolo.onnx")
    processes.config(three_roles(small_model, nodes))
    gateway = Gateway(processes, "--models", "models", "--cache", "1MB")
    yolo = {"model": "yolo.onnx", "roles": {"whole": {"nodes": nodes[:1]}}}
    with visit(browser, f"http://{gateway.http}/") as page:
        expect(page.locator("#bottleneck")).to_have_text("No frames are flowing.")
        assert gateway.load("yolo", yolo).status == 200
        page.select_option("#model", "yolo")
        expect(page.locator(".role h3")).to_have_text(["whole"])
        for _ in range(2):
            assert gateway.post("/classify?model=yolo", png(PATCH)).status == 200
        expect(page.locator(".box")).to_have_text(["red 0.90"])

        metrics = Monitor(f"http://{gateway.http}").metrics()
        frames = {one.labels["model"]: one.value for one in metrics["layerline_frames"].samples}
        assert frames == {"small": 0, "yolo": 1}
        assert metrics["layerline_cache_hits"].samples[0].value == 1

        assert gateway.unload("yolo").status == 200
        expect(page.locator(".role h3")).to_have_text(["conv", "fc1", "fc2"])
        expect(page.locator("#photo")).to_be_hidden()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_chat_box_converses_and_shows_markup_as_text(viewport, browser, processes, nodes):
    folder = reciting(REPLY).write(processes.folder / "reciter")
    processes.config(stages(folder, *nodes[:2], context=256, draft="lookup"))
    gateway = Gateway(processes, LAYERLINE_TOKEN=TOKEN)
    with visit(browser, f"http://{gateway.http}/", viewport) as page:
        page.fill("#token", TOKEN)
        page.click("#sign-in button")
        turns = page.locator("#turns li")
        for number, message in enumerate((MARKUP, "x" * 60)):
            page.fill("#message", message)
            page.press("#message", "Enter") if number else page.click("#send")
            expect(turns).to_have_text([MARKUP, REPLY, "x" * 60, REPLY][: 2 * number + 2])
            expect(page.locator("#send")).to_be_visible()
        expect(page.locator("#turns li *")).to_have_count(0)
        expect(page.locator("#tokens")).to_have_text(f"{2 * len(REPLY) + 2} tokens in all")
        expect(page.locator("#accepted")).to_contain_text("%")
        expect(page.locator("#tps")).to_have_text(re.compile(r"\d"))
        expect(page.locator(".node").first).to_contain_text(re.compile(r"state[\d.]+ kB"))
        expect(page.locator("#views")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]

        page.fill("#message", "y" * 200)
        page.click("#send")
        expect(page.locator("#chat-error")).to_contain_text("context of 256")
        expect(page.locator("#message")).to_have_value("y" * 200)
        page.click("#new-chat")
        page.click("#send")
        expect(turns).to_have_text(["y" * 200, REPLY])


def test_an_answer_can_be_stopped(browser, processes, tiny_llama):
    node = holding_node(processes, len(prompt_ids("Hi")) + 3)
    processes.config(stages(tiny_llama, node.address))
    with visit(browser, f"http://{Gateway(processes).http}/") as page:
        page.fill("#message", "Hi")
        page.click("#send")
        expect(page.locator("#turns .assistant")).to_have_text(Tiny.of().answer("Hi", tokens=4))
        expect(page.locator("#answering")).to_have_text("1")
        page.click("#stop")
        expect(page.locator("#answering")).to_have_text("0")
        expect(page.locator("#chat-error")).to_be_hidden()
