#include "base/input_limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

namespace drover {
namespace {

constexpr std::string_view mend_the_file = "Fix the file, or download it again";

// The library's own builder searches an ordered object for each key that it adds, which is quadratic.
class JsonBuilder : public Json::json_sax_t {
 public:
  JsonBuilder(std::string_view text, const fs::path& path) : text_(text), path_(path), open_(1) {}

  Json take_root() { return std::move(open_[0].values[0]); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(Json::binary_t&) override { return false; }  // Text has none.
  bool start_array(size_t) override { return open(); }
  bool start_object(size_t) override { return open(); }
  bool end_array() override { return close(std::move(open_.back().values)); }

  // As in Python, a key that is written twice has its first place and its last value.
  bool key(std::string& name) override {
    Collection& object = open_.back();
    object.next = object.places.try_emplace(name, object.values.size()).first->second;
    return true;
  }

  bool end_object() override {
    Collection& object = open_.back();
    std::vector<const std::string*> names(object.values.size());
    for (const auto& [name, place] : object.places) names[place] = &name;
    Json::object_t members;
    members.reserve(names.size());
    for (size_t i = 0; i < names.size(); ++i) members.emplace_back(*names[i], std::move(object.values[i]));
    return close(std::move(members));
  }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    const std::string_view before = text_.substr(0, position > 0 ? position - 1 : 0);
    const Place place{path_.string(), 1 + std::ranges::count(before, '\n')};
    if (dynamic_cast<const Json::out_of_range*>(&error)) {
      throw InputError(place, "holds a number too large to read", mend_the_file);
    }
    const std::string_view what = error.what();
    throw InputError(place, fmt::format("is not valid JSON ({})", what.substr(what.find(": ") + 2, 200)),
                     mend_the_file);
  }

 private:
  struct Collection {
    Json::array_t values;
    std::map<std::string, size_t> places;  // Of an object's keys in `values`.
    size_t next = 0;                       // The place of the value that comes next.
  };

  bool add(Json value) {
    Collection& parent = open_.back();
    if (parent.next == parent.values.size()) parent.values.emplace_back();
    parent.values[parent.next++] = std::move(value);
    return true;
  }

  bool open() {
    open_.emplace_back();
    return true;
  }

  bool close(Json value) {
    open_.pop_back();
    return add(std::move(value));
  }

  std::string_view text_;
  const fs::path& path_;
  std::vector<Collection> open_;  // The first holds the root.
};

}  // namespace

std::string read_file_within(const fs::path& path, size_t mebibytes, std::string_view kind, std::string_view remedy) {
  std::ifstream file(path, std::ios::binary);
  std::string content;
  std::array<char, 1 << 14> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) {
    content.append(block.data(), file.gcount());
    if (content.size() <= mebibytes << 20) continue;
    throw InputError({path.string()}, fmt::format("is too large to be {}: the limit is {} MiB", kind, mebibytes),
                     remedy);
  }
  // A stream does not tell why it failed, and read_file does.
  return file.eof() ? std::move(content) : read_file(path);
}

void check_json_depth(std::string_view text, const Place& start) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += byte == '\\';
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > max_json_depth) {
      const int64_t line = start.line > 0 ? start.line + std::ranges::count(text.substr(0, at), '\n') : 0;
      throw InputError({start.file, line}, fmt::format("its JSON nests deeper than {}", max_json_depth), mend_the_file);
    }
  }
}

Json parse_json_file(std::string_view text, const fs::path& path) {
  check_json_depth(text, {path.string(), 1});
  JsonBuilder builder(text, path);
  Json::sax_parse(text, &builder);
  return builder.take_root();
}

}  // namespace drover
