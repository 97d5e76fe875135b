"""Sentences that quote a user's cells. The terminal shows them whole, and a stored report does not."""


class Quoting(str):
    """Is a sentence that quotes cells, and knows the `stored` sentence that says the same without them."""

    __slots__ = ("stored",)
    stored: str


def quoting(sentence: str, stored: str) -> str:
    """Return a sentence that quotes cells, marked so that a report holds `stored` in its place.

    The mark is lost when the sentence is joined to other text, so mark the finished sentence.
    """
    marked = Quoting(sentence)
    marked.stored = stored
    return marked


def without_quotes(sentence: str) -> str:
    """Return the form of a sentence that may be stored and forwarded.

    >>> without_quotes(quoting("age is 480 in row 7.", stored="age has wild cells."))
    'age has wild cells.'
    """
    return sentence.stored if isinstance(sentence, Quoting) else sentence
