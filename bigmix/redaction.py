"""URLs without their credentials: the user and password before the host, and the query after the path."""

import re
from typing import Any

# A password may hold a slash that should have been escaped. A colon with no port after it shows that.
_USER = re.compile(
    r"""
    (?<=://)
    (?:
        [^/:?@\[]*              # a user,
        :(?!\d*(?:/|$)|:)       # a colon that begins neither a port nor fsspec's "::",
        [^@]*@                  # a password, which may hold slashes,
        (?:[^/?]*@)?            # and the rest of it, if it holds an @ too
    |
        [^/?]*@                 # or else all before the last @ of the host's part
    )
    """,
    re.VERBOSE,
)
# Azure's URLs have the container there, which is part of the address.
_CONTAINER = re.compile(r"(?:abfss?|wasbs?)://[^/:@]*@[^/@]*(?:/|$)")
# In a store's URL a question mark can also be a wildcard, as in s3://bucket/day-??.nc.
_PATTERN = re.compile(r"(?!.*https?://)[^?]*\?[^=]*\.\w{1,7}\.?", re.IGNORECASE)
# A full stop at the end counts as a part of it, since a token may end so.
_URL_IN_TEXT = re.compile(r"""\b\w+://\S*[^\s'"`,:;)>\]]""")


def redacted_url(url: str) -> str:
    """Remove a URL's credentials. A path on disk has none, and stays as it is."""
    if "://" not in url:
        return url
    address = url if _CONTAINER.match(url) else _USER.sub("", url)
    if _PATTERN.fullmatch(address):
        return address
    return address.partition("?")[0]


def redacted(text: str) -> str:
    """Redact every URL in a text that bigmix did not put together, such as a library's error."""
    return _URL_IN_TEXT.sub(lambda match: redacted_url(match[0]), text)


def without_secrets(value: Any) -> Any:
    """Redact every URL in a JSON value."""
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item) for item in value]
    if isinstance(value, str):
        return redacted(value)
    return value
