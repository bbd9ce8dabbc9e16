"""The Jinja engine against jinja2, as transformers sets it up. Each line of a table is one case."""

import json
import subprocess

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [{"role": "user", "content": "Hi"}]
VARIABLES = {
    "s": ' Straße é🐑, it\'s\t"ΟΔΟΣ"\n\x7f\xa0<b> ',
    "xs": [3, 1.5, -2, 3],
    "words": ["b", "A", "a", "C"],
    "d": {"z": "é<", "a": 1, "items": [], "n": None, "deep": {"t": True, "big": 2**64 - 1, "e": {}}},
    "people": [{"name": "Bo", "age": 30, "pet": {"kind": "dog"}}, {"name": "al", "age": 0}],
}

EXPRESSIONS = r"""
1 + 2 * 3 ** 2, 7 // -2, -7 % 3, 7 / 2, 2 ** -1, 7.5 // 2, -7.5 % 2, true + 1, -xs[0], 1_000, 2 ** 3 ** 2
1e16, 1e15, 0.0001, 0.00001, 0.1 + 0.2, -0.0, 1.0, 1e308 * xs[0]
1 < 2 < 2, 1 == 1.0, 'a' < 'é', [1, 2] < [1, 3], (1,) == [1], none == nothing, d == d.copy(), not 1 in xs
0 or '' or none, 1 and 'x', 'a' if xs else 'b', ('a' if none) is undefined, 'a' ~ 1 ~ none ~ nothing
'ab' * 2, [1] * 2 + [2], 'a' 'b', '\x41\u00e9\101\\', (), (1,), {'a': {1: 2}}, [s]
s[1], s[-2], s[2:9], s[::-1], s[99:], xs[1:-1], xs[::-2], xs[9], xs.0, d.z, d['items'], d.gone, d.n.x
'é' in s, 3 in xs, 'z' in d, 'q' not in d, 'a' in nothing
s.strip(), s.lstrip(' S'), s.rstrip(), s.upper(), s.lower(), s.title(), s.capitalize(), s.splitlines()
s.split(), s.split(' '), s.split(none, 1), s.rsplit(' ', 2), s.rsplit(maxsplit=1), s.partition(','), s.rpartition('?')
s.find('é'), s.rfind(' ', 0, -1), s.index('🐑'), s.count('t'), s.startswith(('x', ' S')), s.endswith('b', 0, -2)
s.replace(' ', '_', 2), 'ab'.replace('', '-'), s.removeprefix(' '), s.removesuffix('x'), '-'.join(words)
'12'.isdigit(), 'é'.isalpha(), ' '.isspace(), 'a1'.isalnum(), ''.isdecimal(), 'a1'.islower(), 'É'.isupper()
'{} {x} {{}}'.format(xs, x=none), '{1}{0}'.format(1, 2), '%s %r %03d %.2f%%' % (s, s, 7, 1), '%s' | format(d.z)
d.get('q'), d.get('q', 1), d.keys() | list, d.values() | list, d.items() | list, xs.index(-2), xs.count(3)
d | tojson, s | tojson, s | tojson(ensure_ascii=true), {1: (2,), none: 1e20} | tojson
d | tojson(indent=2), d | tojson(separators=(',', ':'), sort_keys=true), xs | tojson(indent='\t')
s | trim, s | length, s | title, s | capitalize, s | upper, s | lower, s | replace('t', 1), d | string
s | e, s | safe + '<', '<' + s | safe, s | safe ~ '<', 'a\n\nb' | indent, 'a\n\nb' | indent('>', true, true)
'12' | int, '1.9' | int, 'x' | int(7), none | int, '1e3' | float, -2 | abs, 2.5 | round, 2.678 | round(2, 'floor')
nothing | default('x'), none | default('x'), '' | d('x', true), nothing | length, nothing | list, nothing | trim
xs | first, xs | last, [] | first, xs | min, xs | max, xs | sum, xs | reverse | list, s | reverse, xs | join(', ')
words | sort, words | sort(true, true), words | unique | list, d | dictsort, d | items | list, 'ab' | list
people | map(attribute='name') | map('upper') | list, people | map(attribute='pet.kind', default='-') | list
people | selectattr('age') | list, people | rejectattr('pet', 'defined') | list, people | sort(attribute='age')
xs | select('>', 1) | list, xs | reject('in', [3]) | list, people | join('+', 'name'), people | sum('age')
s is string, d is mapping, s is iterable, none is iterable, d is sequence, true is number, 1 is float, 1 is integer
none is none, 0 is false, true is true, true is boolean, 4 is even, 4 is odd, 9 is divisibleby 3, 1 is not eq 2
range(3) | list, range(5, 0, -2) | list, dict(a=1), namespace(a=1).a, strftime_now('%%d'), tools, documents
dict({'a': 1, 'b': 2}, c=3, **{'a': 4, s: 5}), xs | join(**{'d': '-'})
"""

