import pytest
import yaml


def ip_file(**counts):
    """Each role gets that many addresses, then the end mark, then one that must be passed over."""
    lists = {
        role: [*(f"10.0.{index}.{n}" for n in range(1, count + 1)), "#", "10.9.9.9"]
        for index, (role, count) in enumerate({"initial": 1, **counts}.items())
    }
    return yaml.safe_dump({"node": lists}, sort_keys=False)


@pytest.mark.parametrize(
    ("counts", "roles"),
    [
        (
            {"block1": 0, "block234": 0, "block5": 0, "fc2": 1, "fc1": 2, "block12345": 7},
            [("block12345", ("block5",), [7]), ("fc1", ("fc1",), [1, 1]), ("fc2", (), [1])],
        ),
        (
            {"block12345": 0, "block1": 1, "block234": 3, "block5": 1, "fc1": 2, "fc2": 1},
            [
                ("block1", ("block1",), [1]),
                ("block234", ("block4",), [3]),
                ("block5", ("block5",), [1]),
                ("fc1", ("fc1",), [1, 1]),
                ("fc2", (), [1]),
            ],
        ),
        (
            {"block1": 2, "block2": 2, "block3": 1},
            [("block1", ("flatten",), [2]), ("block2", ("fc1",), [1, 1]), ("block3", (), [1])],
        ),
    ],
    ids=["vgg16 on 11", "vgg16 on 9", "alexnet"],
)
def test_the_filled_roles_choose_the_layout(load, counts, roles):
    config = load(ip_file(**counts), model="m", insecure=True)
    found = [(r.name, r.until, [len(part.addresses) for part in r.parts]) for r in config.roles]
    assert found == roles


def test_lists_may_be_empty_or_end_with_a_bare_mark(load):
    text = """\
        node:
          block1: []
          block5:
          block12345: [10.0.0.1]
          fc1: [10.0.0.2]
          fc2:
            - 10.0.0.3
            - #
            - 10.0.0.4
    """
    config = load(text, model="vgg16", key="k")
    assert config.addresses == ("10.0.0.1:12345", "10.0.0.2:12345", "10.0.0.3:12345")
    assert config.origin.at("roles", "fc1", "until") == "cluster.yaml:5: "


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"block12345": 1, "fc1": 0, "fc2": 1}, "role 'fc1' has no address"),
        ({"block12345": 1, "block1": 1, "fc1": 2, "fc2": 1}, "role 'block1' does not belong"),
        ({"block1234": 1}, "Did you mean 'block12345'?"),
        ({"block12345": 1, "fc1": 2, "fc2": 1}, "pass --model"),
    ],
)
def test_an_incomplete_file_is_refused(refusal, counts, words):
    assert words in refusal(ip_file(**counts), insecure=True)
