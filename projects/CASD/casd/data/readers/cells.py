"""What one cell of a table says: its tags, or yes or no. Faults are raised as ValueError."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache

from casd.data.images import is_image

BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "<na>"})
TICKS = frozenset("✓✔☑✅√")
_CROSSES = frozenset("x\N{MULTIPLICATION SIGN}✗✘❌☒")
# Spreadsheets write TRUE and FALSE in the user's language.
_YES = (
    "true yes y wahr ja vrai oui verdadero sí si vero sì verdadeiro sim waar sant sand sann tosi prawda tak"
)
_NO = "false no n falsch nein faux non falso não onwaar nee falskt falsk usann epätosi fałsz nie ☐"
_WORDS = dict.fromkeys([*_YES.split(), "pravda", "igaz", "истина", "да", "是", *TICKS], True)
_WORDS |= {"present": True, "absent": False, "accept": True, "reject": False}
_WORDS |= dict.fromkeys([*_NO.split(), "nepravda", "hamis", "ложь", "нет", "否", "none", "null"], False)
_NUMBERS = {1.0: True, 0.0: False, -1.0: False}

_USUAL_SEPARATORS = "[;,|\t\r\n\uff0c\uff1b\u3001]"
_NAMED_SEPARATORS = {"space": r"\s", " ": r"\s", "none": "(?!)"}
_DOUBTFUL_SEPARATORS = (" and ", "/", "+", "&", ":", " ")  # which also occur within names
_CLASS_KEYS = ("choices", "label", "class", "class_name", "category_name", "categories", "category", "name")


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def yes_or_no(cell: str, among_ticks: bool = False) -> bool | None:
    """None for anything else. A cross is a mark that means yes, unless the table has ticks for that."""
    word = cell.lower().removesuffix("\N{VARIATION SELECTOR-16}")
    if word in BLANKS:
        return False
    if word in _CROSSES:
        return not among_ticks
    value = number(word)
    return _WORDS.get(word) if value is None else _NUMBERS.get(value)


def is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("[]", "{}") or (cell.startswith(("('", '("')) and cell.endswith(")"))


def tags_in(cell: str, separator: str = "") -> list[str]:
    if is_list(cell):
        return _listed(cell)
    pattern = _NAMED_SEPARATORS.get(separator, re.escape(separator)) or _USUAL_SEPARATORS
    if "\n" in cell and any(is_image(part.strip()) for part in re.split(_USUAL_SEPARATORS, cell)):
        raise ValueError("has a quotation mark that is left open")
    return [tag.strip() for tag in re.split(pattern, cell) if tag.strip()]


def names_in(value: object) -> list[str]:
    """The classes in a JSON value, as Label Studio and Hugging Face write them."""
    if isinstance(value, list):
        return [name for item in value for name in names_in(item)]
    if not isinstance(value, dict):
        return [] if value is None else [str(value).strip()]
    if "taxonomy" in value:
        return [str(branch[-1]) for branch in value["taxonomy"]]
    keys = [key for key in value if key.endswith("labels")] + [key for key in _CLASS_KEYS if key in value]
    if value and not keys:
        raise ValueError(f"has no class among the keys {', '.join(value)}")
    return names_in(value[keys[0]]) if keys else []


def _listed(cell: str) -> list[str]:
    try:
        content = json.loads(cell)
    except ValueError, RecursionError:  # as Python or NumPy prints it
        inside = cell[1:-1]
        if re.search(r"""['"]\s*:""", inside):
            raise ValueError(f"has {cell[:60]}, which is neither JSON nor a list of tags") from None
        quoted = [single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", inside)]
        are_numbers = not inside.strip("0123456789, ")
        return quoted or (re.findall(r"\d+", inside) if are_numbers else tags_in(inside.strip("[]{}")))
    try:
        return names_in(content)
    except TypeError, LookupError, RecursionError:
        raise ValueError(f"has {cell[:60]}, which is not a list of tags") from None


def doubtful_separator(tags: Collection[str]) -> tuple[str, str] | None:
    """A separator, and a tag that may be several tags joined by it, since its parts all occur elsewhere."""
    for separator in _DOUBTFUL_SEPARATORS:
        split = {tag: [part.strip() for part in tag.lower().split(separator) if part.strip()] for tag in tags}
        distinct = set(map(tuple, split.values()))
        uses = Counter(part for parts in distinct for part in set(parts))
        # `black king`, `white king` and `white pawn` share their words, but never change in length or order.
        places = defaultdict(set)
        for parts in distinct:
            for place, part in enumerate(parts):
                places[part].add((place, len(parts)))
        for tag, words in sorted(split.items()):
            recur = all(uses[word] > 1 for word in words) and any(len(places[word]) > 1 for word in words)
            coded = separator == " " and (all(map(str.isdecimal, words)) or "_" in tag or " #" in tag)
            if len(words) > 1 and (recur or coded):
                return separator, tag
    return None
