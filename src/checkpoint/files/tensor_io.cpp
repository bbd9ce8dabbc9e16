#include "checkpoint/files/tensor_io.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <array>
#include <numeric>

#include "base/json.h"
#include "base/range.h"
#include "checkpoint/files/encoded_tensors.h"
#include "checkpoint/files/shared_file.h"

namespace drover::checkpoint {
namespace {

at::ScalarType scalar_type(FloatType type) {
  return std::array{at::kFloat, at::kHalf, at::kBFloat16, at::kByte}[static_cast<size_t>(type)];
}

int64_t row_size_of(const std::vector<int64_t>& shape) {
  return shape.empty() ? 1 : std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
}

// Where `block` lies in a file whose tensor starts at `start`. It is contiguous, and placed as in the file.
Extent extent_of(uint64_t start, int64_t columns, const Block& block) {
  const uint64_t element = block.values.element_size();
  const uint64_t offset = start + (block.first_row * columns + block.first_column) * element;
  if (block.values.dim() == 1 || block.values.size(1) == columns) return {offset, block.values.nbytes()};
  return {offset, block.values.size(1) * element, static_cast<uint64_t>(block.values.size(0)), columns * element};
}

}  // namespace

at::Tensor read_rows(const StoredTensor& stored, int64_t first, int64_t rows, bool transposed) {
  if (stored.encoded) return decode_rows(stored, {first, rows});
  std::vector<int64_t> shape = stored.shape.empty() ? std::vector<int64_t>{1} : stored.shape;
  if (shape.size() > 2) shape = {shape[0], row_size_of(shape)};
  shape.at(transposed ? 1 : 0) = rows;
  const Block block{transposed ? 0 : first, transposed ? first : 0, at::empty(shape, scalar_type(stored.type.value()))};
  const Extent extent = extent_of(stored.offset, row_size_of(stored.shape), block);
  for (uint64_t run = 0; run < extent.runs; ++run) {
    stored.file->read(extent.offset + run * extent.stride,
                      static_cast<char*>(block.values.data_ptr()) + run * extent.run_bytes, extent.run_bytes);
  }
  return transposed ? block.values.t() : block.values;
}

TensorSource source_of(const std::string& name, const StoredTensor& stored) {
  const auto for_each_block = [stored](const BlockVisitor& visit) {
    const int64_t rows = stored.shape.empty() ? 1 : stored.shape[0];
    const int64_t step = rows_per_chunk(rows, row_size_of(stored.shape));
    for (int64_t first = 0; first < rows; first += step)
      visit({first, 0, read_rows(stored, first, std::min(step, rows - first))});
  };
  return {{name, stored.shape, stored.type.value()}, false, for_each_block};
}

TensorSource copy_of(const std::string& name, const StoredTensor& stored, bool is_in_charge) {
  StoredTensor flat = stored;
  flat.type = stored.encoded ? stored.type : FloatType::byte;
  flat.shape = stored.encoded ? std::vector{stored.encoded->rows, stored.encoded->columns}
                              : std::vector{static_cast<int64_t>(stored.bytes)};
  TensorSource source = source_of(name, flat);
  source.layout.keeps_type = true;
  source.layout.copy_of = stored;
  if (!is_in_charge || stored.bytes == 0) source.for_each_block = [](const BlockVisitor&) {};
  return source;
}

void write_safetensors(const fs::path& path, const std::vector<TensorSource>& tensors, const comm::Group& writers) {
  std::vector<TensorLayout> layouts;
  std::ranges::transform(tensors, std::back_inserter(layouts), &TensorSource::layout);
  const std::string header = safetensors_header(layouts);
  const bool is_shared = writers.size() > 1;
  if (writers.leads()) {
    // It has its full size before others open it: over NFS, a write past the end would zero the rest of its page.
    SharedFile file(path, WritableFile::Start::empty, is_shared);
    file.write({0, header.size()}, header.data());
    uint64_t bytes = header.size();
    for (const TensorLayout& layout : layouts) bytes += layout.bytes();
    file.file().reserve(bytes);
  }
  writers.barrier();

  SharedFile file(path, WritableFile::Start::as_it_is, is_shared);
  for (uint64_t start = header.size(); const TensorSource& tensor : tensors) {
    tensor.for_each_block([&](const Block& block) {
      Block filed = tensor.transposed ? Block{block.first_column, block.first_row, block.values.t()} : block;
      filed.values = filed.values.to(at::kCPU, scalar_type(tensor.layout.type)).contiguous();
      file.write(extent_of(start, tensor.columns.value_or(row_size_of(tensor.layout.shape)), filed),
                 filed.values.const_data_ptr());
    });
    start += tensor.layout.bytes();
  }
  file.file().sync();
  writers.barrier();
  // A checkpoint's checksums are taken from the file, and must not vouch for damage.
  file.verify();
  writers.barrier();
}

void write_model_weights(const fs::path& folder, const std::vector<TensorSource>& tensors, const comm::Group& writers,
                         int64_t shard_bytes) {
  std::vector<std::vector<TensorSource>> shards;
  int64_t total_bytes = 0;
  for (int64_t filled = 0; const TensorSource& tensor : tensors) {
    const int64_t bytes = tensor.layout.bytes();
    if (shards.empty() || filled + bytes > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += bytes;
    total_bytes += bytes;
  }
  if (shards.size() == 1) {
    write_safetensors(folder / "model.safetensors", tensors, writers);
    return;
  }

  Json index = {{"metadata", {{"total_size", total_bytes}}}};
  for (size_t number = 1; const std::vector<TensorSource>& shard : shards) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", number++, shards.size());
    write_safetensors(folder / file, shard, writers);
    for (const TensorSource& tensor : shard) index["weight_map"][tensor.layout.name] = file;
  }
  if (writers.leads()) write_json_file(folder / "model.safetensors.index.json", index);
}

}  // namespace drover::checkpoint
