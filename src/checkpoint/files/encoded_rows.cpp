// Reads rows of an encoded matrix into the layout that the parameter store and the kernels use.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <cstring>

#include "backend/ops/cpu_operations.h"
#include "checkpoint/files/encoded_tensors.h"
#include "checkpoint/files/tensor_io.h"

namespace drover::checkpoint {
namespace {

using kernels::Quantisation;

// Of the flattened tensor. Floats become fp32, and any other type is read as bytes.
at::Tensor read_elements(StoredTensor stored, int64_t first, int64_t end, bool as_bytes = false) {
  if (as_bytes || !stored.type) stored.type = FloatType::byte;
  stored.shape = {static_cast<int64_t>(stored.bytes) / bytes_per_element(*stored.type)};
  const at::Tensor elements = read_rows(stored, first, end - first);
  return stored.type == FloatType::byte ? elements : elements.to(at::kFloat);
}

// The scales that some rows need, as bytes or as fp32.
class BlockScales {
 public:
  BlockScales(const EncodedTensor& encoded, const Range& rows)
      : encoded_(encoded), layout_(encoded.kind, encoded.columns) {
    first_ = index_of(rows.first, 0);
    const int64_t end = index_of(rows.end() - 1, encoded.columns - 1) + 1;
    values_ = read_elements(encoded.scales, first_, end);
    if (!encoded.nested) return;
    const auto& [table, group_scales, group, offset] = *encoded.nested;
    const at::Tensor groups =
        read_elements(group_scales, first_ / group, (end - 1) / group + 1).repeat_interleave(group);
    values_ = read_elements(table, 0, 256)
                  .take(values_.to(at::kLong))
                  .mul_(groups.narrow(0, first_ % group, end - first_))
                  .add_(offset);
  }

  // NF4's blocks run through the flattened matrix. The others start with each row.
  int64_t phase_of(int64_t row, int64_t column) const {
    return (encoded_.kind == Quantisation::fp8 ? column : row * encoded_.columns + column) % layout_.block;
  }

  void write(int64_t row, int64_t column, int64_t block, uint8_t* out) const {
    const auto size = static_cast<int64_t>(values_.element_size());
    std::memcpy(out + kernels::BlockRow::scales + block * size,
                static_cast<const uint8_t*>(values_.const_data_ptr()) + (index_of(row, column) - first_) * size, size);
  }

 private:
  int64_t index_of(int64_t row, int64_t column) const {
    if (encoded_.kind != Quantisation::fp8) return (row * encoded_.columns + column) / layout_.block;
    const int64_t tile_row = row / encoded_.matrix_rows * divide_rounding_up(encoded_.matrix_rows, encoded_.tile_rows) +
                             row % encoded_.matrix_rows / encoded_.tile_rows;
    return tile_row * divide_rounding_up(encoded_.columns, encoded_.tile_columns) + column / encoded_.tile_columns;
  }

  const EncodedTensor& encoded_;
  kernels::BlockRow layout_;
  int64_t first_;
  at::Tensor values_;
};

// `first` counts codes from the start of `bytes`.
void copy_nibbles(const uint8_t* bytes, int64_t first, int64_t count, bool is_high_first, uint8_t* out) {
  if (!is_high_first && first % 2 == 0) {
    std::memcpy(out, bytes + first / 2, (count + 1) / 2);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    const uint8_t pair = bytes[(first + index) / 2];
    out[index / 2] |= (((first + index) % 2 == 0) == is_high_first ? pair / 16 : pair % 16) << (index % 2 * 4);
  }
}

}  // namespace

at::Tensor read_block_rows(const StoredTensor& stored, const Range& own_rows, const Range& columns) {
  const EncodedTensor& encoded = *stored.encoded;
  const int64_t width = encoded.columns;
  const Range rows{
      static_cast<int64_t>(stored.offset) / bytes_per_element(stored.type.value()) / width + own_rows.first,
      own_rows.count};
  const kernels::BlockRow layout(encoded.kind, columns.count);
  at::Tensor all = at::zeros({rows.count, layout.bytes}, at::kByte);
  if (rows.count == 0) return all;
  const int64_t per_byte = layout.has_nibbles ? 2 : 1, first_byte = rows.first * width / per_byte;
  const at::Tensor codes =
      read_elements(encoded.codes, first_byte, divide_rounding_up(rows.end() * width, per_byte), true);
  const BlockScales scales(encoded, rows);
  const auto* const from = codes.const_data_ptr<uint8_t>();
  auto* const to = all.data_ptr<uint8_t>();
#pragma omp parallel for
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    uint8_t* const out = to + (row - rows.first) * layout.bytes;
    const auto phase = static_cast<int32_t>(scales.phase_of(row, columns.first));
    std::memcpy(out, &phase, sizeof phase);
    std::memcpy(out + 4, &encoded.factor, sizeof encoded.factor);
    for (int64_t block = 0; block * layout.block - phase < columns.count; ++block)
      scales.write(row, columns.first + std::max<int64_t>(0, block * layout.block - phase), block, out);
    const int64_t first = row * width + columns.first - first_byte * per_byte;
    if (layout.has_nibbles) {
      copy_nibbles(from, first, columns.count, encoded.kind == Quantisation::bnb_nf4, out + layout.codes);
    } else {
      std::memcpy(out + layout.codes, from + first, columns.count);
    }
  }
  return all;
}

at::Tensor decode_rows(const StoredTensor& stored, const Range& rows) {
  const int64_t columns = stored.encoded->columns;
  at::Tensor values = at::empty({rows.count, columns}, at::kFloat);
  ops::make_cpu_operations()->dequantise(stored.encoded->kind, read_block_rows(stored, rows, {0, columns}), values);
  return values;
}

}  // namespace drover::checkpoint
