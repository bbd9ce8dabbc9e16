#include "data/stream_plan.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "data/sequence_source.h"

namespace drover::data {
namespace {

constexpr int64_t bytes_per_token = 8;
constexpr int64_t bytes_per_byte_of_text = 2;

struct LanePlan {
  int64_t buffer_bytes = 0;
  int64_t mapped_bytes = 0;
};

LanePlan full_lane(const config::Config& config, const config::DatasetConfig& entry) {
  if (entry.type != config::DatasetType::tokens) return {bytes_per_byte_of_text * buffer_bytes(config)};
  return {bytes_per_token * (shard_buffer_tokens + config.sequence_len), MappedFile::most_resident};
}

// A file's size does not tell what it holds once it is unpacked. Stops when it gets to `most`.
int64_t bytes_of_records(const config::DatasetConfig& entry, const std::vector<DatasetPart>& parts, int64_t most) {
  constexpr int64_t for_each_record = 512;  // Its entry, its sequence and the tokens that a template adds.
  DatasetReader reader(entry, parts);
  int64_t bytes = 0;
  while (bytes < most) {
    const std::optional<Record> record = reader.next();
    if (!record) break;
    bytes += bytes_per_byte_of_text * static_cast<int64_t>(record->bytes) + for_each_record;
  }
  return bytes;
}

LanePlan plan_lane(const config::Config& config, const config::DatasetConfig& entry) {
  const LanePlan full = full_lane(config, entry);
  if (is_on_hub(entry)) return full;
  try {
    const std::vector<DatasetPart> parts = find_data_files(entry);
    int64_t stored = 0;
    for (const DataFile& file : all_files(parts)) stored += file.bytes;
    if (entry.type == config::DatasetType::tokens) {
      constexpr int64_t smallest_id_bytes = 2;
      return {std::min(full.buffer_bytes, stored / smallest_id_bytes * bytes_per_token),
              std::min(full.mapped_bytes, stored)};
    }
    if (bytes_per_byte_of_text * stored >= full.buffer_bytes) return full;
    const int64_t unfinished_sequence = bytes_per_token * config.sequence_len;
    return {std::min(full.buffer_bytes, bytes_of_records(entry, parts, full.buffer_bytes) + unfinished_sequence)};
  } catch (const InputError&) {
    return full;  // A plan needs no data, and a run reports this when it gets there.
  }
}

}  // namespace

StreamPlan plan_stream(const config::Config& config) {
  const double step =
      bytes_per_token * static_cast<double>(config.global_batch_size) * static_cast<double>(config.sequence_len);
  auto kept = static_cast<int64_t>(std::min(step, 1e15));
  int64_t largest = 0, mapped = 0;
  for (const config::DatasetConfig& entry : config.training_datasets()) {
    const LanePlan lane = plan_lane(config, entry);
    kept += lane.buffer_bytes;
    largest = std::max(largest, lane.buffer_bytes);
    mapped += lane.mapped_bytes;
  }
  // While a buffer is made, its samples are held twice, in a list that grows by doubling.
  return {kept, kept + 2 * largest + mapped};
}

}  // namespace drover::data
