"""The tensors by which the initializer and nodes drive a language model's graph.

For a batch, a node joins each input along axis 0. Each output has a row for each token.
"""

TOKENS = "tokens"
POSITIONS = "positions"
"""Of each token in its sequence. A node makes it from the frame's Piece."""
SPANS = "spans"
"""A node makes it too, with a column for each of a batch's MAX_BATCH members: where its tokens
start and stop in the batch, and its sequence's length with them. A missing member repeats the
batch's first token, with no state."""
IS_SAMPLED = "is_sampled"
"""For each token, whether the next is wanted. Each of those has a row of logits."""
DRAWS = "draws"
"""A random number for each row."""
SAMPLING = "sampling"
"""For each row: the temperature, top_k, top_p, and how many of `penalised` are its own."""
PENALISED = "penalised"
"""Token ids, row after row."""
PENALTIES = "penalties"
"""For each of those, what to divide it by (or multiply, if negative), and what to subtract."""
SAMPLED = "sampled"
"""For each token, the next one, or -1."""
