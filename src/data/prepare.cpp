#include "data/prepare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/words.h"
#include "data/dataset.h"
#include "data/held_out.h"
#include "data/packing.h"
#include "data/questions.h"
#include "data/sample_maker.h"
#include "data/sequence_source.h"

namespace drover::data {
namespace {

std::string_view bytes_of(std::span<const TokenId> tokens) {
  return {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()};
}

// Remembers the samples that it has let through.
class RepeatFilter {
 public:
  SampleSet without_repeats(const SampleSet& samples, Tally& tally) {
    SampleSet kept;
    for (int64_t index = 0; index < samples.size(); ++index) {
      const Sample sample = samples[index];
      const std::string content = describe_content(sample.images());
      const size_t hash = std::hash<std::string_view>()(bytes_of(sample.ids)) + std::hash<std::string>()(content);
      const auto [begin, end] = by_hash_.equal_range(hash);
      const auto is_same = [&](const auto& entry) {
        const Sample earlier = seen_[entry.second];
        return bytes_of(earlier.ids) == bytes_of(sample.ids) && bytes_of(earlier.labels) == bytes_of(sample.labels) &&
               earlier.second == sample.second && earlier.is_undesirable == sample.is_undesirable &&
               earlier.record == sample.record && describe_content(earlier.images()) == content;
      };
      if (std::any_of(begin, end, is_same)) {
        tally.add(Remark::repeated, sample.place);
        continue;
      }
      by_hash_.emplace(hash, seen_.size());
      seen_.share(samples, index);
      kept.share(samples, index);
    }
    return kept;
  }

 private:
  SampleSet seen_;
  std::unordered_multimap<size_t, int64_t> by_hash_;
};

class Loader {
 public:
  explicit Loader(const DataContext& context) : context_(context) {}

  SampleSet load(const config::DatasetConfig& entry, Tally& tally) {
    Dataset dataset = load_dataset(context_.config, entry, context_.codec);
    check_vocabulary(dataset.samples, context_.vocabulary);
    tally.add(dataset.tally);
    if (!context_.config.dataset_exact_deduplication) return std::move(dataset.samples);
    Tally repeats;
    SampleSet kept = filter_.without_repeats(dataset.samples, repeats);
    repeats.log(context_.config);
    tally.add(repeats);
    return kept;
  }

 private:
  const DataContext& context_;
  RepeatFilter filter_;
};

// Moves the samples that `val_set_size` holds out of `datasets` into as many sets.
std::vector<SampleSet> hold_out(std::vector<SampleSet>& datasets, const config::Config& config) {
  SampleSet all;
  for (const SampleSet& samples : datasets) {
    for (int64_t index = 0; index < samples.size(); ++index) all.share(samples, index);
  }
  const std::vector<bool> is_held_out = choose_held_out(all, config);
  std::vector<SampleSet> held_out(datasets.size());
  int64_t index = 0;
  for (size_t dataset = 0; dataset < datasets.size(); ++dataset) {
    const int64_t end = index + std::exchange(datasets[dataset], {}).size();
    for (; index < end; ++index) (is_held_out[index] ? held_out : datasets)[dataset].share(all, index);
  }
  return held_out;
}

// Each sample as often as the weight's whole part says, and for the rest a seeded choice of them once more.
void add_weighted(const SampleSet& samples, size_t number, const config::Config& config, SampleSet& mixed) {
  const config::DatasetConfig& entry = config.datasets[number];
  constexpr double most_samples = 1e10;
  const double wanted = std::max(1.0, std::round(entry.weight * static_cast<double>(samples.size())));
  if (wanted > most_samples)
    throw InputError(entry.place, fmt::format("`weight` makes {} samples", wanted), "Lower it");
  if (samples.size() == 0) return;
  const auto [repeats, rest] = std::div(static_cast<int64_t>(wanted), samples.size());
  std::vector<int64_t> ranks;
  if (rest > 0) ranks = RandomStream(config.seed, "dataset weight", {number}).permutation(samples.size());
  for (int64_t round = 0; round < repeats + (rest > 0 ? 1 : 0); ++round) {
    for (int64_t index = 0; index < samples.size(); ++index) {
      if (round < repeats || ranks[index] < rest) mixed.share(samples, index);
    }
  }
  if (entry.weight == 1) return;
  log_info(fmt::format("{}: with a weight of {}, an epoch has {} samples from its {}", entry.path, entry.weight,
                       format_count(static_cast<int64_t>(wanted)), format_count(samples.size())));
}

// Its path, and its number in the list if another has the same.
std::string name_among(const std::vector<config::DatasetConfig>& entries, size_t index) {
  const std::string& path = entries[index].path;
  return std::ranges::count(entries, path, &config::DatasetConfig::path) > 1 ? fmt::format("{}#{}", path, index + 1)
                                                                             : path;
}

// `sequences_of(index, allowed_tokens)` gives one entry's sequences. Each may take an equal share of the tokens that
// are left.
std::vector<EvaluationSet> evaluation_sets(const std::vector<config::DatasetConfig>& entries,
                                           const config::OutputConfig& config, const auto& sequences_of) {
  std::vector<EvaluationSet> sets;
  std::optional<int64_t> left = config.max_eval_tokens;
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto replicas = static_cast<int64_t>(entries.size() - index);
    SequenceSet sequences = sequences_of(index, left ? std::optional(*left / replicas) : std::nullopt);
    if (left) *left -= sequences.samples.tokens();
    if (!sequences.sequences.empty())
      sets.push_back({std::move(sequences), name_among(entries, index), &entries[index]});
  }
  return sets;
}

void log_size(std::string_view label, const SampleSet& set) {
  const int64_t samples = set.size();
  if (samples == 0) return;
  int64_t images = 0, image_tokens = 0;
  for (int64_t index = 0; index < samples; ++index) {
    for (const Image& image : set.images(index)) {
      ++images;
      image_tokens += image.tokens.count;
    }
  }
  const std::string of_images = images == 0 ? ""
                                            : fmt::format("; {} image{} in {} tokens", format_count(images),
                                                          images == 1 ? "" : "s", format_count(image_tokens));
  log_info(fmt::format("{} data: {} sample{}, {} tokens, {} of them trained{}", label, format_count(samples),
                       samples == 1 ? "" : "s", format_count(set.tokens()), format_count(set.targets()), of_images));
}

}  // namespace

