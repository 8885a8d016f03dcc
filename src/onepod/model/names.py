"""What a pod may be called."""

import re

from onepod.model.errors import UsageError


def check_pod_name(name: str) -> str:
    """The name, if it is safe as a folder's name and on a command line. Providers may ask more."""
    if name and not re.fullmatch("[a-z]([-_a-z0-9]{0,61}[a-z0-9])?", name):
        raise UsageError(
            f"{name!r} cannot name a pod",
            f"Did you mean {pod_name_from(name)}?",
            "A name has up to 63 lower-case letters, digits and hyphens, and starts with a letter.",
        )
    return name


def pod_name_from(text: str) -> str:
    """A valid name that resembles the text, with room left for a provider's suffixes."""
    import unicodedata

    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = "-".join(re.findall("[a-z0-9]+", plain))
    return (name if name[:1].isalpha() else f"pod-{name}")[:40].rstrip("-")
