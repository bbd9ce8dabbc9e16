// The format is a few protobuf fields in TFRecord frames, which is less than a library for either would be.
#include "train/report/tensorboard.h"

#include <fmt/format.h>

#include <bit>
#include <chrono>

#include "base/json.h"

namespace drover::train {
namespace {

constexpr const char* ending = ".drover";

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (; bytes > 0; --bytes, value >>= 8) text += static_cast<char>(value);
  return text;
}

std::string varint(uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

enum Encoding { whole = 0, double_bits = 1, sized = 2, float_bits = 5 };

std::string field(uint64_t number, Encoding encoding, const std::string& content) {
  return varint(number << 3 | encoding) + (encoding == sized ? varint(content.size()) : "") + content;
}

// With its masked CRC-32C.
std::string sealed(const std::string& bytes) {
  uint32_t sum = ~0U;
  for (const char byte : bytes) {
    sum ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ ((sum & 1) != 0 ? 0x82F63B78U : 0);
  }
  return bytes + little_endian(std::rotr(~sum, 15) + 0xA282EAD8U, 4);
}

}  // namespace

void EventFile::remove_from(const fs::path& run_folder) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(run_folder / "runs", absent)) {
    if (entry.path().extension() == ending) fs::remove(entry);
  }
}

EventFile::EventFile(const fs::path& run_folder, const std::vector<Json>& earlier)
    : path_(run_folder / "runs" / fmt::format("events.out.tfevents.{:.6f}{}", seconds_since_1970(), ending)) {
  remove_from(run_folder);
  make_folders(path_.parent_path());
  stream_.open(path_, std::ios::binary);
  double seconds_ago = 0;
  for (const Json& line : earlier) seconds_ago += line.value("step_time", 0.0);
  write(0, seconds_ago, field(3, sized, "brain.Event:2"));
  write(0, seconds_ago,
        field(7, sized, field(1, whole, varint(1))));  // A start, at which a running TensorBoard forgets.
  for (const Json& line : earlier) add(line, seconds_ago -= line.value("step_time", 0.0));
}

void EventFile::add(const Json& line, double seconds_ago) {
  std::string summary;
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number()) continue;
    const std::string tag = name.starts_with("eval_") ? "eval/" + name.substr(5) : "train/" + name;
    const std::string number = little_endian(std::bit_cast<uint32_t>(value.get<float>()), 4);
    summary += field(1, sized, field(1, sized, tag) + field(2, float_bits, number));
  }
  write(line.at("step"), seconds_ago, field(5, sized, summary));
}

void EventFile::write(int64_t step, double seconds_ago, const std::string& content) {
  const std::string time = little_endian(std::bit_cast<uint64_t>(seconds_since_1970() - seconds_ago), 8);
  const std::string event = field(1, double_bits, time) + field(2, whole, varint(step)) + content;
  if (!(stream_ << sealed(little_endian(event.size(), 8)) << sealed(event) << std::flush))
    throw unwritable(path_, errno);
}

}  // namespace drover::train
