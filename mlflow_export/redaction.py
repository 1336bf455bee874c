"""`redact`, the one function that takes secrets out of text that is to be shown or stored.

It hides the secrets that this process knows, wherever they stand, and then whatever has the form of
one. It takes linear time, changes nothing on a second pass, and leaves JSON valid.
"""

from __future__ import annotations

import base64
import functools
import html
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"

_SECRET_VARIABLE = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|_PASS|_PWD|CONNECTION_STRING"
    r"|(?:API|ACCESS|ACCOUNT|ENCRYPTION|PRIVATE|SECRET)_?KEY)$",
    re.IGNORECASE,
)
_SPELLED_OUT = 200  # characters; compiling a longer pattern would be slow

# What stands before the @ of these is a profile or a container.
_NO_LOGIN = ("abfs", "abfss", "databricks", "databricks-uc", "dbfs", "models", "runs", "wasbs")
_AFTER_SCHEME = re.compile(r'://((?:(?!://|models:/|runs:/|"[,:}\]\s]).){1,4096})', re.DOTALL)
_HOST_AND_PORT = re.compile(
    r"(?:\[[^\]\s]*\]|[^\s/:@?#]*+)(?::(?:\d{1,5}|PORT|\$?port|[{<]\w+[}>]))?"
    r"(?:/|[^\w\s@/#?]*+(?:\s|\Z)|[?#][^\s@]*+(?:\s|\Z))"
)
_WORD = re.compile(r"\S*")
_USER = re.compile(r"[^\s/:?#]*+:")
_SURE_HOST = re.compile(r"localhost\b|\[|[\w-]++(?:\.\w|:\d|/)")
_CUT = r"(?:\.\.\.|…)"

_VALUE = r"""[^\s&;"'\\<>]*[^\s&;"'\\<>.,:)\]}]"""
_PASSWORD = r"(?:passw(?:or)?d|pwd|secret|(?:api|access|account|private|secret)[_-]?key)"
_NAMED_TOKEN = r"(?:access|api|auth|bearer|hf|id|refresh|security|session)[_-]?token"
_QUOTE = r"""\\?["']"""
_FORMS = tuple(
    re.compile(form, re.IGNORECASE)
    for form in (
        # In a query, which urllib3 prints without the host. S3, GCS and Azure sign URLs with these.
        rf"((?:[?&]|&amp;)(?:[\w.-]{{0,40}}(?:token|signature|credential|accesskeyid|accessid)"
        rf"|sig|key|auth|pass)=){_VALUE}",
        # Anywhere: in a query, a connection string or a command line.
        rf"((?:{_PASSWORD}|{_NAMED_TOKEN}|signature(?==[\w%+/]{{20}})|--token)=)(?!=)"
        rf"(?:\{{[^{{}}\n\"]{{1,200}}\}}|{_VALUE})",
        rf"(--(?:[\w-]{{0,20}}(?:{_PASSWORD}|{_NAMED_TOKEN})|token) )(?!-){_VALUE}",
        rf"((?:{_PASSWORD}|{_NAMED_TOKEN})(?:=|{_QUOTE}: ?){_QUOTE})"
        rf"[^\"'\\\n]{{1,500}}(?={_QUOTE})",
        rf"(authorization(?:{_QUOTE})?[:=,] ?b?(?:{_QUOTE})?"
        r"(?:basic|bearer|token|negotiate|digest|sharedkey|aws4-hmac-sha256) )[^\"'\\\r\n]+",
        r"(\bbearer )(?=[a-z]{0,40}[\d._-]\w)[\w.~+/=-]{16,}",
        # A URI inside another's query.
        r"(%3A%2F%2F)(?:(?!%2F)[\w.~%+!*-]){1,500}(?=%40)",
    )
)

_remembered: set[str] = set()
# It starts with the words that our own messages, tags and JSON are read by.
_names = {
    *("mlflow-export", "mlflow_export", "password", "Production", "Staging", "Archived"),
    *("verified", "mismatch", "unsupported", "exported"),
}


def remember(*uris: str) -> None:
    """Know these URIs' passwords, as those of the environment's URIs are known."""
    _remembered.update(uri for uri in uris if "@" in uri)


def keep_whole(name: str) -> str:
    """Know a name that MLflow shows to its readers: a secret in it is hidden only in a login.

    Hiding it there would break what is stored under the name, and give the secret away.
    """
    _names.add(name)
    return name


def redact(text: str) -> str:
    logins, secrets = _known(frozenset(os.environ.items()), frozenset(_remembered))
    for login in logins:
        text = login.sub(HIDDEN, text)
    for secret in secrets:
        if secret.search(text) and not any(map(secret.search, tuple(_names))):
            text = secret.sub(HIDDEN, text)
    text = _AFTER_SCHEME.sub(_without_login, text)
    for form in _FORMS:
        text = form.sub(rf"\1{HIDDEN}", text)
    return text


def redact_values(content: Any) -> Any:
    """Redact the strings in nested dicts and lists, but not the keys."""
    if isinstance(content, dict):
        return {key: redact_values(value) for key, value in content.items()}
    if type(content) in (list, tuple):
        return type(content)(map(redact_values, content))
    return redact(content) if isinstance(content, str) else content


def _without_login(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 20) : match.start()].lower()
    end = 0 if before.endswith(_NO_LOGIN) else _end_of_login(match[1], before)
    return f"://{HIDDEN}{match[1][end:]}" if end else match[0]


