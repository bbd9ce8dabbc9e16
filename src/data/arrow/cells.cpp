#include "data/arrow/cells.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include <arrow/util/base64.h>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace drover::data {
namespace {

constexpr int max_depth = 128;

// As parse_json holds a number that is not a plain integer.
Json spelt_number(std::string_view spelling) { return Json::binary({spelling.begin(), spelling.end()}); }

Json real_number(double value) {
  if (std::isnan(value)) return nullptr;
  if (std::isinf(value)) return spelt_number(value > 0 ? "Infinity" : "-Infinity");
  return spelt_number(Json(value).dump());
}

class CellReader {
 public:
  explicit CellReader(size_t& bytes) : bytes_(bytes) {}

  Json read(const arrow::Array& array, int64_t index, int depth) {
    if (depth > max_depth) throw std::runtime_error("a value nests too deeply");
    bytes_ += 4;
    if (array.IsNull(index)) return nullptr;
    switch (array.type_id()) {
      case arrow::Type::BOOL:
        return value<arrow::BooleanArray>(array, index);
      case arrow::Type::INT8:
        return integer<arrow::Int8Array>(array, index);
      case arrow::Type::INT16:
        return integer<arrow::Int16Array>(array, index);
      case arrow::Type::INT32:
        return integer<arrow::Int32Array>(array, index);
      case arrow::Type::INT64:
        return integer<arrow::Int64Array>(array, index);
      case arrow::Type::UINT8:
        return integer<arrow::UInt8Array>(array, index);
      case arrow::Type::UINT16:
        return integer<arrow::UInt16Array>(array, index);
      case arrow::Type::UINT32:
        return integer<arrow::UInt32Array>(array, index);
      case arrow::Type::UINT64:
        return integer<arrow::UInt64Array>(array, index);
      case arrow::Type::HALF_FLOAT:
        return real_number(arrow::util::Float16::FromBits(value<arrow::HalfFloatArray>(array, index)).ToDouble());
      case arrow::Type::FLOAT:
        return real_number(value<arrow::FloatArray>(array, index));
      case arrow::Type::DOUBLE:
        return real_number(value<arrow::DoubleArray>(array, index));
      case arrow::Type::STRING:
      case arrow::Type::BINARY:
        return text<arrow::BinaryArray>(array, index);
      case arrow::Type::LARGE_STRING:
      case arrow::Type::LARGE_BINARY:
        return text<arrow::LargeBinaryArray>(array, index);
      case arrow::Type::STRING_VIEW:
      case arrow::Type::BINARY_VIEW:
        return text<arrow::BinaryViewArray>(array, index);
      case arrow::Type::LIST:
        return list<arrow::ListArray>(array, index, depth);
      case arrow::Type::LARGE_LIST:
        return list<arrow::LargeListArray>(array, index, depth);
      case arrow::Type::FIXED_SIZE_LIST:
        return list<arrow::FixedSizeListArray>(array, index, depth);
      case arrow::Type::LIST_VIEW:
        return list<arrow::ListViewArray>(array, index, depth);
      case arrow::Type::LARGE_LIST_VIEW:
        return list<arrow::LargeListViewArray>(array, index, depth);
      case arrow::Type::STRUCT:
        return members(static_cast<const arrow::StructArray&>(array), index, depth);
      case arrow::Type::MAP:
        return pairs(static_cast<const arrow::MapArray&>(array), index, depth);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return read(*coded.dictionary(), coded.GetValueIndex(index), depth + 1);
      }
      case arrow::Type::EXTENSION:
        return extension(static_cast<const arrow::ExtensionArray&>(array), index, depth);
      default: {
        const auto scalar = array.GetScalar(index);  // Dates, times and decimals.
        return scalar.ok() ? Json((*scalar)->ToString()) : Json::object();
      }
    }
  }

 private:
  template <typename Array>
  static decltype(std::declval<Array>().Value(0)) value(const arrow::Array& array, int64_t index) {
    return static_cast<const Array&>(array).Value(index);
  }

  template <typename Array>
  static Json integer(const arrow::Array& array, int64_t index) {
    const auto number = value<Array>(array, index);
    return std::in_range<int64_t>(number) ? Json(static_cast<int64_t>(number)) : spelt_number(std::to_string(number));
  }

  template <typename Array>
  Json text(const arrow::Array& array, int64_t index) {
    const std::string_view content = static_cast<const Array&>(array).GetView(index);
    bytes_ += content.size();
    if (!arrow::util::ValidateUTF8(content)) return {{"base64", arrow::util::base64_encode(content)}};
    return content;
  }

  template <typename Array>
  Json list(const arrow::Array& array, int64_t index, int depth) {
    const auto& lists = static_cast<const Array&>(array);
    const arrow::Array& values = *lists.values();
    Json items = Json::array();
    for (int64_t item = 0; item < lists.value_length(index); ++item) {
      items.push_back(read(values, lists.value_offset(index) + item, depth + 1));
    }
    return items;
  }

  Json members(const arrow::StructArray& array, int64_t index, int depth) {
    Json object = Json::object();
    for (int member = 0; member < array.num_fields(); ++member) {
      Json content = read(*array.field(member), index, depth + 1);
      if (!content.is_null()) object[array.type()->field(member)->name()] = std::move(content);
    }
    return object;
  }

  Json pairs(const arrow::MapArray& array, int64_t index, int depth) {
    Json object = Json::object();
    for (int64_t pair = array.value_offset(index); pair < array.value_offset(index + 1); ++pair) {
      const Json key = read(*array.keys(), pair, depth + 1);
      object[key.is_string() ? key.get<std::string>() : key.dump()] = read(*array.items(), pair, depth + 1);
    }
    return object;
  }

  // `datasets` stores values that differ in shape from row to row as JSON text.
  Json extension(const arrow::ExtensionArray& array, int64_t index, int depth) {
    Json stored = read(*array.storage(), index, depth + 1);
    if (array.extension_type()->extension_name() != "arrow.json" || !stored.is_string()) return stored;
    return Json::parse(stored.get_ref<const std::string&>(), [&](int inner, Json::parse_event_t, Json& parsed) {
      if (depth + inner > max_depth) throw std::runtime_error("a value nests too deeply");
      if (parsed.is_number_float()) parsed = real_number(parsed.get<double>());
      return true;
    });
  }

  size_t& bytes_;
};

}  // namespace

Json cell_as_json(const arrow::Array& array, int64_t index, size_t& bytes) {
  return CellReader(bytes).read(array, index, 1);
}

}  // namespace drover::data
