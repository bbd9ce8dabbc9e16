#include "data/stream_state.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "base/json.h"

namespace drover::data {
namespace {

constexpr const char* index_name = "stream.json";
constexpr const char* tokens_name = "stream.bin";

// In the order of DatasetType.
constexpr auto type_names =
    std::to_array<std::string_view>({"token_ids", "chat_template", "alpaca", "completion", "input_output", "pretrain",
                                     "tokens", "stepwise_supervised", "custom"});

// Calls `visit(name, number)` for each number of a lane.
void for_each_number(auto& lane, const auto& visit) {
  auto& position = lane.cursor.position;
  visit("rows_given", lane.sequences_given);
  visit("pass", lane.cursor.pass);
  visit("windows", lane.cursor.buffers);
  visit("pass_has_samples", lane.cursor.pass_has_samples);
  visit("part", position.part);
  visit("file", position.file);
  visit("offset", position.in_file.offset);
  visit("line", position.in_file.line);
  visit("file_records", position.file_records);
  visit("part_records", position.part_records);
  visit("records", position.records);
}

// Writes the tokens of sequences, and gives the JSON that describes them.
class SequenceWriter {
 public:
  explicit SequenceWriter(const fs::path& path) : file_(path) {}

  Json add(const SampleSet& samples, std::span<const Sequence> sequences) {
    Json described = Json::array();
    for (const Sequence& sequence : sequences) {
      Json& members = described.emplace_back(Json::array());
      for (const int64_t index : sequence) {
        const Sample sample = samples[index];
        const auto [file, is_new] = numbers_.emplace(sample.place.file, files_.size());
        if (is_new) files_.push_back(sample.place.file);
        members.push_back({sample.ids.size(), file->second, sample.place.line, sample.next});
        for (const std::span<const TokenId> tokens : {sample.ids, sample.labels}) {
          block_.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
        }
      }
      if (block_.size() >= 1 << 20) file_.write(std::exchange(block_, {}));
    }
    return described;
  }

  // Returns the names of the data files.
  Json commit() {
    file_.write(block_);
    file_.commit();
    return files_;
  }

 private:
  AtomicFile file_;
  std::string block_;
  std::vector<std::string> files_;
  std::map<std::string, size_t> numbers_;
};

class SequenceReader {
 public:
  SequenceReader(const fs::path& path, const Json& files) : file_(path), files_(files) {}

  SequenceSet read(const Json& described) {
    SequenceSet set;
    for (const Json& members : described) {
      Sequence& sequence = set.sequences.emplace_back();
      for (const Json& member : members) {
        const size_t length = member.at(0);
        std::vector<TokenId> tokens(2 * length);
        file_.read(offset_, tokens.data(), std::span(tokens).size_bytes());
        offset_ += std::span(tokens).size_bytes();
        sequence.push_back(set.samples.size());
        set.samples.add({std::span(tokens).first(length),
                         std::span(tokens).last(length),
                         {files_.at(member.at(1).get<size_t>()), member.at(2)},
                         member.at(3)});
      }
    }
    return set;
  }

 private:
  RandomAccessFile file_;
  const Json& files_;
  uint64_t offset_ = 0;
};

}  // namespace

void write_stream_state(const StreamState& state, const fs::path& folder) {
  SequenceWriter sequences(folder / tokens_name);
  Json index = {{"upcoming", sequences.add(state.upcoming.samples, state.upcoming.sequences)}};
  for (const StreamState::Lane& lane : state.lanes) {
    Json entry = {{"type", type_names.at(static_cast<size_t>(lane.type))}};
    for_each_number(lane, [&](const char* name, auto number) { entry[name] = number; });
    Sequence carried(lane.cursor.carry.size());
    std::iota(carried.begin(), carried.end(), 0);
    entry["carry"] = sequences.add(lane.cursor.carry, {&carried, 1});
    entry["buffer"] = sequences.add(lane.buffer.samples, std::span(lane.buffer.sequences).subspan(lane.next_sequence));
    index["datasets"].push_back(std::move(entry));
  }
  index["files"] = sequences.commit();
  write_file(folder / index_name, json_line(index) + "\n");
}

std::optional<StreamState> read_stream_state(const fs::path& folder) {
  if (!fs::exists(folder / index_name)) return std::nullopt;
  const Json index = Json::parse(read_file(folder / index_name));  // No limit on size may bar a resume.
  SequenceReader sequences(folder / tokens_name, index.at("files"));
  StreamState state{.upcoming = sequences.read(index.at("upcoming"))};
  for (const Json& entry : index.at("datasets")) {
    StreamState::Lane& lane = state.lanes.emplace_back();
    lane.type = static_cast<config::DatasetType>(std::ranges::find(type_names, entry.at("type").get<std::string>()) -
                                                 type_names.begin());
    for_each_number(lane, [&](const char* name, auto& number) { entry.at(name).get_to(number); });
    lane.cursor.carry = sequences.read(entry.at("carry")).samples;
    lane.buffer = sequences.read(entry.at("buffer"));
  }
  return state;
}

}  // namespace drover::data
