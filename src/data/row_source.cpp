#include "data/row_source.h"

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

namespace drover {
namespace {

RowOptions pretraining_row_options(const Config& config, Packing packing) {
  const bool joins = config.pretraining_sample_concatenation;
  return {joins ? RowOptions::Cutting::full_rows : RowOptions::Cutting::samples, packing,
          !config.pretrain_multipack_attn};
}

DatasetType detect_type(const DatasetConfig& entry, const std::vector<DatasetPart>& parts) {
  if (entry.type == DatasetType::tokens) return entry.type;
  return settle_type(entry, first_record(entry, parts));
}

}  // namespace

int64_t window_bytes(const Config& config) {
  constexpr int64_t for_each_record = 2048;
  return std::min(config.streaming_multipack_buffer_size, int64_t{1} << 32) * for_each_record;
}

RowOptions training_row_options(const Config& config) {
  const Packing packing = choose_packing(config.sample_packing, config);
  return config.pretraining_dataset.empty() ? RowOptions{.packing = packing} : pretraining_row_options(config, packing);
}

bool RowSource::is_shuffled() const { return !options_.is_single_pass && RowOrder(context_.config).is_shuffled(); }

uint64_t RowSource::seed() const {
  const std::vector<DatasetConfig>& entries = context_.config.training_datasets();
  const auto found = std::ranges::find(entries, &entry_, [](const DatasetConfig& entry) { return &entry; });
  return RandomStream(context_.config.seed, "stream").bits(found - entries.begin());
}

RowWindow RowSource::next(StreamCursor& cursor) {
  StreamCursor moved = cursor;
  RowWindow window;
  watch_.around([&] { window = read(moved); });
  ::malloc_trim(0);  // What parsing left free would otherwise stay resident.
  if (!options_.is_single_pass) {
    std::vector<Row> rows = std::move(window.set.rows);
    const std::vector<int64_t> order =
        RowOrder(context_.config)
            .of(lengths_of(rows, window.set.samples), {seed(), static_cast<uint64_t>(moved.windows)});
    window.set.rows.clear();
    for (const int64_t row : order) window.set.rows.push_back(std::move(rows[row]));
  }
  ++moved.windows;
  if (window.ends_pass) {
    if (!moved.pass_has_samples) throw nothing_in_pass(moved);
    moved = {.pass = moved.pass + 1, .windows = moved.windows, .carry = std::move(moved.carry)};
  }
  cursor = std::move(moved);
  return window;
}

std::unique_ptr<RowSource> open_row_source(const DataContext& context, const DatasetConfig& entry, RowOptions options,
                                           std::optional<DatasetType> known_type) {
  std::vector<DatasetPart> parts = find_data_files(entry);
  const bool is_known = known_type && (entry.type == DatasetType::automatic || entry.type == known_type);
  const DatasetType type = is_known ? *known_type : detect_type(entry, parts);
  if (type == DatasetType::tokens) return open_shard_rows(context, entry, std::move(parts), options);
  return open_record_rows(context, entry, std::move(parts), type, options);
}

Tally read_one_pass(const DataContext& context, const DatasetConfig& entry, RowOptions options,
                    const std::function<bool(const RowWindow&)>& visit) {
  options.is_single_pass = true;
  const std::unique_ptr<RowSource> source = open_row_source(context, entry, options);
  constexpr double seconds_between_lines = 10;
  constexpr int64_t whole = 1'000'000;
  Progress progress(describe_files(source->parts()), whole, seconds_between_lines);
  Tally tally;
  int64_t tokens = 0;
  for (StreamCursor cursor; cursor.pass == 0;) {
    const RowWindow window = source->next(cursor);
    tally.add(window.tally);
    tokens += window.set.samples.tokens();
    progress.update(std::llround(window.share_read * whole), format_count(tokens) + " tokens");
    if (!visit(window)) break;
  }
  tally.log(context.config);
  return tally;
}

RowSet read_evaluation_rows(const DataContext& context, const DatasetConfig& entry,
                            std::optional<int64_t> allowed_tokens) {
  const Config& config = context.config;
  const Packing packing =
      config.eval_sample_packing.value_or(config.sample_packing) ? Packing::in_order : Packing::none;
  RowSet taken;
  const bool pretrains = entry.is_for_evaluation || !config.pretraining_dataset.empty();
  read_one_pass(
      context, entry, pretrains ? pretraining_row_options(config, packing) : RowOptions{.packing = packing},
      [&](const RowWindow& window) {
        const std::vector<int64_t> lengths = lengths_of(window.set.rows, window.set.samples);
        for (size_t row = 0; row < lengths.size(); ++row) {
          if (allowed_tokens && !taken.rows.empty() && taken.samples.tokens() + lengths[row] > *allowed_tokens)
            return false;
          taken.add_row(window.set.samples, window.set.rows[row]);
        }
        return !allowed_tokens || taken.rows.empty() || taken.samples.tokens() < *allowed_tokens;
      });
  return taken;
}

}  // namespace drover
