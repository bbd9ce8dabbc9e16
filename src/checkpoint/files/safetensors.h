// The safetensors format: reading and checking a header, and writing one. No tensor library is involved.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace drover::checkpoint {

constexpr const char* adapter_weights_file_name = "adapter_model.safetensors";

// No weight is a `byte`: that is for an optimizer's codes, and `type` is never set to it by reading a header.
enum class FloatType { float32, float16, bfloat16, byte };

int64_t bytes_per_element(FloatType type);
const char* torch_name(FloatType type);  // As config.json spells it.
std::optional<FloatType> float_type_named(std::string_view torch_name);

struct EncodedTensor;

struct StoredTensor {
  std::shared_ptr<const RandomAccessFile> file;
  std::string type_name;
  std::optional<FloatType> type;  // Unset for types that weights cannot have.
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // From the start of the file.
  uint64_t bytes = 0;
  bool keeps_type = false;  // As in TensorLayout.
  // Set if the files have it in a quantised format. The fields above then describe the decoded tensor, as if it were
  // alone in a file.
  std::shared_ptr<const EncodedTensor> encoded;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads only the header. Throws InputError unless its tensors tile the rest of the file exactly.
StoredTensors open_safetensors(const fs::path& path);

// The tensors of model.safetensors or, failing that, of the shards that model.safetensors.index.json names.
StoredTensors open_model_weights(const fs::path& folder);

struct TensorLayout {
  std::string name;
  std::vector<int64_t> shape;
  FloatType type = FloatType::float32;
  bool keeps_type = false;  // An export does not convert it. The file's metadata records that.
  // For a copy of any stored tensor, which is written as a vector of bytes: the header gets this one's type and shape.
  std::optional<StoredTensor> copy_of;

  int64_t bytes() const;
};

// All that comes before the data of `tensors`, which follows in their order.
std::string safetensors_header(const std::vector<TensorLayout>& tensors);

}  // namespace drover::checkpoint
