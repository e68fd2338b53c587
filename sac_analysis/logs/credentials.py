"""What credentials look like. An agent's recorder uses this, so it needs no other library."""

import re

MASK = "[masked]"
LONGEST = 4_000  # characters for `masked_opening`: unlike RE2, `re` can take quadratic time

# Both RE2 and `re` read these patterns. Each keeps its first group.
_TOKENS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[A-Za-z0-9+/=\s:,]|\\[nr]|-[A-Za-z0-9])*"
    r"(?:-----END [A-Z ]*-----)?",
    r"\bsk-(?:ant|proj|svcacct|admin|or|lf|live|test)-[\w-]{8,}",
    r"\bsk-[\w-]*[A-Za-z0-9]{16}[\w-]*",
    r"\b(?:[sr]k_(?:live|test)|whsec|gh[pousr]|hf|gsk|npm|r8|ntn|lin_api|sbp|shp(?:at|ss)|dop_v1)"
    r"_[A-Za-z0-9]{16,}",
    r"\b(?:github_pat_|lsv2_(?:pt|sk)_|glpat-|pypi-AgE|xox[abeprs]-|xapp-\d-|GOCSPX-)[\w-]{10,}",
    r"\b(?:xai|pplx|tvly(?:-dev)?)-[A-Za-z0-9]{20,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\b(?:AIza|ya29\.)[\w-]{30,}",
    r"\bSG\.[\w-]{16,}\.[\w-]{16,}",
    r"\beyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*",
    r"hooks\.slack\.com/services/[\w/]+",
)
_SECRET = (
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|credentials?|(?:api|access|secret|private|account"
    r"|license|subscription)[ _-]?key(?:[_-]?id)?s?|(?:[_-]|\b|access|auth|refresh|api)token|jwt"
    r"|_pass|\bauth)"
)
_QUOTED = r""""(?:[^"\\\n]|\\.)+"|'[^'\n]+'"""
_BARE = r"""[^\s"'`\\,;&(){}\[\]]"""
_NOT_A_WORD = rf"{_BARE}*(?:[0-9@#$%^*_+=]|[!?]\w){_BARE}*"
BY_SHAPE = (
    (f"()(?:{'|'.join(_TOKENS)})", MASK),
    (r"""(://[^\s/:@"'\\]*:)[^\s/"'\\]+@""", f"{MASK}@"),
)
BY_CONTEXT = (
    (r"""(?i)(\b(?:authorization|cookie)\\?["']?\s*[:=]\s*\\?["']?)(?:(?:bearer|basic|token) +)?"""
     r"""(?:[^\s"'\\;]+; )*[^\s"'\\\[]{6,}""", MASK),
    (r"(?i)(\bbearer +)[\w.~+/=-]{16,}", MASK),
    (rf"""(?i)({_SECRET}(?:\\?["'])?(?:\s*[:=]\s*| is ))(?:{_QUOTED})""", f'"{MASK}"'),
    (rf"""(?i)({_SECRET}(?:\\")?\s*[:=]\s*\\")[^"\n]+\\\"""", rf'{MASK}\\"'),  # inside JSON text
    (rf"(?i)((?:{_SECRET}|[?&](?:key|sig|signature))=|--{_SECRET} +){_BARE}+", MASK),
    (rf"(?i)((?:pass(?:word|wd|phrase|code)|pwd) *[:=] *){_BARE}+", MASK),
    (r"""(?i)((?:pass(?:word|wd|code)|pwd)["']\s*:\s*)\d+""", f'"{MASK}"'),  # a number in JSON
    (rf"(?i)({_SECRET}(?: *[:=] *| is:? +)|pass(?:word|wd|phrase) +){_NOT_A_WORD}", MASK),
    (r"""(\bcurl\b[^\n]* (?:-u|--user) +["']?[^\s:]+:|\b(?:mysql\w*|sshpass)\b[^\n]* -p ?)"""
     r"""[^\s"'\\]+""", MASK),
)  # fmt: skip


def masked_opening(text: str) -> str:
    """Up to `LONGEST` characters of the text, with each credential replaced by `MASK`."""
    if len(text) > LONGEST:  # The cut may fall inside a credential, which would then not match.
        text = re.sub(r"[!-~]{1,500}\Z", "", text[:LONGEST])
    return _masked(text, BY_SHAPE + BY_CONTEXT)


def without_tokens(text: str) -> str:
    """With only what has a credential's own shape masked, which leaves JSON intact."""
    return _masked(text, BY_SHAPE)


def _masked(text: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, mask in rules:
        text = re.sub(pattern, rf"\1{mask}", text, flags=re.ASCII)
    return text
