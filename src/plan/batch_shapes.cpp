#include "plan/batch_shapes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "base/range.h"

namespace drover::plan {
namespace {

class Survey {
 public:
  Survey(const data::SampleSet& samples, const std::vector<data::Sequence>& sequences, const BatchOptions& options)
      : options_(options) {
    for (const int64_t size : options.sizes) largest_[size] = {.sequences = size};
    for (const data::Sequence& sequence : sequences) {
      BatchShape& shape = sequences_.emplace_back();
      for (const int64_t index : sequence) {
        shape.tokens += samples.length(index);
        shape.targets += options.targets_prompts ? samples.length(index) : samples.targets(index);
        shape.longest_document = std::max(shape.longest_document, samples.longest_document(index));
        shape.documents += options.has_pairs ? 2 : 1;
        shape.images.add(ImageLoad::of(samples, index, options.shares_prompts));
        if (options.shares_prompts) shape.distinct_tokens += samples.length(index) - samples.repeated(index);
      }
    }
  }

  void add_step(std::span<const int64_t> sequences) {
    std::vector<BatchShape> sums(1);  // Of the sequences before each.
    for (const int64_t sequence : sequences) {
      sums.push_back({sums.back().tokens + sequences_[sequence].tokens,
                      sums.back().targets + sequences_[sequence].targets, 0,
                      std::max(sums.back().longest_document, sequences_[sequence].longest_document), 0,
                      sums.back().distinct_tokens + sequences_[sequence].distinct_tokens,
                      sums.back().documents + sequences_[sequence].documents, sums.back().images});
      sums.back().images.add(sequences_[sequence].images);
    }
    for (auto& [size, largest] : largest_) {
      largest.longest_document = std::max(largest.longest_document, sums.back().longest_document);
      for (int64_t first = 0; first < std::ssize(sequences); first += options_.starts_anywhere ? 1 : size) {
        const BatchShape& through_last = sums[std::min(first + size, std::ssize(sequences))];
        const int64_t tokens = through_last.tokens - sums[first].tokens;
        const int64_t targets = through_last.targets - sums[first].targets;
        largest.tokens = std::max(largest.tokens, tokens);
        largest.targets = std::max(largest.targets, targets);
        largest.distinct_tokens =
            std::max(largest.distinct_tokens, through_last.distinct_tokens - sums[first].distinct_tokens);
        largest.documents = std::max(largest.documents, through_last.documents - sums[first].documents);
        largest.images.raise(
            through_last.images.with_patches(through_last.images.patches - sums[first].images.patches));
        largest.head_chunk = std::max(largest.head_chunk, even_chunk_size(targets, options_.head_chunk));
      }
    }
  }

  void add_all_sequences(bool longest_first) {
    std::vector<int64_t> order(sequences_.size());
    std::iota(order.begin(), order.end(), 0);
    if (longest_first)
      std::ranges::sort(order, std::greater(), [&](int64_t sequence) { return sequences_[sequence].tokens; });
    add_step(order);
  }

  const BatchShapes& largest() const { return largest_; }

