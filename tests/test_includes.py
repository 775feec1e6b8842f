"""Each file includes what it uses. Which outside header brings in another changes between releases of GCC and fmt."""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ["runtime", "ops", "planner", "models", "import", "train", "cli", "examples", "bench", "tests"]

# The names in std that other headers happen to declare too, as patterns.
STANDARD = {
    "algorithm": r"(all|any|none)_of|(lower|upper)_bound|binary_search|clamp|(copy|count|fill|find|replace)(_\w+)?"
    r"|equal|for_each|(max|min)(_element)?|\w+_(heap|permutation)|(stable_)?(partition|sort)|partition_point|reverse"
    r"|rotate|shuffle|transform|unique|ranges::(?!begin|end|size|data|range)\w+",
    "array": "array",
    "atomic": "atomic",
    "bit": "bit_ceil|bit_cast|countr_zero|popcount",
    "chrono": "chrono",
    "cmath": r"ceil|cos|exp|floor|ilogb|is(finite|inf|nan)|ldexp|lerp|l*rint|l*round|log(10|1p)?|nan|pow|sin|sqrt",
    "cstdio": "FILE|fclose|fflush|fopen|fwrite|perror|tmpfile",
    "cstdlib": "abort|aligned_alloc|atexit|atoi|free|getenv",
    "cstring": "memcpy|memmove|memset|strerror",
    "deque": "deque",
    "filesystem": "filesystem",
    "functional": "function",
    "limits": "numeric_limits",
    "map": "(multi)?map",
    "memory": "make_shared|make_unique|shared_ptr|unique_ptr",
    "mutex": "call_once|lock_guard|mutex|unique_lock",
    "numeric": r"accumulate|exclusive_scan|gcd|inner_product|iota|partial_sum|transform_reduce",
    "optional": "optional|nullopt",
    "set": "(multi)?set",
    "span": "span",
    "sstream": "[io]?stringstream",
    "thread": "j?thread|this_thread",
    "tuple": "ignore|tie|tuple",
    "utility": "exchange",
    "variant": "variant|visit",
    "vector": "vector",
}
NAMES = {header: f"std::({names})" for header, names in STANDARD.items()}
NAMES |= {"fmt/format.h": "fmt::format", "fmt/ranges.h": "fmt::join"}


def included(name, by):
    return ROOT / name.removeprefix("snug/") if "/" in name else by.parent / name


@cache
def headers_of(path):
    """The outside headers that it names, itself or through snug's own."""
    found = set()
    for bracket, name in re.findall(r'^#include ([<"])(.+)[>"]', path.read_text(), re.M):
        if bracket == "<" and name != "snug/snug.h":
            found.add(name)
        else:
            found |= headers_of(included(name, path))
    return found


def missing_headers(path):
    used = {header for header, names in NAMES.items() if re.search(rf"\b{names}\b", path.read_text())}
    return sorted(used - headers_of(path))


def sources():
    suffixes = {".h", ".cpp", ".cuh", ".cu"}
    return [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]


def test_each_file_includes_what_it_uses():
    assert sources()
    assert {str(path.relative_to(ROOT)): missing for path in sources() if (missing := missing_headers(path))} == {}


@cache
def code_of(path):
    return re.sub(r'//.*|R"\([\s\S]*?\)"|"(\\.|[^"\\\n])*"|\[\[\w+]] |\b(cpu|cuda|search)::', "", path.read_text())


@cache
def own_headers_of(path):
    names = re.findall(r'^#include (?:"|<(?=snug/))(.+\.(?:h|cuh))[>"]', path.read_text(), re.M)
    direct = {included(name, path) for name in names}
    return direct.union(*map(own_headers_of, direct))


@cache
def words_in(path):
    return set(re.findall(r"\w+", code_of(path)))


def declared_in(path, indent=""):
    """Its types, functions and constants. With no indent, those that belong to a namespace."""
    start = r"(?:class|struct|using|namespace|(?!return|else|co_|throw|new|case)[\w:][\w:<>,&* ]*[\w>&*])"
    return set(re.findall(rf"^{indent}{start} (\w+)(?=\(| [={{:]| final|\{{|;)", code_of(path), re.M))


def borrowed_names(path, known):
    code = code_of(path)
    used = set(re.findall(r"(?<![\w.:])(?<!->)([a-z]\w*(?=\()|k?[A-Z]\w*)", code)) & known
    own = declared_in(path, r".*?") | set(re.findall(r"(?:typename |class |\(\*|[A-Z]\w*&? (?=\w+[,)]))(\w+)", code))
    return sorted(name for name in used - own if not any(name in words_in(header) for header in own_headers_of(path)))


def test_no_file_counts_on_its_neighbours():
    """The build compiles a folder's files as one, which would hide a missing header of snug's."""
    found = {}
    for folder in {path.parent for path in sources()}:
        files = list(folder.glob("*.cpp"))
        known = set().union(*(declared_in(path) for file in files for path in {file} | own_headers_of(file)))
        found |= {str(file.relative_to(ROOT)): names for file in files if (names := borrowed_names(file, known))}
    assert found == {}
