#include "config/alpaca.h"

#include <algorithm>
#include <array>

namespace drover::config {
namespace {

struct Style {
  std::string_view name;
  std::string_view before_task;
  std::string_view with_input;
  std::string_view without_input;
};

constexpr auto styles = std::to_array<Style>({
    {"instruct", "", "\n\n### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n",
     "\n\n### Instruction:\n{instruction}\n\n### Response:\n"},
    {"chat", "SYSTEM: ", "\nUSER: {instruction}\n{input}\nASSISTANT:", "\nUSER: {instruction}\nASSISTANT:"},
    {"chatml", "<|im_start|>system\n",
     "<|im_end|>\n<|im_start|>user\n{instruction}\n{input}<|im_end|>\n<|im_start|>assistant\n",
     "<|im_end|>\n<|im_start|>user\n{instruction}<|im_end|>\n<|im_start|>assistant\n"},
    {"phi", "<|system|>\n", "<|end|>\n<|user|>\n{instruction}<|end|>{input}<|assistant|>",
     "<|end|>\n<|user|>\n{instruction}<|end|>\n<|assistant|>\n"},
});

}  // namespace

std::optional<CustomPrompt> alpaca_prompt(std::string_view style) {
  const auto* found = std::ranges::find(styles, style, &Style::name);
  if (found == styles.end()) return std::nullopt;
  const std::string task = std::string(found->before_task) + "Below is an instruction that describes a task";
  const std::string request = ". Write a response that appropriately completes the request.";
  return CustomPrompt{.system_format = "",
                      .format = task + ", paired with an input that provides further context" + request +
                                std::string(found->with_input),
                      .no_input_format = task + request + std::string(found->without_input)};
}

}  // namespace drover::config
