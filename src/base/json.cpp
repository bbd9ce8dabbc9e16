#include "base/json.h"

#include "base/error.h"
#include "base/input_limits.h"

namespace drover {

Json read_json_object(const fs::path& path) {
  constexpr size_t max_mebibytes = 64;
  constexpr std::string_view remedy = "Fix the file, or download it again";
  const std::string content = read_file_within(path, max_mebibytes, "a file of settings", remedy);
  Json value = parse_json_file(without_bom(content), path);
  if (!value.is_object()) throw InputError({path.string(), 1}, "does not hold a JSON object", remedy);
  return value;
}

std::string json_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

void write_json_file(const fs::path& path, const Json& value) {
  write_file(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace drover
