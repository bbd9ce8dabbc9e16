// The turns of one rank's completions: it reads the model's tool calls, has Python run them, and writes their results
// as the chat template does.
#pragma once

#include "data/call_syntax.h"
#include "train/objectives/python_tools.h"

namespace drover::train {

class ToolTurns final : public engine::Responder {
 public:
  struct Conversation {
    int64_t index = 0;  // Among all ranks' completions.
    Place place;        // Its record's.
    std::shared_ptr<const data::ChatTemplate> chat;
    const Json* tools = nullptr;
    Json messages = Json::array();  // After the prompt.
    int64_t rounds = 0, calls = 0, failures = 0;
    bool lost_results = false;  // They did not fit.
  };

  // Keeps the references.
  ToolTurns(const LoadedModel& policy, const data::CallSyntax& syntax, PythonTools& python,
            std::vector<Conversation> conversations)
      : policy_(policy), syntax_(syntax), python_(python), conversations_(std::move(conversations)) {}

  bool hear(int64_t request, std::span<const data::TokenId> turn) override;
  std::vector<std::vector<data::TokenId>> answers(std::span<const int64_t> room) override;

  // With the last turn, if that was cut off. Call it once for each.
  const Conversation& finish(int64_t request, const engine::Completion& completion);

 private:
  Json message_of(const Conversation& conversation, std::span<const data::TokenId> turn) const;
  std::vector<data::TokenId> encode_results(const Conversation& conversation, const Json& messages) const;
  Json results_from_python();

  const LoadedModel& policy_;
  const data::CallSyntax& syntax_;
  PythonTools& python_;
  std::vector<Conversation> conversations_;
  std::vector<int64_t> calling_;  // The requests that wait for results.
};

// A completion's tokens after the last tool result.
std::span<const data::TokenId> last_turn(const engine::Completion& completion);

}  // namespace drover::train
