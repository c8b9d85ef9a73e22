"""What the users of a language model ask. Each answer is longer than a benchmark reads."""

PROSE = (
    "Write a long story about a lighthouse keeper.",
    "Explain in detail why the seasons change.",
    "Describe a walk through an old market town, at length.",
    "Write a long letter to a friend about learning to sail.",
    "Discuss at length what makes a good teacher.",
    "Tell the history of the bicycle in detail.",
    "Write a long essay on why people keep gardens.",
    "Explain step by step how bread is made, and why it rises.",
)
CODE = (
    "Write a Python class for a stack, with push, pop and peek.",
    "Write merge sort in Python.",
)
EDIT = (
    "Copy this text, and correct its spelling: The ferry leaves the harbour at seven in the "
    "morning, and it reachs the island shortly before noon. Passengers who want to take a bicycle "
    "must tell the crew on the evening before, becuse there is room for only twelve of them."
)


def long_prompt(number: int, sentences: int) -> list[dict[str, str]]:
    """No two begin alike, so that no state is reused."""
    text = "The sea was calm that night. " * sentences
    return [
        {"role": "system", "content": f"{number} is your number."},
        {"role": "user", "content": f"{text}Go on with this story."},
    ]
