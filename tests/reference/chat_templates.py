"""Model-written chat templates, each in the shape of one family's own and with the Jinja that it uses."""

# A default system turn, and roles copied into the header.
SMOLLM = r"""
{%- for turn in messages %}{% if loop.first and turn['role'] != 'system' %}{{ '<|im_start|>system
You herd sheep.<|im_end|>
' }}{% endif %}{{ '<|im_start|>' + turn['role'] + '\n' + turn['content'] + eos_token + '\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""

# Messages taken off the front, tools inside the first question, one call a turn, and replies as JSON.
LLAMA = r"""
{%- macro header(role) %}<|start_header_id|>{{ role }}<|end_header_id|>{{ '\n\n' }}{% endmacro %}
{%- if today is not defined %}{% set today = '1 May 2020' %}{% endif %}
{%- set brief = '' %}
{%- if messages[0].role == 'system' %}
    {%- set brief, messages = messages[0].content | trim, messages[1:] %}
{%- endif %}
{{- bos_token + header('system') + 'Today is ' ~ today ~ '.\n' + brief + '<|eot_id|>' }}
{%- if tools is not none %}
    {%- set question = messages[0]['content'] | trim %}
    {%- set messages = messages[1:] %}
    {{- header('user') }}
    {%- for tool in tools %}{{ tool | tojson(indent=4) + '\n' }}{% endfor %}
    {{- question + '<|eot_id|>' }}
{%- endif %}
{%- for turn in messages %}
    {%- if 'tool_calls' in turn %}
        {%- if not turn.tool_calls | length == 1 %}{{ raise_exception('One call at a time!') }}{% endif %}
        {%- set call = turn.tool_calls[0].function %}
        {{- header('assistant') + '{"name": "' + call.name + '", "parameters": ' }}
        {{- call.arguments | tojson }}}{{ '<|eom_id|>' if builtin_tools is defined else '<|eot_id|>' }}
    {%- elif turn.role in ('tool', 'ipython') %}
        {{- header('ipython') }}
        {{- turn.content | tojson if turn.content is mapping or turn.content is iterable else turn.content }}<|eot_id|>
    {%- else %}
        {{- header(turn.role) + turn.content | trim + '<|eot_id|>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ header('assistant') }}{% endif %}"""

# Several calls a turn, replies gathered into one user turn, and reasoning kept only after the last question.
QWEN = r"""
{%- set state = namespace(last_question=-1) %}
{%- for turn in messages[::-1] %}
    {%- if state.last_question < 0 and turn.role == 'user' and not turn.content.startswith('<tool_response>') %}
        {%- set state.last_question = messages | length - 1 - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- if tools or messages[0].role == 'system' %}
    {{- '<|im_start|>system\n' + (messages[0].content if messages[0].role == 'system' else '') }}
    {%- for tool in tools or [] %}{{ '\n' }}{{ tool | tojson }}{% endfor %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for turn in messages %}
    {%- set said = turn.content if turn.content is string else '' %}
    {%- if turn.role == 'user' %}
        {{- '<|im_start|>user\n' + said + '<|im_end|>\n' }}
    {%- elif turn.role == 'assistant' %}
        {%- set thought = turn.reasoning_content | default('') %}
        {%- if '</think>' in said %}
            {%- set thought = said.split('</think>')[0].split('<think>')[-1] %}
            {%- set said = said.split('</think>')[-1].lstrip('\n') %}
        {%- endif %}
        {{- '<|im_start|>' + turn.role + '\n' }}
        {%- if loop.index0 > state.last_question and (loop.last or thought) %}
            {{- '<think>\n' + thought.strip('\n') + '\n</think>\n\n' }}
        {%- endif %}
        {{- said }}
        {%- for call in turn.tool_calls %}
            {%- set call = call.function %}
            {{- '\n' if said or not loop.first }}<tool_call>{"name": "{{ call.name }}", "arguments":
            {{- ' ' + (call.arguments if call.arguments is string else call.arguments | tojson) }}}</tool_call>
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- elif turn.role == 'tool' %}
        {%- if messages[loop.index0 - 1].role != 'tool' %}<|im_start|>user{% endif %}
        {{- '\n<tool_response>' + said + '</tool_response>' }}
        {%- if loop.last or messages[loop.index].role != 'tool' %}{{ '<|im_end|>\n' }}{% endif %}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is defined and enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}"""

# No header for the assistant, the system text inside the last question, and JSON cut open to add an id.
MISTRAL = r"""
{%- set brief = messages[0].content if messages[0].role == 'system' %}
{%- set rest = messages | rejectattr('role', 'equalto', 'system') | list %}
{%- set questions = rest | selectattr('role', 'equalto', 'user') | list %}
{{- bos_token }}
{%- for turn in rest %}
    {%- if turn.role == 'user' %}
        {%- if tools is not none and turn == questions[-1] %}
            {{- '[AVAILABLE_TOOLS]' }}
            {%- for key, value in tools[0].function.items() if key != 'return' %}
                {{- '"' + key + '": ' + value | tojson + ('' if loop.last else ', ') }}
            {%- endfor %}
            {{- '[/AVAILABLE_TOOLS]' }}
        {%- endif %}
        {{- '[INST] ' + (brief + '\n\n' if brief and turn == questions[-1] else '') + turn.content + '[/INST]' }}
    {%- elif turn.tool_calls is defined and turn.tool_calls is not none %}
        {{- '[TOOL_CALLS] [' }}
        {%- for call in turn.tool_calls %}
            {{- (call.function | tojson)[:-1] + ', "id": "' + call.id + '"}' + (']' if loop.last else ', ') }}
        {%- endfor %}
        {{- eos_token }}
    {%- elif turn.role == 'assistant' %}
        {{- ' ' + turn.content | trim + eos_token }}
    {%- else %}
        {{- '[TOOL_RESULTS] {"content": ' + turn.content | string + '}[/TOOL_RESULTS]' }}
    {%- endif %}
{%- endfor %}"""

# The system text inside the first question, a renamed role, strict alternation, and content in parts.
GEMMA = r"""{{ bos_token }}
{%- set brief = messages[0]['content'] + '\n\n' if messages[0]['role'] == 'system' else '' -%}
{%- for turn in messages[1 if brief else 0:] -%}
    {%- if (turn['role'] == 'user') != (loop.index0 % 2 == 0) -%}
        {{ raise_exception('Speakers must take turns') }}
    {%- endif -%}
    {{ '<start_of_turn>' + turn['role'] | replace('assistant', 'model') + '\n' + (brief if loop.first else '') }}
    {%- if turn['content'] is string -%}
        {{ turn['content'] | trim }}
    {%- else -%}
        {%- for part in turn['content'] if part['type'] == 'text' -%}{{ part['text'] | trim }}{%- endfor -%}
    {%- endif -%}
    {{ '<end_of_turn>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ '<start_of_turn>model\n' }}{%- endif -%}
"""

# The template says itself what the model writes.
GENERATION = r"""
{%- for turn in messages %}
    {{- '<|' + turn.role + '|>' }}
    {%- if turn.role == 'assistant' %}{% generation %}Answer: {{ turn.content }}<|end|>{% endgeneration %}
    {%- else %}{{ turn.content }}<|end|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""
