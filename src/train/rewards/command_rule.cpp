#include "train/rewards/command_rule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <system_error>

#include "base/child_process.h"
#include "base/json.h"
#include "base/progress.h"
#include "train/rewards/answers.h"
#include "train/rewards/wording.h"

namespace drover::train {
namespace {

constexpr size_t max_answer_bytes = 4096;
constexpr std::string_view answer_remedy =
    "For each line that it reads, print one line with a finite number or `null`, and send all else to standard error";

// What the program did wrong. score() adds which program, and for which row.
struct Fault {
  std::string problem;
  std::string_view remedy = answer_remedy;
};

Fault unasked(std::string_view output) {
  return {fmt::format("printed more lines than it was asked for: {}", quoted_excerpt(output))};
}

std::string request_line(const Reply& reply) {
  Json record = Json::parse(reply.record);
  Json request = std::move(record.at("fields"));
  request["prompt"] = std::move(record.at("prompt"));
  request["completion"] = reply.completion;
  if (record.contains("answer")) request.emplace("expected", std::move(record.at("answer")));
  // In ASCII, it is one line and the same text whatever the program's locale.
  return request.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::optional<double> parse_answer(std::string_view line) {
  const std::string_view word = without_surrounding_space(line);
  if (word == "null") return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || !std::isfinite(value)) {
    throw Fault{fmt::format("answered {}, which is neither a finite number nor `null`", quoted_excerpt(line))};
  }
  return value;
}

std::string name_of(const config::RewardConfig& reward) { return fmt::format("`{}`", fmt::join(reward.command, " ")); }

class CommandRule : public RewardRule {
 public:
  explicit CommandRule(const config::RewardConfig& reward) : reward_(reward), child_(reward.command) {}

  std::optional<double> score(const Reply& reply) override {
    if (!failure_.empty()) throw RunError(failure_);
    try {
      return parse_answer(exchange(request_line(reply)));
    } catch (const Fault& fault) {
      fail(fault, reply.place);
    } catch (const std::system_error& error) {
      fail({fmt::format("could not be reached ({})", error.code().message()), "Try again"}, reply.place);
    }
  }

 private:
  // Reads while it writes, so that neither side can wait for the other on a full pipe.
  std::string exchange(std::string_view unsent) {
    std::string output = child_.receive();
    if (!output.empty()) throw unasked(output);
    for (const Stopwatch clock;; child_.wait_briefly(!unsent.empty())) {
      child_.send(unsent);
      // Asked first, so that what it printed before it ended is still read.
      const bool has_ended = child_.fate().has_value();
      output += child_.receive();
      // A reader of JSON may answer before it takes the line break.
      const bool has_read = unsent.size() + child_.unread_bytes() <= 1;
      if (const size_t end = output.find('\n'); end != std::string::npos) {
        if (!has_read || end + 1 < output.size()) throw unasked(output);
        if (unsent.empty()) return output.substr(0, end);
      }
      if (output.size() > max_answer_bytes) {
        throw Fault{fmt::format("printed a line of over {} bytes: {}", max_answer_bytes, quoted_excerpt(output))};
      }
      if (has_ended || child_.has_closed_output()) throw ended_early();
      if (clock.seconds() >= *reward_.timeout) throw timed_out(has_read, output);
    }
  }

  Fault ended_early() const {
    return {child_.fate(/*patience=*/1).value_or("closed its standard output") + " before it answered",
            "See what it printed above; it must answer line after line until its input ends"};
  }

  Fault timed_out(bool has_read, std::string_view output) const {
    return {fmt::format("did not {} within {} s{}", has_read ? "answer" : "read its input", *reward_.timeout,
                        output.empty() ? "" : fmt::format(", and left {} unfinished", quoted_excerpt(output))),
            "Make it read a line at a time, end each answer with a line break and flush its output (in Python, "
            "`print(..., flush=True)`), or raise the reward's `timeout`"};
  }

  [[noreturn]] void fail(const Fault& fault, const Place& row) {
    child_.kill_group();
    failure_ = fmt::format("On a completion of the row{}, the reward command {}{} {}. {}.", in_brackets(row),
                           name_of(reward_), in_brackets(reward_.place), fault.problem, fault.remedy);
    throw RunError(failure_);
  }

  config::RewardConfig reward_;
  ChildProcess child_;
  std::string failure_;
};

}  // namespace

std::unique_ptr<RewardRule> make_command_rule(const config::RewardConfig& reward) {
  try {
    return std::make_unique<CommandRule>(reward);
  } catch (const std::system_error& error) {
    throw InputError(
        reward.place,
        fmt::format("the reward command {} cannot be started ({})", name_of(reward), error.code().message()),
        "No shell reads it, so list an executable program and then each argument, as in [python3, reward.py]");
  }
}

}  // namespace drover::train
