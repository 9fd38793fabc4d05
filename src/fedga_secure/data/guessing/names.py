"""What a column's name says about the column, and whether a text is written like a person's name.

Every rule sees a text in one plain form, so that no way of encoding it gets past a rule.
"""

import re
import unicodedata

from fedga_secure.data import cells

WHO = (
    r"(patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|client|user"
    r"|member|employee|student|donor|child|animal)"
)
_NUMBER = r"(id|identifier|uid|nbr|no|nr|num|number|code|key|ref|barcode)"
_STAFF = r"(.* )?(doctor|physician|surgeon|nurse|clinician|provider|by)"

# Each pattern is to match all of a name's `words`.
PERSON = re.compile(
    rf"(.* )?{WHO} ?{_NUMBER}|(id )?{WHO}"
    rf"|(.* )?(mrn|ssn|nhs|usubjid|pid|eid|medical record|social security)( ?{_NUMBER})?"
)
PERSON_OR_COUNT = re.compile(WHO)  # "child" may hold the number of children
RECORD = re.compile(rf"id|(record|study|case|hospital|chart) ?{_NUMBER}")  # a person's, or a row's
CONTACT = re.compile(
    rf"({WHO}|first|last|full|given|family|middle|maiden|sur|fore)? ?name"
    r"|(.* )?(e ?mail|phone|telephone|address)( address| number| no| ?\d)?"
)
OTHER_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|index level \d+"
    rf"|(.* )?(encounter|account|accession|sample|serial|row|episode|invoice|policy) ?{_NUMBER}"
)
NUMBERED = re.compile(  # an identifier if its numbers are long
    rf".* {_NUMBER}|.*(nummer|numero|nr)|[a-z]{{1,2}}id"
    r"|accession|account|admission|case|chart|csn|encounter|episode|record|sample|seqn|visit"
)
CODE = re.compile(r"(.* )?(id|code|zip|zipcode|postcode|icd ?\d*|cpt|drg|snomed)")
DIAGNOSIS = re.compile(r"((primary|principal|secondary|main) )?(diagnosis|diag|dx) ?\d*")
MONEY = re.compile(
    r".*(amount|amt|arrears|balance|(?<!dis)charge|cost|debt|expense|fees?\b|income|paid|payment"
    r"|price|refund|revenue|salary|sales|spend).*"
)
NO_EVENT = re.compile(  # under such a name, 1 or yes may well mean that nothing happened
    r".*(censor|censur|cnsr|zensier|zensur).*"
    r"|(.* )?(cens|cen|csr|alive|living|survived|survivor|no event|not dead|lost|ltfu)\d*( .*)?"
    r"|(.* )?(event|disease|relapse|recurrence|progression) ?free( flag| yn)?"
)
_NAME_OR_STAFF = re.compile(rf".*name|{_STAFF}")
_NAME_OF_A_THING = re.compile(
    r"(.* )?(drug|medication|med|generic|brand|diagnosis|dx|disease|condition|procedure|test|lab"
    r"|gene|organism|product|item|category|concept|ward|unit|department|dept|service|clinic"
    r"|hospital|facility|site|city|county|state|region|country) ?name"
)

_PARTICLES = {"al", "bin", "da", "de", "del", "der", "di", "dos", "du", "el", "la", "van", "von"}
# "Stage II", "Type A" and "NOT HISPANIC" have capitals, and name nobody.
_ORDINARY_WORD = re.compile(
    r"stage|type|group|grade|class|level|arm|phase|site|no|not|non|never|other|or|and|of|with"
)


def plain(text: str) -> str:
    """Return the text without accents, invisible characters, and wide or decorated letters."""
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(each for each in decomposed if unicodedata.category(each) not in ("Mn", "Cf"))


def words(name: str) -> str:
    """Return a column's name as lower-case words: "PatientNbr" gives "patient nbr"."""
    return cells.fold(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", plain(name)))


def says(name: str, *patterns: re.Pattern[str]) -> bool:
    """Tell whether a column's name fits any of these patterns."""
    spelt = words(name)
    return any(pattern.fullmatch(spelt) for pattern in patterns)


def is_identifier(name: str) -> bool:
    """Tell whether a column is named like an identifier, of a person or of anything else."""
    return says(name, PERSON, RECORD, CONTACT, OTHER_IDENTIFIER)


def may_name_someone(name: str) -> bool:
    """Tell whether a column is named like one of identifiers, of staff, or of any names."""
    return is_identifier(name) or says(name, _NAME_OR_STAFF)


def names_someone(name: str) -> bool:
    """Tell whether a column is named for people, as `surgeon` is and `drug_name` is not."""
    return says(name, PERSON, CONTACT, _NAME_OR_STAFF) and not says(name, _NAME_OF_A_THING)


def is_capitalised_phrase(text: str) -> bool:
    """Tell whether a text has several words, with a capital at the start of each."""
    spelt = plain(text)
    return len(spelt.split()) > 1 and spelt.istitle()


def is_like_a_persons_name(text: str) -> bool:
    """Tell whether a text is written as "Ann McDonald", "SMITH, J" or "Jan van Dijk" are.

    In a script without capitals, any two to five words are.
    """
    # An invisible character may stand within a word, or in place of a space.
    return _is_name(plain(text)) or _is_name(plain(text.replace("\u200b", " ")))


def _is_name(text: str) -> bool:
    parts = [part for part in re.split(r"[\s,^\u30fb]+", text) if part and part not in _PARTICLES]
    return 2 <= len(parts) <= 5 and all(map(_is_part_of_a_name, parts))


def _is_part_of_a_name(word: str) -> bool:
    letters = re.sub(r"^(d'|d\u2019|al-|el-)|[-.'\u2019]", "", word)
    is_letters = bool(letters) and all(unicodedata.category(each)[0] in "LM" for each in letters)
    return is_letters and not letters[0].islower() and not _ORDINARY_WORD.fullmatch(letters.lower())
