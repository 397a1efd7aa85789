"""Random templates. MARK is only in untrusted variables, and OWN only in the templates."""

import random

MARK = "§"
OWN = "¤"
VARIABLES = {
    "s": " Hé§ <b>,'x' \n ßΣ😀 ",
    "t": "§a,b",
    "n": 3,
    "f": -2.5,
    "z": None,
    "l": [3, 1, 2, 1.0],
    "w": ["b§", "A", "a", ""],
    "d": {"b": 1, "a": "§", "items": [True, None], "§k": {}},
    "m": [{"a": "x§", "b": 2}, {"a": "Y", "b": 1}, {"a": "", "c": [0]}],
}

# A capital in brackets stands for a string, number, list, dict or any value. Now and then it gets another type.
LEAVES = {
    "S": ["s", "t", "''", "'a'", "','", "' '", "'b'", "'¤<'", "'12'", "' -1_0.5e1'", "'\\n'", '"\'"', "'a.b'", "'nan'"],
    "N": ["n", "f", "0", "1", "2", "-1", "-3", "7", "0.1", "1e16", "true", "false"],
    "L": ["l", "w", "m", "[]", "()"],
    "D": ["d", "{}"],
    "A": ["z", "none", "nothing", "a", "b"],
}
FORMS = {
    "S": """‹S› + ‹S›; ‹A› ~ ‹A›; ‹S› * (‹N› % 4); ‹S›[‹N›]; ‹S›[‹N›:]; ‹S›[‹N›:‹N›:‹N›]; ‹A›|string; ‹A›|safe;
        ‹A›|e; ‹A›|forceescape; ‹A›|trim; ‹S›|trim(‹S›); ‹A›|upper; ‹S›|lower; ‹S›|title; ‹S›|capitalize;
        ‹S›.title(); ‹S›.upper(); ‹S›|replace(‹S›, ‹A›); ‹S›.replace(‹S›, ‹S›, ‹N›); ‹S›.strip(); ‹S›.lstrip(‹S›);
        ‹S›.rstrip(‹S›); ‹S›.join(‹L›); ‹L›|join(‹S›); ‹L›|join(attribute=‹S›); ‹A›|tojson;
        ‹A›|tojson(indent=‹N› % 3, sort_keys=‹N›); ‹A›|tojson(true, ‹S›); ‹A›|tojson(separators=(‹S›, ':'));
        ‹S›|indent; ‹S›|indent(‹S›, ‹N›, ‹N›); ‹S›|reverse; ‹S›.removeprefix(‹S›); ‹S›.removesuffix(‹S›);
        '¤{}{!r}{{'.format(‹A›, ‹A›); ('{0}<{k}'|safe).format(‹A›, k=‹A›); '%s¤%r' % (‹A›, ‹A›);
        '%4s|%-3.1s' % (‹S›, ‹S›); '%04d %.2f'|format(‹N›, ‹N›); '%(a)s' % ‹D›; ('%s'|safe) % ‹A›; ‹S› % ‹A›""",
    "N": """‹N› + ‹N›; ‹N› - ‹N›; ‹N› * ‹N›; ‹N› / ‹N›; ‹N› // ‹N›; ‹N› % ‹N›; ‹N› ** 2; 2 ** (‹N› % 3 - 1); -‹N›;
        +‹N›; ‹N›|abs; ‹N›|round; ‹N›|round(1); ‹N›|round(1, 'floor'); ‹A›|int; ‹S›|int(5); ‹A›|float; ‹A›|length;
        ‹L›|sum; ‹L›|sum('b', ‹N›); ‹S›.find(‹S›); ‹S›.rindex(‹S›); ‹S›.count(‹S›); ‹L›.count(‹A›); ‹L›.index(‹A›);
        ‹A› == ‹A›; ‹A› != ‹A›; ‹N› < ‹N› <= ‹N›; ‹S› > ‹S›; ‹L› >= ‹L›; ‹A› in ‹L›; ‹S› in ‹S›; ‹A› not in ‹D›;
        not ‹A›; ‹S›.startswith(‹S›); ‹S›.endswith((‹S›, ‹S›)); ‹S›.isdigit(); ‹S›.isalpha(); ‹S›.isalnum();
        ‹S›.isspace(); ‹A› is defined; ‹A› is none; ‹A› is string; ‹A› is number; ‹A› is integer; ‹A› is float;
        ‹A› is boolean; ‹A› is mapping; ‹A› is iterable; ‹A› is sequence; ‹A› is callable; ‹A› is not true;
        ‹A› is false; ‹N› is odd; ‹A› is lower; ‹A› is upper; ‹A› is escaped; ‹A› is sameas false;
        ‹N› is divisibleby(‹N›); ‹A› is in(‹L›)""",
    "L": """[‹A›, ‹A›]; (‹A›,); ‹L› + ‹L›; (‹N› % 3) * ‹L›; ‹L›[:‹N›]; ‹L›[‹N›:‹N›:‹N›]; ‹A›|list;
        range(‹N› % 9)|list; range(‹N› % 9, -4, ‹N›)[1::2]|list; ‹S›.split(); ‹S›.split(‹S›); ‹S›.split(none, ‹N›);
        ‹S›.rsplit(‹S›, 1); ‹S›.rsplit(maxsplit=1); ‹S›.splitlines(‹N›); ‹S›.partition(‹S›); ‹S›.rpartition(‹S›);
        ‹D›.items(); ‹D›.keys(); ‹D›.values(); ‹D›|items|list; ‹D›|dictsort; ‹D›|dictsort(true, 'value', ‹N›);
        ‹L›|sort; ‹L›|sort(‹N›, ‹N›); ‹L›|sort(attribute='a,b'); ‹L›|unique|list; ‹L›|reverse|list; ‹L›|select;
        ‹L›|reject('eq', ‹A›)|list; ‹L›|selectattr(‹S›)|list; ‹L›|rejectattr('a', 'in', ‹L›)|list;
        ‹L›|map('upper')|list; ‹L›|map(attribute=‹S›, default=‹A›)|list; ‹L›|map('replace', ‹S›, ‹S›)|list""",
    "D": "{‹S›: ‹A›, ‹A›: ‹A›}; dict(‹D›, a=‹A›); dict(‹L›); dict(**‹D›); ‹D›.copy(); m[‹N›]",
    "A": """‹A› and ‹A›; ‹A› or ‹A›; ‹A› if ‹A›; ‹A› if ‹N› else ‹A›; ‹A›|default(‹A›); ‹A›|d(‹A›, true); ‹L›[‹N›];
        ‹D›[‹S›]; ‹A›.a; ‹D›.get(‹A›); ‹D›.get(‹S›, ‹A›); ‹A›|first; ‹A›|last; ‹L›|min; ‹L›|max(attribute='a');
        namespace(a=‹A›).a""",
}

