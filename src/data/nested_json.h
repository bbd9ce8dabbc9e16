// Values that a table or a dataset stores as JSON inside a string.
#pragma once

#include "base/json.h"
#include "data/files/json_text.h"

namespace drover::data {

// Data that went through a table has empty text where a field is absent.
inline bool is_blank(const Json* value) {
  return value == nullptr || (value->is_string() && value->get_ref<const std::string&>().empty());
}

inline Json unpacked(const Json& value, const Place& place, std::string_view subject) {
  return value.is_string() ? parse_json(value.get_ref<const std::string&>(), place, subject) : value;
}

inline Json as_list(Json value) {
  if (value.is_array()) return value;
  Json list = Json::array();
  list.push_back(std::move(value));
  return list;
}

}  // namespace drover::data
