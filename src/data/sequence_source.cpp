#include "data/sequence_source.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/words.h"
#include "data/batch_plan.h"
#include "data/format.h"

namespace drover::data {
namespace {

SequenceOptions pretraining_sequence_options(const config::DataConfig& config, Packing packing) {
  const bool joins = config.pretraining_sample_concatenation;
  return {joins ? SequenceOptions::Cutting::full_sequences : SequenceOptions::Cutting::samples, packing,
          !config.pretrain_multipack_attn};
}

config::DatasetType detect_type(const config::DatasetConfig& entry, const std::vector<DatasetPart>& parts) {
  if (entry.type == config::DatasetType::tokens) return entry.type;
  return settle_type(entry, first_record(entry, parts));
}

}  // namespace

int64_t buffer_bytes(const config::DataConfig& config) {
  constexpr int64_t for_each_record = 2048;
  return std::min(config.streaming_multipack_buffer_size, int64_t{1} << 32) * for_each_record;
}

SequenceOptions training_sequence_options(const config::Config& config) {
  const Packing packing = choose_packing(config.sample_packing, config);
  return config.pretraining_dataset.empty() ? SequenceOptions{.packing = packing}
                                            : pretraining_sequence_options(config, packing);
}

bool SequenceSource::is_shuffled() const {
  return !options_.is_single_pass && SequenceOrder(context_.config).is_shuffled();
}

uint64_t SequenceSource::seed() const {
  const std::vector<config::DatasetConfig>& entries = context_.config.training_datasets();
  const auto found = std::ranges::find(entries, &entry_, [](const config::DatasetConfig& entry) { return &entry; });
  return RandomStream(context_.config.seed, "stream").bits(found - entries.begin());
}

SequenceBuffer SequenceSource::next(StreamCursor& cursor) {
  StreamCursor moved = cursor;
  SequenceBuffer buffer;
  watch_.around([&] { buffer = read(moved); });
  ::malloc_trim(0);  // What parsing left free would otherwise stay resident.
  if (!options_.is_single_pass) {
    std::vector<Sequence> sequences = std::move(buffer.set.sequences);
    const std::vector<int64_t> order =
        SequenceOrder(context_.config)
            .of(lengths_of(sequences, buffer.set.samples), {seed(), static_cast<uint64_t>(moved.buffers)});
    buffer.set.sequences.clear();
    for (const int64_t sequence : order) buffer.set.sequences.push_back(std::move(sequences[sequence]));
  }
  ++moved.buffers;
  if (buffer.ends_pass) {
    if (!moved.pass_has_samples) throw nothing_in_pass(moved);
    moved = {.pass = moved.pass + 1, .buffers = moved.buffers, .carry = std::move(moved.carry)};
  }
  cursor = std::move(moved);
  return buffer;
}

std::unique_ptr<SequenceSource> open_sequence_source(const DataContext& context, const config::DatasetConfig& entry,
                                                     SequenceOptions options,
                                                     std::optional<config::DatasetType> known_type) {
  std::vector<DatasetPart> parts = find_data_files(entry);
  const bool is_known = known_type && (entry.type == config::DatasetType::automatic || entry.type == known_type);
  const config::DatasetType type = is_known ? *known_type : detect_type(entry, parts);
  if (type == config::DatasetType::tokens) return open_shard_sequences(context, entry, std::move(parts), options);
  return open_record_sequences(context, entry, std::move(parts), type, options);
}

Tally read_one_pass(const DataContext& context, const config::DatasetConfig& entry, SequenceOptions options,
                    const std::function<bool(const SequenceBuffer&)>& visit) {
  options.is_single_pass = true;
  const std::unique_ptr<SequenceSource> source = open_sequence_source(context, entry, options);
  constexpr double seconds_between_lines = 10;
  constexpr int64_t whole = 1'000'000;
  Progress progress(describe_files(source->parts()), whole, seconds_between_lines);
  Tally tally;
  int64_t tokens = 0;
  for (StreamCursor cursor; cursor.pass == 0;) {
    const SequenceBuffer buffer = source->next(cursor);
    tally.add(buffer.tally);
    tokens += buffer.set.samples.tokens();
    progress.update(std::llround(buffer.share_read * whole), format_count(tokens) + " tokens");
    if (!visit(buffer)) break;
  }
  tally.log(context.config);
  return tally;
}

SequenceSet read_evaluation_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                      std::optional<int64_t> allowed_tokens) {
  const config::Config& config = context.config;
  const Packing packing =
      config.eval_sample_packing.value_or(config.sample_packing) ? Packing::in_order : Packing::none;
  SequenceSet taken;
  const bool pretrains = entry.is_for_evaluation || !config.pretraining_dataset.empty();
  read_one_pass(context, entry,
                pretrains ? pretraining_sequence_options(config, packing) : SequenceOptions{.packing = packing},
                [&](const SequenceBuffer& buffer) {
                  const std::vector<int64_t> lengths = lengths_of(buffer.set.sequences, buffer.set.samples);
                  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
                    if (allowed_tokens && !taken.sequences.empty() &&
                        taken.samples.tokens() + lengths[sequence] > *allowed_tokens)
                      return false;
                    taken.add_sequence(buffer.set.samples, buffer.set.sequences[sequence]);
                  }
                  return !allowed_tokens || taken.sequences.empty() || taken.samples.tokens() < *allowed_tokens;
                });
  return taken;
}

}  // namespace drover::data
