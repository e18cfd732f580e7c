"""Formatting of numbers and text, shared by the terminal and the dashboard. An unknown value is never shown as 0."""


def dollars(amount: float | None, unpriced_calls: int = 0) -> str:
    """Format a cost in dollars, with more decimals for a small amount.

    `unpriced_calls` is the number of calls that `amount` leaves out, as in "$12.50 + 3 unpriced".
    """
    if amount is None:
        return "unpriced" if unpriced_calls else "-"
    decimals = 2 if amount == 0 or abs(amount) >= 10 else 4 if abs(amount) >= 0.01 else 6
    text = "<$0.000001" if 0 < amount < 1e-6 else f"${amount:,.{decimals}f}"
    return f"{text} + {unpriced_calls:,} unpriced" if unpriced_calls else text


def count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    if milliseconds < 10:
        return f"{milliseconds:.1f} ms"
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def plural(number: int, noun: str, nouns: str | None = None) -> str:
    """Return a number and its noun, such as "3 traces". `nouns` is the plural, if that is irregular."""
    return f"{number:,} {noun if number == 1 else nouns or noun + 's'}"


def shorten(text: str, width: int) -> str:
    """Collapse the text to one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"
