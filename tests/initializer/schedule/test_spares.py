from layerline.initializer.schedule.placement import with_spares


def placed(placement, spares, down):
    """Each letter is a node, and each word the replicas of a part."""
    replicas = tuple(map(tuple, placement.split()))
    return " ".join(map("".join, with_spares(replicas, spares, set(down))))


def test_no_spare_is_used_while_each_part_has_a_replica():
    assert placed("ab c", spares="S", down="a") == "ab c"


def test_a_spare_joins_a_part_whose_replicas_are_all_down():
    assert placed("ab c", spares="ST", down="ab") == "abS c"


def test_a_spare_that_is_down_is_passed_over():
    assert placed("a", spares="ST", down="aS") == "aT"


def test_a_spare_that_goes_down_is_replaced_in_turn():
    assert placed("aS", spares="ST", down="aS") == "aST"


def test_parts_that_shared_a_node_share_its_spare():
    assert placed("a b a", spares="ST", down="a") == "aS b aS"


def test_parts_of_different_nodes_never_share_a_spare():
    assert placed("a b", spares="S", down="ab") == "aS b"
    assert placed("a b", spares="ST", down="ab") == "aS bT"


def test_a_spare_stays_when_its_node_comes_back():
    assert placed("aS b", spares="S", down="") == "aS b"


def test_a_spare_moves_on_only_once_its_parts_have_another_replica():
    assert placed("aS b", spares="S", down="ab") == "aS b"
    assert placed("aS b", spares="S", down="b") == "a bS"


def test_an_idle_spare_is_taken_before_one_that_has_parts():
    assert placed("aS b", spares="ST", down="b") == "aS bT"
