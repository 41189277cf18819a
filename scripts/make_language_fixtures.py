"""Records what `transformers` does, for the tests of frit-models to compare against.

Needs `torch` and `transformers`, and downloads two models:

    python scripts/make_language_fixtures.py
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit-models/tests/fixtures"
NEW_TOKENS = 40
# Two correct programs may rank logits differently when they are closer than rounding error.
SMALLEST_MARGIN = 1e-3

DIARY = " ".join(
    f"On day {day} the keeper of the lighthouse counted {day * 7 % 31} ships and wrote it down." for day in range(1, 25)
)
PROMPTS = {
    "short": "Why is the sky blue?",
    "non-ascii": "Répète ces mots : Grüße aus Köln, 你好世界, привет 🙂",
    "long": f"{DIARY} What did the keeper do each day?",
}

# The same as in the tests of crates/frit-models/src/text/chat.rs.
CONVERSATION = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "<b>\"Grüße\" & 'hi'</b>\n🙂"},
    {"role": "assistant", "content": "<think>hm</think>Hello"},
    {"role": "user", "content": "Bye"},
]
TEMPLATES = [
    "{% for m in messages %}\n  {% if m.role == 'user' %}\n  U: {{ m.content }}\n  {% endif %}\n{% endfor %}\nend\n",
    "{% if add_generation_prompt %}\r\na\r\nb\r\n{% endif %}",
    "{{ messages[0].content.strip().upper() }}|{{ messages[0]['content'] | trim }}|{{ messages[-1].role.title() }}",
    "{{ messages[2].content.split('</think>')[-1].lstrip('H') }} {{ messages[2].content.startswith(('<', 'x')) }}",
    "{% for m in messages[::-1] %}{% if loop.index0 == 2 %}{% break %}{% endif %}{{ m.role }}{% endfor %}",
    "{% for m in messages[1:] %}{{ loop.previtem.role if not loop.first }}{{ m.get('name', '-') }}{% endfor %}",
    "{% set state = namespace(n=0) %}{% for m in messages %}{% set state.n = state.n + 1 %}{% endfor %}{{ state.n }}",
    "{% macro show(m) %}{{ m.role }}{% endmacro %}{{ show(messages | selectattr('role', 'equalto', 'user') | first) }}",
    "{{ tools is none }} {{ tools }} {{ missing is defined }} {{ missing }}{{ 'tool_calls' in messages[0] }}",
    "{{ messages[0].content is string }} {{ messages is iterable }} {{ messages[0] is mapping }} {{ messages|length }}",
    "{% for key, value in messages[3].items() %}{{ key ~ '=' ~ value }};{% endfor %}",
    "a {%- generation %}b{% endgeneration -%} c",
    "{{ messages | tojson }}",
    "{{ {'b': [1, 2.5, none, true], 'a': {}, 'c': []} | tojson(indent=2) }}",
    "{{ messages[1] | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
]


def greedy_case(model: Any, tokenizer: Any, name: str, prompt: str) -> dict[str, object]:
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=NEW_TOKENS, output_logits=True, return_dict_in_generate=True
    )
    best = torch.cat(output.logits).topk(2).values
    margin = float((best[:, 0] - best[:, 1]).min())
    if margin < SMALLEST_MARGIN:
        raise SystemExit(f"the {name} prompt meets a near tie ({margin}); choose another")
    prompt_tokens = inputs["input_ids"][0].tolist()
    tokens = output.sequences[0, len(prompt_tokens) :].tolist()
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    return {"name": name, "prompt": prompt, "prompt_tokens": prompt_tokens, "tokens": tokens, "text": text}


def write(name: str, cases: Sequence[object]) -> None:
    """Writes a JSON list with one case a line."""
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (FIXTURES / name).write_text(f"[\n{lines}\n]\n", encoding="utf-8")


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rendered = [
        tokenizer.apply_chat_template(CONVERSATION, chat_template=template, add_generation_prompt=True, tokenize=False)
        for template in TEMPLATES
    ]
    write("chat_templates.json", list(zip(TEMPLATES, rendered, strict=True)))

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    cases = [greedy_case(model, tokenizer, name, prompt) for name, prompt in PROMPTS.items()]
    larger = AutoModelForCausalLM.from_pretrained(LARGER_MODEL, dtype=torch.float32)
    write("greedy.json", [*cases, greedy_case(larger, tokenizer, "larger", PROMPTS["short"])])


if __name__ == "__main__":
    main()