def _end_of_login(rest: str, scheme: str) -> int:
    """Where `user:password` ends in what follows `://`, or 0. In doubt, more is hidden."""
    if rest.startswith(HIDDEN) or _HOST_AND_PORT.match(rest):
        return 0
    word = rest[: _match_end(_WORD, rest)]
    if not _USER.match(word) or re.fullmatch(r"[^:]*@[^@:]*:\d*(?:[/?#].*|\W*)", word):
        # No password. On the web, a user name alone is a token.
        is_web = scheme.endswith(("http", "https"))
        return max(0, word.partition("/")[0].rfind("@")) if is_web else 0
    last = word.rfind("@")
    if last < 0 or not _SURE_HOST.match(rest, last + 1):  # it may hold spaces, or be wrapped
        for sign in re.finditer("@", rest[: len(word) + 100]):
            if sign.start() > last and (last < 0 or _SURE_HOST.match(rest, sign.end())):
                last = sign.start()
                if _SURE_HOST.match(rest, sign.end()):
                    break
    if last >= 0:
        return last
    if cut := re.search(_CUT, word):
        return cut.start()
    return len(word) if word == rest.rstrip() else 0


def _match_end(pattern: re.Pattern[str], text: str) -> int:
    return found.end() if (found := pattern.match(text)) else 0


@functools.lru_cache(maxsize=4)
def _known(
    variables: frozenset[tuple[str, str]], uris: frozenset[str]
) -> tuple[list[re.Pattern[str]], list[re.Pattern[str]]]:
    """Patterns for the secrets of the environment and of `uris`: in logins, and standing alone."""
    settings = dict(variables)
    secrets = {value.strip() for name, value in variables if _SECRET_VARIABLE.search(name)}
    if password := settings.get("MLFLOW_TRACKING_PASSWORD"):
        secrets.add(_basic(f"{settings.get('MLFLOW_TRACKING_USERNAME')}:{password}"))
    logins = set()
    stores = {*uris, *(settings.get(f"MLFLOW_{kind}_URI", "") for kind in ("TRACKING", "REGISTRY"))}
    unfinished = [f"http://{uri}" for uri in stores if re.match(r"[^:/]+:[^/]", uri)]  # no scheme
    for login, host in _logins(*uris, *unfinished, *settings.values()):
        # A parser that splits at the first @ reports the password's end as part of the host.
        ends = [login[sign.end() :] for sign in re.finditer("@", login)]
        logins |= {rf"(?<![\w*]){_spelled(end)}(?=\s*@{re.escape(host)})" for end in ends if end}
        logins.add(rf"(?:(?<=//)|(?<=['\"])){_spelled(unquote(login))}(?=\s*(?:@|%40))")
        if start := re.match(r"([^:]*:[^/?#]+)[/?#]", login):  # which it takes for host and port
            logins.add(rf"(?<=['\"]){_spelled(start[1])}(?=['\"])")
        password = login.partition(":")[2] or login.rstrip(":")
        secrets |= {unquote(password), _basic(unquote(login)), *re.split("[@/#?]", password)}
    ordered = sorted(filter(_is_distinct, secrets), key=lambda secret: (-len(secret), secret))
    in_logins = [re.compile(login) for login in sorted(logins, key=lambda p: (-len(p), p))]
    return in_logins, [re.compile(_standing_alone(secret)) for secret in ordered]


def _logins(*values: str) -> Iterator[tuple[str, str]]:
    """The login and the host's start, for each value that is a URI with a password or token."""
    for value in values:
        found = re.fullmatch(r"([\w+.-]+)://(.+)@([\w.\[-]{0,8}).*", value.strip(), re.DOTALL)
        if found is None or found[1].endswith(_NO_LOGIN):
            continue
        login, host = found[2], found[3]
        if usual := re.match(r"([^/?#]+)@([\w.-]{1,8})[\w.-]*(?::\d+)?[/?]", f"{login}@"):
            yield usual[1], usual[2]  # the later @ may be in the path or the query
        has_password = _USER.match(login) and not re.match(r"[^:]*:\d+/.*[/=]", login)
        if has_password or (found[1].endswith(("http", "https")) and "/" not in login):
            yield login, host


def _basic(login: str) -> str:
    return base64.b64encode(login.encode(errors="replace")).decode()


def _is_distinct(secret: str) -> bool:
    """A password such as `mlflow` is hidden only in a URI, or it would garble every message."""
    is_plain = secret.isalpha() or secret.isdecimal()
    return len(secret) >= (8 if is_plain else 6) and bool(secret.strip("* "))


def _standing_alone(secret: str) -> str:
    """The secret, or its start where a message was cut short."""
    if len(secret) > _SPELLED_OUT:
        return rf"{re.escape(secret)}|{_spelled(secret[-40:])}|{_spelled(secret[:40])}[\w.+/=%-]*"
    if secret.isalpha() or secret.isdecimal() or len(secret) < 8:  # it may be part of a name
        return rf"(?<![\w/@.-]){_spelled(secret)}(?![\w-])"
    starts = "|".join(re.escape(secret[:length]) for length in range(len(secret), 7, -1))
    return rf"{_spelled(secret)}|(?={re.escape(secret[:8])})(?:{starts})(?={_CUT})"


def _spelled(secret: str) -> str:
    """However it is escaped, for a URL, JSON, HTML or `repr`, and wherever a line was wrapped."""

    def spellings(sign: str) -> str:
        if sign.isascii() and sign.isalnum():
            return sign
        encoded = "".join(f"%(?:25)?{byte:02x}" for byte in sign.encode(errors="replace"))
        escaped = (html.escape(sign), f"&#{ord(sign)};", json.dumps(sign)[1:-1], f"\\{sign}", sign)
        return f"(?:(?i:{encoded})|{'|'.join(map(re.escape, escaped))})"

    gap = r"(?:\s|%20|\\n){0,40}+"
    return gap.join(map(spellings, "".join(secret.split()))) or "(?!)"
