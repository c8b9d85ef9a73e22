"""What the manual names must exist: pages, commands, options, extras, targets and config keys."""

import re
import shlex
import tomllib
from urllib.parse import unquote, urlsplit

import click
import pytest
import yaml

from layerline.cli.main import _group
from layerline.cluster.load import load_config
from support import CHECKOUT

from .excuses import EXCUSES, excuses_for, is_install
from .pages import DATA_LANGUAGES, GUIDES, NAMED, PAGES, README, Page, split_commands

each_page = pytest.mark.parametrize("page", PAGES, ids=str)

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
# What test_following.py can count on. A command that starts otherwise needs an excuse.
PROGRAMS = {"layerline", "curl", "openssl", "python3", "cd", "echo", "export", "mkdir"}
UNIVERSAL_FLAGS = {"--help", "--version"}


def commands_of(group, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_of(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands_of(_group))


def flags_of(command):
    shown = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
    return {flag for option in shown for flag in (*option.opts, *option.secondary_opts)}


def calls_in(line):
    """Layerline's command and its arguments, also where `docker` or `kubectl` passes them on."""
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    words = ["layerline", *words] if words[0] in ("node", "initializer") else words
    for start, word in enumerate(words):
        if word == "layerline" and (start == 0 or words[start - 1] in ("initializer", "--", "&&")):
            rest = words[start + 1 :]
            yield rest[: next((n for n, w in enumerate(rest) if w[:1] in "<>|&;"), len(rest))]


def resolve(words):
    name = " ".join(words[: 2 if words[0] == "deploy" else 1])
    assert name in COMMANDS, f"there is no `layerline {name}`"
    return COMMANDS[name], words[len(name.split()) :]


def parse(words):
    """Raises what the command itself would, before it did anything."""
    command, arguments = resolve(words)
    values = command.make_context(command.name, arguments).params
    if values.get("initializer"):
        parse(["initializer", *shlex.split(values["initializer"][1])])


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            target = page.path.parent / unquote(link.path) if link.path else page.path
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


def test_the_readme_leads_to_every_guide():
    listed = README.section("Manual")
    assert [str(guide) for guide in GUIDES if f"(docs/{guide})" not in listed] == []


@each_page
def test_each_example_is_run_or_excused(page):
    assert {example.language for example in page.examples} <= {"sh", "python", *DATA_LANGUAGES}
    for command in page.written_in("sh"):
        assert (
            excuses_for(page, command) or is_install(command) or command.split()[0] in PROGRAMS
        ), command


def test_each_excuse_is_needed():
    commands = [(page, command) for page in PAGES for command in page.written_in("sh")]
    assert {excuse for each in commands for excuse in excuses_for(*each)} == set(EXCUSES)


@each_page
def test_commands_that_are_not_run_as_they_stand_parse(page):
    for command in page.written_in("sh"):
        if excuses_for(page, command) or "--apply" in command:
            for words in calls_in(command):
                parse(words)


@each_page
def test_commands_and_options_in_the_text_exist(page):
    known = UNIVERSAL_FLAGS.union(*map(flags_of, COMMANDS.values()))
    for span in page.code_spans:
        flags = set(re.findall(r"(?<!\S)--[a-z][\w-]*", re.split(r"(?<!\S)-- ", span)[0]))
        if span.startswith("--"):
            assert flags <= known, span
        elif re.match(r"layerline (?!deploy$)[a-z]", span):
            assert flags <= flags_of(resolve(span.split()[1:])[0]) | UNIVERSAL_FLAGS, span


@each_page
def test_extras_targets_and_benchmarks_exist(page):
    text = "\n".join([*page.code_spans, *page.written_in("sh")])
    for extras in re.findall(r'pip install "\.\[(.*?)\]"', text):
        assert set(extras.split(",")) <= set(PROJECT["project"]["optional-dependencies"])
    for target in re.findall(r"^make ([a-z]\S*)", text, re.MULTILINE):
        assert f"\n{target}:" in (CHECKOUT / "Makefile").read_text()
    for name in re.findall(r"BENCH=([a-z]\w*)", text):
        assert (CHECKOUT / "benchmarks" / f"{name}.py").exists()


@each_page
def test_examples_of_cluster_yaml_load(page):
    """One that shows only some keys is given the others."""
    rest = {"model": "resnet18", "insecure": True}
    for settings in map(yaml.safe_load, page.written_in("yaml")):
        if {"model", "roles", "nodes", "hosts"} & set(settings):
            hosts = [host for host in settings.get("hosts", ()) if host != "default"]
            nodes = {} if "roles" in settings else {"nodes": hosts or ["127.0.0.1"]}
            assert load_config(rest | nodes | settings).model


@pytest.mark.parametrize("name", COMMANDS)
def test_the_page_of_commands_has_every_command_and_option(name):
    page = NAMED["commands.md"]
    assert re.search(rf"`layerline {name}\b", page.text)
    own = page.section("run and initializer" if name in ("run", "initializer") else name)
    shared = page.section("The config") if "--trust-model-code" in flags_of(COMMANDS[name]) else ""
    shared = "" if name == "inspect" else shared
    listed = set(re.findall(r"(?<=`)--?[a-zA-Z][\w-]*", own + shared))
    assert flags_of(COMMANDS[name]) - listed == set()


def test_the_architecture_has_every_layer():
    [layers, *_] = PROJECT["tool"]["importlinter"]["contracts"]
    table = NAMED["architecture.md"].section("Layout").partition("| --- |")[2]
    listed = re.findall(r"`(\w+)(?:\.py|/)`", "".join(re.findall(r"\n\|[^|]*", table)))
    assert listed == layers["layers"][::-1]


def test_a_block_is_split_where_the_shell_would():
    commands = ["a \\\n  b", "c 'd\n  e'", "f <<END\ng\nEND", "for h in i; do\n  j\ndone", "k  # l"]
    assert split_commands("\n".join([*commands, ""])) == commands


@pytest.mark.parametrize(
    "command",
    [
        "layerline run camera:0 --fsp 2",
        "docker compose run initializer layerline initializer sample --top-k many > out",
        "kubectl exec deploy/initializer -- layerline status --wait 3",
        "layerline deploy ansible --output out --initializer pi1 'picamera:0 --kep 1GB'",
    ],
)
def test_a_wrong_option_in_an_excused_command_is_found(command):
    [words] = calls_in(command)
    with pytest.raises(click.UsageError):
        parse(words)
