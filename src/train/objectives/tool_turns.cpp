#include "train/objectives/tool_turns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/words.h"
#include "train/rewards/wording.h"

namespace drover::train {
namespace {

const Json& last_calls(const ToolTurns::Conversation& conversation) {
  return conversation.messages.back().at("tool_calls");
}

std::string name_calls(const ToolTurns::Conversation& conversation) {
  std::set<std::string> calls;
  for (const Json& call : last_calls(conversation))
    calls.insert(quoted_excerpt(call["function"]["name"].get<std::string>()));
  return fmt::format("The tool {}, called for {},", fmt::join(calls, " or "), conversation.place.str());
}

}  // namespace

std::span<const data::TokenId> last_turn(const engine::Completion& completion) {
  return std::span(completion.tokens).subspan(completion.given.empty() ? 0 : completion.given.back() + 1);
}

Json ToolTurns::message_of(const Conversation& conversation, std::span<const data::TokenId> turn) const {
  const data::Tokenizer& tokenizer = policy_.source().codec()->tokenizer;
  const std::string text = tokenizer.decode(turn, false);
  const auto [calls, rest] = syntax_.find_calls(text, *conversation.tools);
  // Encoding it again finds the special tokens in it.
  std::string content =
      calls.empty() ? tokenizer.decode(turn, true) : tokenizer.decode(tokenizer.encode(rest, false).ids, true);
  Json message = {{"role", "assistant"}};
  constexpr std::string_view opening = "<think>", closing = "</think>";
  if (const size_t end = content.find(closing); end != std::string::npos) {
    const std::string reasoning = trimmed(content.substr(0, end));
    message["reasoning_content"] = trimmed(reasoning.substr(reasoning.starts_with(opening) ? opening.size() : 0));
    content.erase(0, end + closing.size());
  }
  message["content"] = trimmed(content);
  if (!calls.empty()) message["tool_calls"] = calls;
  return message;
}

bool ToolTurns::hear(int64_t request, std::span<const data::TokenId> turn) {
  Conversation& conversation = conversations_[request];
  conversation.messages.push_back(message_of(conversation, turn));
  if (!conversation.messages.back().contains("tool_calls") ||
      conversation.rounds == policy_.run_config().trl.max_tool_calling_iterations)
    return false;
  ++conversation.rounds;
  python_.send("call", {{"rollout", conversation.index}, {"calls", last_calls(conversation)}});
  calling_.push_back(request);
  return true;
}

// For each waiting request, or null after a failure.
Json ToolTurns::results_from_python() {
  for (const int64_t request : calling_)
    python_.receive(name_calls(conversations_[request]), std::ssize(last_calls(conversations_[request])));
  Json results = Json::array();
  for (const int64_t request : calling_) {
    const Conversation& conversation = conversations_[request];
    results.push_back(python_.ask("results", {{"rollout", conversation.index}}, name_calls(conversation)));
  }
  const comm::Ranks& ranks = policy_.decoder().ranks();
  return Json::parse(ranks.pipeline.from_leader(ranks.tensor.from_leader(json_line(results))));
}

std::vector<data::TokenId> ToolTurns::encode_results(const Conversation& conversation, const Json& messages) const {
  const auto [text, begin] = data::render_tool_results(*conversation.chat, messages, conversation.place);
  const data::Encoding all = policy_.source().codec()->tokenizer.encode(text, false);
  std::vector<data::TokenId> ids;
  for (size_t index = 0; index < all.ids.size(); ++index) {
    if (all.offsets[index].end > begin) ids.push_back(all.ids[index]);
  }
  // The model has written that already.
  if (!ids.empty() && std::ranges::count(policy_.source().stop_tokens(), ids.front()) > 0) ids.erase(ids.begin());
  std::erase_if(ids, [&](data::TokenId id) { return id >= policy_.source().spec().vocab_size; });
  return ids;
}

std::vector<std::vector<data::TokenId>> ToolTurns::answers(std::span<const int64_t> room) {
  policy_.job().now_doing("waiting for tools");
  const Json results = results_from_python();
  std::vector<std::vector<data::TokenId>> all(calling_.size());
  for (size_t index = 0; index < calling_.size(); ++index) {
    if (results[index].is_null()) continue;
    Conversation& conversation = conversations_[calling_[index]];
    Json messages = Json::array();
    for (const Json& call : last_calls(conversation)) {
      messages.push_back({{"role", "tool"},
                          {"name", call["function"]["name"]},
                          {"content", results[index]["texts"][messages.size()]}});
    }
    conversation.calls += std::ssize(messages);
    conversation.failures += results[index]["failures"].get<int64_t>();
    try {
      all[index] = encode_results(conversation, messages);
    } catch (const InputError& error) {
      python_.fail(error.what());
    }
    // As in TRL, results that do not fit are dropped, and the call is the completion's end.
    conversation.lost_results = std::ssize(all[index]) > room[index];
    if (conversation.lost_results) all[index].clear();
    if (!all[index].empty())
      conversation.messages.insert(conversation.messages.end(), messages.begin(), messages.end());
  }
  calling_.clear();
  return all;
}

const ToolTurns::Conversation& ToolTurns::finish(int64_t request, const engine::Completion& completion) {
  Conversation& conversation = conversations_[request];
  const bool was_heard = !conversation.messages.empty() && conversation.messages.back()["role"] == "assistant";
  if (!was_heard && !last_turn(completion).empty())
    conversation.messages.push_back(message_of(conversation, last_turn(completion)));
  return conversation;
}

}  // namespace drover::train