# ‹B› is a block, and ‹V› a variable.
STATEMENTS = """{{ ‹V› }}; {{ ‹V› }}; {{ ‹V› ~ ‹V› }}; {{ o.v }}; {{ loop.index ~ loop.last if loop }};
    {{ p(‹V›) if p }}; ¤; ¤{x;
    {% set ‹V› = ‹V› ~ 1 %}; {% set ‹V› = 2 %}; {% set ‹V›, ‹V› = 'xy' %}; {% set o.v = o.v ~ ‹V› %}; {# c #};
    {% if ‹V› %}‹B›{% endif %}; {% if not ‹V› %}‹B›{% elif ‹V› %}‹B›{% else %}‹B›{% endif %};
    {% for ‹V› in [0, t] %}‹B›{% endfor %}; {% for ‹V› in 'xy' if ‹V› %}‹B›{% else %}‹B›{% endfor %};
    {% for ‹V› in l if o.v|length < 3 %}‹B›{% if ‹V› %}{% break %}{% endif %}‹B›{% else %}‹B›{% endfor %};
    {% for ‹V› in 'x' %}{% set ‹V› %}‹B›{% continue %}{% endset %}{% else %}‹B›{% endfor %};
    {% set ‹V› %}‹B›{% endset %}; {% set ‹V› | trim %}‹B›{% endset %}; {% filter upper %}‹B›{% endfilter %};
    {% with ‹V› = ‹V› %}‹B›{% endwith %}; {% generation %}‹B›{% endgeneration %}; {% raw %} {{ a }} {% endraw %};
    {% macro p(‹V›, c=‹V›) %}‹B›{{ c }}{% endmacro %};
    {% macro q() %}{{ caller(1) }}{% endmacro %}{% call(‹V›) q() %}‹B›{% endcall %}"""


def choices(forms):
    return [form.strip() for form in forms.split(";")]


def fill(form, replacement):
    first, *rest = form.split("‹")
    return first + "".join(replacement(part[0]) + part[2:] for part in rest)


def expression(rng: random.Random, kind="A", depth=3):
    if rng.random() < (0.7 if kind == "A" else 0.06):
        kind = rng.choice("SSNLDA")
    if depth == 0 or rng.random() < 0.2:
        # Jinja folds constants while it compiles, under other rules for errors. A variable prevents that.
        return f"(z or {rng.choice(LEAVES[kind])})"
    return "(" + fill(rng.choice(choices(FORMS[kind])), lambda inner: expression(rng, inner, depth - 1)) + ")"


def printed_expression(rng: random.Random):
    # In a list, the type shows too.
    return "{{ [" + expression(rng, depth=rng.randint(1, 3)) + "] }}"


def operators(rng: random.Random):
    """Without parentheses, for precedence."""
    signs = ["+", "-", "*", "//", "%", "~", "<", "==", "and", "or", "and not", "in", "if n else", "if z else"]
    words = []
    for _ in range(rng.randint(2, 5)):
        suffix = rng.choice(["", "", "", "|abs", "|string", " is odd", " ** n"])
        words += [rng.choice(["n", "-n", "f", "l[1]", "d.b", "l.2"]) + suffix, rng.choice(signs)]
    return "{{ " + " ".join(words[:-1]) + " }}"


def block(rng: random.Random, depth=3):
    forms = [form for form in choices(STATEMENTS) if depth > 0 or "‹B›" not in form]

    def inner(kind):
        return block(rng, depth - 1) if kind == "B" else rng.choice("abt")

    return "".join(fill(rng.choice(forms), inner) for _ in range(rng.randint(1, 3)))


def statements(rng: random.Random):
    """With white space, and signs that strip or keep it, around the tags."""

    def space():
        return rng.choice(["", "", " ", "\n", "\n\t ", " \r\n\n", "\u00a0"])

    source = "{% set o = namespace(v='') %}" + block(rng) + "{{ a }}{{ t }}"
    pieces = []
    for word in source.replace("}{", "}\0{").replace(" ", "\0 \0").split("\0"):
        if word in ("{{", "{%", "{#"):
            word = space() + word + rng.choice(["", "", "-", "+"])
        elif word in ("}}", "%}", "#}"):
            word = rng.choice(["", "", "-", "" if word == "}}" or "raw" in pieces[-2] else "+"]) + word + space()
        pieces.append(word)
    return "".join(pieces)