std::vector<const SampleSet*> PreparedData::all_sets() const {
  std::vector<const SampleSet*> sets = {&train, &questions};
  for (const EvaluationSet& set : evaluation) sets.push_back(&set.samples);
  return sets;
}

bool PreparedData::has_images() const {
  return std::ranges::any_of(all_sets(), [](const SampleSet* set) { return set->has_images(); });
}

SequenceSet evaluation_sequences(const SampleSet& samples, const config::Config& config,
                                 std::optional<int64_t> allowed_tokens) {
  SequenceSet set;
  for (int64_t index = 0; index < samples.size(); ++index) {
    if (index > 0 && set.samples.tokens() + samples.length(index) > allowed_tokens.value_or(samples.tokens())) break;
    set.samples.share(samples, index);
  }
  const bool packed = config.eval_sample_packing.value_or(config.sample_packing);
  set.sequences = pack(lengths_of(set.samples), config.sequence_len, choose_packing(packed, config));
  return set;
}

PreparedData prepare_data(const DataContext& context) {
  const config::Config& config = context.config;
  PreparedData data;
  Loader loader(context);
  std::vector<SampleSet> datasets;
  for (size_t index = 0; index < config.datasets.size() && !config.streams(); ++index) {
    datasets.push_back(loader.load(config.datasets[index], data.tally));
  }
  if (!datasets.empty() &&
      std::ranges::all_of(datasets, [](const SampleSet& samples) { return samples.size() == 0; })) {
    throw data.tally.nothing_left(config, "datasets");
  }

  if (config.val_set_size > 0 && !datasets.empty()) {
    const std::vector<SampleSet> held_out = hold_out(datasets, config);
    data.evaluation = evaluation_sets(config.datasets, config, [&](size_t index, std::optional<int64_t> allowed) {
      return evaluation_sequences(held_out[index], config, allowed);
    });
  } else if (!config.test_datasets.empty()) {
    Tally tally;
    data.evaluation = evaluation_sets(config.test_datasets, config, [&](size_t index, std::optional<int64_t> allowed) {
      const config::DatasetConfig& entry = config.test_datasets[index];
      const bool is_streamed = config.streams() && !entry.is_for_evaluation;
      if (is_streamed || entry.type == config::DatasetType::pretrain || entry.type == config::DatasetType::tokens)
        return read_evaluation_sequences(context, entry, allowed);
      return evaluation_sequences(loader.load(entry, tally), config, allowed);
    });
    if (data.evaluation.empty()) throw tally.nothing_left(config, "test_datasets");
  }
  for (size_t index = 0; index < datasets.size(); ++index) add_weighted(datasets[index], index, config, data.train);
  if (!config.eval_metrics.empty()) data.questions = held_out_questions(context, data.evaluation);

  log_size("Training", data.train);
  for (const EvaluationSet& set : data.evaluation) {
    log_size(data.evaluation.size() > 1 ? set.name + ": evaluation" : "Evaluation", set.samples);
  }
  return data;
}

}  // namespace drover::data
