"""URLs without the credentials that they may carry."""

import re
from collections.abc import Callable

_USER_INFO = re.compile(r"(?<=://)(?:[^/\s:]*:[^/\s]*|[^/?#\s]*)@")
_IN_TEXT = re.compile(r"""://[^\s'"<>]*[^\s'"<>.,;)]""")
_PARAMETER = re.compile(r"(?<=[?&#;])(?:([^=&#?;\s]*)=)?([^&#\s]+)")
_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|signature|credential|session|jwt|bearer|(?:api|app|access|sub\w+)[_-]?key"
    r"|(?:^|[_.-])(?:key|sig|auth|authorization|pwd|pass|pin|otp|sid|hmac|app_?id)$"
)
_PLAIN_NAMES = frozenset(
    "action article author cat category chapter count country date day dir end file filter "  # noqa: SIM905
    "format from hl id ids index item keyword keywords lang language limit locale mode month n "
    "name offset order p page page_id page_size path per_page post product q query region s search "
    "section size slug sort start tab tag term title to topic type utm_campaign utm_medium "
    "utm_source v version view year".split()
)
_PLAIN_VALUE = re.compile(r"\d{1,6}|.?.|true|false")


def without_credentials(url: str) -> str:
    """The URL for a document's location. Only known secrets go, so that it stays a name."""
    if "=" not in url and "@" not in url:
        return url
    return _hiding(url, lambda name, value: bool(_SECRET_NAME.search(name)))


def redact(url: str) -> str:
    """The URL for reports and logs. A query's value stays only if it is known to be harmless."""
    return _hiding(url, _may_be_secret)


def _may_be_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return True
    return name.lower() not in _PLAIN_NAMES and not _PLAIN_VALUE.fullmatch(value)


def _hiding(url: str, is_secret: Callable[[str, str], bool]) -> str:
    def shown(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        if name is None and (parameter.string[parameter.start() - 1] in "#;" or value[-1] == "="):
            return parameter[0]  # an anchor, a piece of the path, or a name alone
        if is_secret(name or "", value):
            return "***" if name is None else f"{name}=***"
        if name is None or "=" not in value:
            return parameter[0]
        return (
            f"{name}={_hiding(value, is_secret) if value.count('=') < 20 else '***'}"  # another URL
        )

    if "@" in url:
        url = _USER_INFO.sub("***@", url)
    return _PARAMETER.sub(shown, url) if "=" in url or "?" in url else url


def redact_all(text: str) -> str:
    """A message, such as an HTTP client's error, with every URL in it redacted."""
    return _IN_TEXT.sub(lambda url: redact(url[0]), text) if "://" in text else text
