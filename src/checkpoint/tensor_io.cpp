#include "checkpoint/tensor_io.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"

namespace drover {
namespace {

at::ScalarType scalar_type(FloatType type) {
  if (type == FloatType::float32) return at::kFloat;
  return type == FloatType::float16 ? at::kHalf : at::kBFloat16;
}

}  // namespace

at::Tensor read_tensor(const StoredTensor& stored) {
  at::Tensor tensor = at::empty(stored.shape, scalar_type(stored.type.value()));
  stored.file->read(stored.offset, tensor.data_ptr(), stored.bytes);
  return tensor;
}

void write_safetensors(const fs::path& path, const std::vector<TensorLayout>& tensors, const TensorProducer& produce) {
  AtomicFile file(path);
  file.write(safetensors_header(tensors));
  for (const TensorLayout& layout : tensors) {
    const at::Tensor value = produce(layout.name).to(at::kCPU, scalar_type(layout.type)).contiguous();
    TORCH_CHECK(value.sizes() == at::IntArrayRef(layout.shape), layout.name, " has the shape ", value.sizes());
    file.write(value.const_data_ptr(), value.nbytes());
  }
  file.commit();
}

void write_model_weights(const fs::path& folder, const std::vector<TensorLayout>& tensors,
                         const TensorProducer& produce, int64_t shard_bytes) {
  std::vector<std::vector<TensorLayout>> shards;
  int64_t total_bytes = 0;
  for (int64_t filled = 0; const TensorLayout& tensor : tensors) {
    if (shards.empty() || filled + tensor.bytes() > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += tensor.bytes();
    total_bytes += tensor.bytes();
  }
  if (shards.size() == 1) {
    write_safetensors(folder / "model.safetensors", tensors, produce);
    return;
  }

  Json index = {{"metadata", {{"total_size", total_bytes}}}};
  for (size_t number = 1; const std::vector<TensorLayout>& shard : shards) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", number++, shards.size());
    write_safetensors(folder / file, shard, produce);
    for (const TensorLayout& tensor : shard) index["weight_map"][tensor.name] = file;
  }
  write_json_file(folder / "model.safetensors.index.json", index);
}

}  // namespace drover