# A ¶ stands for a line break.
STATEMENTS = r"""
{% for x in xs %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length, loop.cycle(1, 2) }}{% endfor %}
{% for x in xs if x > 0 %}{{ loop.previtem }}/{{ loop.nextitem }}/{{ loop.length }} {% endfor %}
{% for x in xs %}{% if x < 0 %}{% break %}{% elif x == 3 %}{% continue %}{% else %}{{ x }}{% endif %}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for k, (a, b) in {'k': 'xy'}.items() %}{{ k ~ a ~ b }}{% endfor %}
{% set n = 0 %}{% for x in xs %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}{{ x }}
{% set ns = namespace(all=[]) %}{% for x in xs %}{% set ns.all = ns.all + [x] %}{% endfor %}{{ ns.all }}
{% set t = 'a' %}{% set u = t + 'b' %}{{ t }}{{ u }}{% if true %}{% set t = 1 %}{% endif %}{{ t }}
{% set block | upper %}a{{ 1 }}{% endset %}{{ block }}{% filter trim | upper %} ab {% endfilter %}
{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}
{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, late }}{% endmacro %}{% set late = 1 %}{{ m(1) }}{{ m(c=3, a=2) }}
{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(50) }}
{% set once = xs | select %}{{ once | first }}{{ once | list }}{{ once | list }}{{ 'yes' if [] | select }}
{% if false %}{{ 1 | unheard_of }}{% endif %}{% raw %}{{ 7*7 }}{% endraw %}{# {{ #}{{ '}}' }}{{ {'a': {}} }}
a¶  {% if true %}¶  b¶  {%+ endif +%}¶  {# note #}¶  {{ 1 }}¶ {{- 2 -}} ¶c {% if true -%} ¶ d{% endif %}¶¶e¶¶
"""

# jinja2 fails on these too.
MISTAKES = r"""
{{ nothing.x }}
{{ nothing + 'a' }}
{{ 'a' + none }}
{{ 'a' + 1 }}
{{ 1 / 0 }}
{{ 1 < 'a' }}
{{ none | length }}
{{ nothing | tojson }}
{{ xs.append(1) }}
{{ d.update(a=1) }}
{{ s.__class__.__name__ }}
{{ s.split('') }}
{{ 1 | unheard_of }}
{{ range(100001) | length }}
{{ raise_exception('No') }}
{% for x in none %}{% endfor %}
{{ dict(a=1, **{'a': 2}) }}
{{ dict(**xs) }}
{% set a, b = xs %}
{% set d.a = 1 %}
{% macro m() %}{% endmacro %}{{ m(1) }}
{% break %}
{% if true %}
{% for x in xs %}{% endif %}
{{ 'a }}
{{ 1 + }}
{# a
"""


def lines(table):
    return table.strip().splitlines()


@pytest.fixture(scope="module")
def render(programs):
    def ask(templates):
        chats = [{"messages": MESSAGES}]
        requests = "".join(
            json.dumps({"template": each, "variables": VARIABLES, "chats": chats}) + "\n" for each in templates
        )
        result = subprocess.run(
            [programs / "data_chat_probe"], input=requests.encode(), capture_output=True, check=True
        )
        return zip(templates, (json.loads(line)[0] for line in result.stdout.splitlines()), strict=True)

    return ask


def reference(template):
    return render_jinja_template([MESSAGES], chat_template=template, **VARIABLES)[0][0]


def test_same_text(render):
    templates = ["{{ " + line + " }}" for line in lines(EXPRESSIONS)] + lines(STATEMENTS)
    for template, answer in render([each.replace("¶", "\n") for each in templates]):
        assert answer.get("text") == reference(template), (template, answer)


def test_same_failures(render):
    for template, answer in render(lines(MISTAKES)):
        with pytest.raises((TemplateError, SyntaxError, TypeError, ValueError, ArithmeticError)):
            reference(template)
        assert "line 1 of the chat template" in answer.get("error", ""), (template, answer)