 private:
  const BatchOptions& options_;
  std::vector<BatchShape> sequences_;
  BatchShapes largest_;
};

// `configured`, and sizes that cut any data-parallel rank's share of `sequences` into micro-batches about alike.
std::vector<int64_t> micro_batch_sizes(int64_t sequences, int64_t ranks, int64_t configured) {
  std::set<int64_t> sizes = {configured, 1};
  for (const int64_t data_ranks : divisors(ranks)) {
    for (int64_t count = data_ranks; count < sequences; count *= 2) {
      for (const int64_t batches : {count, 3 * count}) sizes.insert(divide_rounding_up(sequences, batches));
    }
  }
  return {sizes.begin(), sizes.end()};
}

}  // namespace

ImageLoad ImageLoad::of(const data::SampleSet& samples, int64_t index, bool shares_equal) {
  ImageLoad load;
  std::set<std::string> keys;
  for (const data::Image& image : samples.images(index)) {
    if (keys.insert(image.key).second || !shares_equal)
      load.add({image.patches(), image.patches(), image.grid.patches()});
  }
  return load;
}

ImageLoad ImageLoad::most_of(const data::SampleSet& samples) {
  ImageLoad most;
  for (int64_t index = 0; index < samples.size(); ++index) most.raise(of(samples, index, false));
  return most;
}

void ImageLoad::raise(const ImageLoad& other) {
  *this = {std::max(patches, other.patches), std::max(largest_image, other.largest_image),
           std::max(largest_tile, other.largest_tile)};
}

void ImageLoad::add(const ImageLoad& other) { raise(other.with_patches(patches + other.patches)); }

MeanSequence MeanSequence::of(const BatchShape& batch) {
  const auto each = [&](int64_t total) {
    return static_cast<double>(total) / static_cast<double>(std::max<int64_t>(1, batch.sequences));
  };
  return {each(batch.tokens), each(batch.targets), each(batch.distinct_tokens),
          static_cast<double>(batch.longest_document),
          batch.images.with_patches(std::llround(each(batch.images.patches)))};
}

MeanSequence MeanSequence::of(const data::SampleSet& samples, const std::vector<data::Sequence>& sequences,
                              bool shares_prompts) {
  BatchShape all{.tokens = samples.tokens(), .targets = samples.targets(), .sequences = std::ssize(sequences)};
  double weighted = 0;
  for (int64_t index = 0; index < samples.size(); ++index) {
    weighted += static_cast<double>(samples.length(index) * samples.longest_document(index));
    all.images.add(ImageLoad::of(samples, index, shares_prompts));
    if (shares_prompts) all.distinct_tokens += samples.length(index) - samples.repeated(index);
  }
  all.longest_document = std::llround(weighted / static_cast<double>(std::max<int64_t>(1, all.tokens)));
  return of(all);
}

BatchShape MeanSequence::times(int64_t sequences) const {
  const auto all = [&](double each) { return std::llround(each * static_cast<double>(sequences)); };
  return {.tokens = all(tokens),
          .targets = all(targets),
          .longest_document = std::llround(document),
          .sequences = sequences,
          .distinct_tokens = all(distinct_tokens),
          .images = images.with_patches(sequences * images.patches)};
}

BatchOptions batch_options(const config::Config& config, const backend::Machine& machine, int64_t vocab_size) {
  const int64_t ranks = machine.ranks;
  const int64_t sequences = config.sequences_per_update();
  BatchOptions options{.sizes = micro_batch_sizes(sequences, ranks, config.micro_batch_size),
                       .head_chunk = backend::traits_of(machine.device).head_chunk(vocab_size),
                       .starts_anywhere = ranks > 1,
                       .packs = config.sample_packing,
                       .has_pairs = config.data_kind() == config::DataKind::pairs,
                       .targets_prompts = config.trains_on_prompts(),
                       .shares_prompts = config.shares_prompts()};
  if (!config.has_rollouts()) return options;
  options.new_tokens = config.trl.max_completion_length;
  if (sequences == config.global_batch_size)
    options.group = config.trl.completions_with_same_prompt();  // Minibatches mix them.
  return options;
}

int64_t prompts_among(int64_t sequences, int64_t group, bool starts_anywhere) {
  if (!starts_anywhere && (sequences % group == 0 || group % sequences == 0))
    return divide_rounding_up(sequences, group);
  return 1 + divide_rounding_up(sequences - 1, group);
}

int64_t cached_prompts(int64_t batch_size, int64_t group) {
  return std::min(batch_size, 2 * prompts_among(batch_size, group, true));
}

BatchShapes training_shapes(const data::SampleSet& samples, const data::BatchPlan& plan, const BatchOptions& options) {
  // Over more epochs than this, the longest sequences are likely to meet anyway.
  constexpr int64_t most_epochs_followed = 100;
  const int64_t steps = std::min(plan.steps(), most_epochs_followed * plan.steps_per_epoch());
  Survey survey(samples, plan.sequences(), options);
  for (int64_t step = 1; step <= steps; ++step) survey.add_step(plan.sequence_indices_of_step(step));
  if (steps < plan.steps()) survey.add_all_sequences(true);
  return survey.largest();
}

BatchShapes evaluation_shapes(const data::SequenceSet& set, const BatchOptions& options) {
  Survey survey(set.samples, set.sequences, options);
  survey.add_all_sequences(false);
  return survey.largest();
}

void raise_shapes(const BatchShapes& more, BatchShapes& shapes) {
  const auto computed = [](const BatchShape& it) { return it.distinct_tokens > 0 ? it.distinct_tokens : it.tokens; };
  for (const auto& [size, shape] : more) {
    BatchShape& raised = shapes[size];
    raised.images.raise(shape.images);
    if (raised.distinct_tokens + shape.distinct_tokens > 0)
      raised.distinct_tokens = std::max(computed(raised), computed(shape));
    for (const auto field : {&BatchShape::tokens, &BatchShape::targets, &BatchShape::head_chunk,
                             &BatchShape::longest_document, &BatchShape::sequences, &BatchShape::documents}) {
      raised.*field = std::max(raised.*field, shape.*field);
    }
  }
}

BatchShapes full_sequence_shapes(int64_t sequence_len, const BatchOptions& options) {
  constexpr int64_t most_tokens = std::numeric_limits<int32_t>::max();  // Keeps the plan's sums from overflowing.
  constexpr int64_t assumed_document_tokens = 64;  // On average, in a packed sequence whose samples are not known yet.
  const int64_t prompt = std::min(sequence_len, most_tokens);
  const int64_t document = std::min(prompt + std::min(options.new_tokens, most_tokens), most_tokens);
  const int64_t length = std::min((options.has_pairs ? 2 : 1) * document, most_tokens);
  BatchShapes shapes;
  for (const int64_t size : options.sizes) {
    const int64_t sequences = std::min(size, most_tokens / length);
    const int64_t targets = sequences * (options.new_tokens > 0 ? std::min(options.new_tokens, length) : length);
    const int64_t repeats = sequences - prompts_among(sequences, options.group, options.starts_anywhere);
    const int64_t documents_in_sequence = options.packs       ? divide_rounding_up(length, assumed_document_tokens)
                                          : options.has_pairs ? 2
                                                              : 1;
    shapes[size] = {.tokens = sequences * length,
                    .targets = targets,
                    .head_chunk = even_chunk_size(targets, options.head_chunk),
                    .longest_document = document,
                    .sequences = sequences,
                    .distinct_tokens = options.shares_prompts ? sequences * length - repeats * (prompt - 1) : 0,
                    .documents = sequences * documents_in_sequence,
                    .images = options.images.with_patches(sequences * options.images.patches)};
  }
  return shapes;
}

}  // namespace drover::plan
