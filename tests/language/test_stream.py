import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerline.language.stream import TextStream


def streamed(tokens, stops=()):
    """Each token is some bytes."""
    stream = TextStream(
        lambda ids: b"".join(tokens[n] for n in ids).decode(errors="replace"), stops
    )
    pieces = []
    for number in range(len(tokens)):
        pieces.append(stream.add(number))
        if stream.has_stopped:
            return pieces
    return [*pieces, stream.end()]


@given(
    st.text("ab é語🙂", max_size=20),
    st.lists(st.text("ab語", min_size=1, max_size=3), max_size=1),
    st.integers(1, 5),
)
def test_the_pieces_are_the_text_up_to_a_stop_string(text, stops, size):
    data = text.encode()
    pieces = streamed([data[n : n + size] for n in range(0, len(data), size)], stops)
    assert "".join(pieces) == (text.partition(stops[0])[0] if stops else text)


@pytest.mark.parametrize(
    ("tokens", "stops", "pieces"),
    [
        ([b"a", b"\xe8", b"\xaa", b"\x9e"], (), ["a", "", "", "語", ""]),
        ([b"a", b"\xe8\xaa"], (), ["a", "", ""]),
        ([b"xE", b"N", b"O"], ["END"], ["x", "", "ENO", ""]),
        ([b"xE", b"N"], ["END"], ["x", "", "EN"]),
        ([b"a", b"b.c!"], ["!", "."], ["a", "b"]),
    ],
)
def test_text_is_held_back_only_while_it_is_in_doubt(tokens, stops, pieces):
    assert streamed(tokens, stops) == pieces
