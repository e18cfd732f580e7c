"""Separates the secret parts of a URL, its credentials and query string, from the part that handlers see."""

from urllib.parse import urlsplit


def public_url(url: str) -> str:
    """Return the URL without its credentials, query string and fragment."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def with_secrets(changed: str, original: str) -> str:
    """Return `changed` with the credentials and query string of `original`, if both name the same host."""
    new, old = urlsplit(changed), urlsplit(original)
    if new.netloc != old.netloc.rpartition("@")[2]:
        return changed
    return old._replace(path=new.path).geturl()
