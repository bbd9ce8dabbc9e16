#include "data/prepare.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/log.h"
#include "base/random.h"
#include "base/words.h"
#include "data/dataset.h"
#include "data/share.h"

namespace drover {
namespace {

void check_vocabulary(const SampleSet& samples, int64_t vocabulary_size) {
  for (int64_t index = 0; index < samples.size(); ++index) {
    const Sample sample = samples[index];
    const TokenId highest = std::max(std::ranges::max(sample.ids), std::ranges::max(sample.labels));
    if (highest < vocabulary_size) continue;
    throw InputError(sample.place,
                     fmt::format("the token id {} is outside the model's vocabulary of {}", highest, vocabulary_size),
                     "Use the tokenizer that belongs to the model");
  }
}

// The samples of all `entries`, which are the value of `key`.
Dataset load_all(const Config& config, const std::vector<DatasetConfig>& entries, std::string_view key,
                 const TextCodec* codec) {
  Dataset all;
  for (const DatasetConfig& entry : entries) {
    Dataset dataset = load_dataset(config, entry, codec);
    if (all.samples.size() == 0) {
      all = std::move(dataset);
      continue;
    }
    for (int64_t index = 0; index < dataset.samples.size(); ++index) all.samples.add(dataset.samples[index]);
    all.continues.insert(all.continues.end(), dataset.continues.begin(), dataset.continues.end());
  }
  if (!entries.empty() && all.samples.size() == 0) throw all.tally.nothing_left(config, key);
  return all;
}

// At least one sample, and fewer than all.
int64_t validation_count(const Config& config, int64_t samples) {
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

// Neighbouring rows of a document are too alike to stand on both sides. So whole documents are held out, in a seeded
// order, for as long as they fit in the count, and the rest is the end of one more.
std::vector<bool> choose_held_out(const Dataset& dataset, const Config& config) {
  const int64_t samples = dataset.samples.size();
  const int64_t wanted = validation_count(config, samples);
  std::vector<int64_t> starts;
  for (int64_t index = 0; index < samples; ++index) {
    if (!dataset.continues[index]) starts.push_back(index);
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
                         dataset.samples[first].place.str()));
  }
  return held_out;
}

void log_size(std::string_view label, const SampleSet& samples) {
  if (samples.size() == 0) return;
  log_info(fmt::format("{} data: {} sample{}, {} tokens, {} of them trained", label, format_count(samples.size()),
                       samples.size() == 1 ? "" : "s", format_count(samples.tokens()),
                       format_count(samples.targets())));
}

}  // namespace

PreparedData prepare_data(const Config& config, const TextCodec* codec, int64_t vocabulary_size) {
  Dataset train = load_all(config, config.datasets, "datasets", codec);
  check_vocabulary(train.samples, vocabulary_size);
  PreparedData data{.evaluation = load_all(config, config.test_datasets, "test_datasets", codec).samples};
  check_vocabulary(data.evaluation, vocabulary_size);

  if (config.val_set_size > 0 && !config.datasets.empty()) {
    const std::vector<bool> held_out = choose_held_out(train, config);
    for (int64_t index = 0; index < train.samples.size(); ++index) {
      (held_out[index] ? data.evaluation : data.train).add(train.samples[index]);
    }
  } else {
    data.train = std::move(train.samples);
  }
  log_size("Training", data.train);
  log_size("Evaluation", data.evaluation);
  return data;
}

}  // namespace drover
