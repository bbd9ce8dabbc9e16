// The cells of Arrow's arrays as the values that a JSON record would have.
#pragma once

#include <arrow/type_fwd.h>

#include "base/json_fwd.h"

namespace drover::data {

// Adds about its size as text to `bytes`. A struct's null members are left out, since a table has them only because
// other rows do. Bytes that are not text, such as an image, become {"base64": ...}, which no format takes for text.
Json cell_as_json(const arrow::Array& array, int64_t index, size_t& bytes);

}  // namespace drover::data
