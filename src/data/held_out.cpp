#include "data/held_out.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/log.h"
#include "base/random.h"
#include "data/share.h"

namespace drover::data {
namespace {

// At least one sample, and fewer than all.
int64_t validation_count(const config::Config& config, int64_t samples) {
  const auto total = static_cast<double>(samples);
  const double size = config.val_set_size;
  const double wanted = std::max(1.0, size < 1 ? std::min(share_rounded_up(size, samples), total - 1) : size);
  if (wanted >= total) {
    throw InputError(
        config.place_of("val_set_size"),
        fmt::format("`val_set_size` takes {} of the {} samples, which leaves none to train on", wanted, samples),
        "Lower it, or add data");
  }
  return static_cast<int64_t>(wanted);
}

}  // namespace

// Neighbouring sequences of a document are too alike to stand on both sides. So whole documents are held out, in a
// seeded order, for as long as they fit in the count, and the rest is the end of one more.
std::vector<bool> choose_held_out(const SampleSet& all, const config::Config& config) {
  const int64_t samples = all.size();
  const int64_t wanted = validation_count(config, samples);
  std::vector<int64_t> starts;
  for (int64_t index = 0; index < samples; ++index) {
    if (index == 0 || !all.continues(index)) starts.push_back(index);
  }
  const std::vector<int64_t> order = RandomStream(config.seed, "validation split").permutation(std::ssize(starts));
  starts.push_back(samples);
  const auto rows_of = [&](int64_t document) { return starts[document + 1] - starts[document]; };

  std::vector<bool> held_out(samples);
  const auto hold_out = [&](int64_t first, int64_t count) { std::fill_n(held_out.begin() + first, count, true); };
  int64_t missing = wanted;
  std::optional<int64_t> too_long;
  for (const int64_t document : order) {
    if (rows_of(document) <= missing) {
      hold_out(starts[document], rows_of(document));
      missing -= rows_of(document);
    } else if (!too_long) {
      too_long = document;
    }
  }
  if (missing > 0) {
    const int64_t first = starts[*too_long + 1] - missing;
    hold_out(first, missing);
    log_note(fmt::format("the end of a document is held out for evaluation, from {}, and its start is trained on",
                         all[first].place.str()));
  }
  return held_out;
}

}  // namespace drover::data
