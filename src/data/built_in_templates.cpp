#include "data/built_in_templates.h"

#include <map>

namespace drover::data {
namespace {

constexpr std::string_view alpaca = R"(
{{- bos_token }}
{%- for turn in messages %}
  {%- if not loop.first %}{{ '\n\n' }}{% endif %}
  {%- if turn.role == 'user' %}{{ '### Instruction:\n' ~ turn.content }}
  {%- elif turn.role == 'assistant' %}{{ '### Response:\n' ~ turn.content ~ eos_token }}
  {%- elif turn.role == 'system' and loop.first %}{{ turn.content }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '\n\n### Response:\n' }}{% endif %})";

constexpr std::string_view chatml = R"(
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

constexpr std::string_view gemma = R"(
{{- bos_token }}
{%- for turn in messages %}
  {%- if turn.role == 'system' and loop.first %}
    {{- raise_exception('Gemma has no system role; drop_system_message leaves it out') }}
  {%- elif (turn.role == 'user') != (loop.index is odd) %}
    {{- raise_exception('Turns must alternate, starting with the user') }}
  {%- endif %}
  {{- '<start_of_turn>' ~ ('model' if turn.role == 'assistant' else turn.role) ~ '\n' }}
  {{- turn.content | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %})";

constexpr std::string_view llama3 = R"(
{{- bos_token }}
{%- for turn in messages %}
  {{- '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ turn.content | trim ~ '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})";

constexpr std::string_view mistral_v1 = R"(
{%- set has_system = messages[0].role == 'system' %}
{{- bos_token }}
{%- for turn in messages[1 if has_system else 0:] %}
  {%- if turn.role != ('user' if loop.index is odd else 'assistant') %}
    {{- raise_exception('After the system message, user and assistant must alternate') }}
  {%- elif turn.role == 'assistant' %}
    {{- ' ' ~ turn.content ~ eos_token }}
  {%- else %}
    {{- ' [INST] ' ~ (messages[0].content ~ '\n\n' if has_system and loop.first else '') ~ turn.content ~ ' [/INST]' }}
  {%- endif %}
{%- endfor %})";

constexpr std::string_view phi_3 = R"(
{{- bos_token }}
{%- for turn in messages if turn.role in ['system', 'user', 'assistant'] %}
  {%- if turn.role != 'assistant' %}{{ '<|' ~ turn.role ~ '|>\n' }}{% endif %}
  {{- turn.content ~ '<|end|>\n' }}
  {%- if turn.role == 'user' %}{{ '<|assistant|>\n' }}{% endif %}
{%- endfor %})";

constexpr std::string_view phi_35 = R"(
{%- for turn in messages if turn.role in ['user', 'assistant'] or (turn.role == 'system' and turn.content) %}
  {{- '<|' ~ turn.role ~ '|>\n' ~ turn.content ~ '<|end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %})";

}  // namespace

std::string built_in_template(std::string_view name) {
  const std::map<std::string_view, std::string_view> templates = {
      {"alpaca", alpaca},         {"chatml", chatml}, {"gemma", gemma},  {"llama3", llama3},
      {"mistral_v1", mistral_v1}, {"phi_3", phi_3},   {"phi_35", phi_35}};
  return std::string(templates.at(name).substr(1));
}

}  // namespace drover::data
