#include "base/json.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace drover {

Json read_json_object(const fs::path& path) {
  constexpr int max_depth = 256;  // Copying and printing recurse.
  constexpr std::string_view remedy = "Mend the file, or download it again";
  const std::string content = read_file(path);
  const std::string_view text = without_bom(content);
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > max_depth) throw InputError({path.string()}, fmt::format("nests deeper than {}", max_depth), remedy);
    return true;
  };
  Json value;
  try {
    value = Json::parse(text, limit_depth);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte > 0 ? error.byte - 1 : 0);
    const std::string_view what = error.what();
    throw InputError({path.string(), 1 + std::ranges::count(before, '\n')},
                     fmt::format("is not valid JSON ({})", what.substr(what.find(": ") + 2, 200)), remedy);
  } catch (const Json::out_of_range&) {
    throw InputError({path.string()}, "holds a number too large to read", remedy);
  }
  if (!value.is_object()) throw InputError({path.string(), 1}, "does not hold a JSON object", remedy);
  return value;
}

void write_json_file(const fs::path& path, const Json& value) { write_file(path, value.dump(2) + "\n"); }

}  // namespace drover
