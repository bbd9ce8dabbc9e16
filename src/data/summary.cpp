#include "data/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/words.h"

namespace drover::data {

void DataSummary::add(const SampleSet& samples, int64_t sequences) {
  samples_ += samples.size();
  tokens_ += samples.tokens();
  targets_ += samples.targets();
  sequences_ += sequences;
  for (int64_t index = 0; index < samples.size(); ++index) {
    ++by_length_[std::bit_width(static_cast<uint64_t>(samples.longest_document(index) - 1))];
    overhang_ += std::max<int64_t>(0, samples.length(index) - config_.sequence_len);
  }
}

std::string DataSummary::text(int64_t steps) const {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value, const std::string& bar = "") {
    text += fmt::format("{:<28}{:>15}{}{}\n", label, value, bar.empty() ? "" : "  ", bar);
  };
  line("Samples kept", format_count(samples_));
  for (const auto& [remark, reason] : {std::pair{Remark::too_long, "too long"},
                                       {Remark::too_short, "too short"},
                                       {Remark::no_target, "nothing trained"},
                                       {Remark::repeated, "repeated"}}) {
    line(fmt::format("Dropped: {}", reason), format_count(tally_.count(remark)));
  }
  line("Truncated", format_count(tally_.count(Remark::truncated)));
  line("Tokens", format_count(tokens_));
  line("Trained tokens", format_count(targets_));
  line("Sequences", format_count(sequences_));
  const double room = static_cast<double>(std::max<int64_t>(1, sequences_)) * static_cast<double>(config_.sequence_len);
  line("Packing efficiency", fmt::format("{:.2f}%", 100 * static_cast<double>(tokens_ - overhang_) / room));
  line("Steps", format_count(steps));

  text += config_.data_kind() == config::DataKind::pairs ? "\nPairs by their longer side\n" : "\nSamples by length\n";
  constexpr int64_t widest_bar = 40;
  const int64_t most = std::ranges::max(by_length_);
  for (int64_t bin = 0, shown = 0; shown < samples_; shown += by_length_[bin++]) {
    if (shown + by_length_[bin] == 0) continue;
    const int64_t top = int64_t{1} << bin;
    line(fmt::format("  {} to {}", format_count(top / 2 + 1), format_count(std::min(top, config_.sequence_len))),
         format_count(by_length_[bin]), std::string((by_length_[bin] * widest_bar + most - 1) / most, '#'));
  }
  return text;
}

}  // namespace drover::data
