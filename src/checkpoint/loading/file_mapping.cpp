#include "checkpoint/loading/file_mapping.h"

namespace drover::checkpoint {
namespace {

bool is_written_stacked(const params::Parameter& parameter) {
  return parameter.file.stack && parameter.file.stack->is_written;
}

}  // namespace

std::vector<std::string> spellings_of(const std::string& name, const model::ModuleNames& names) {
  std::vector<std::string> all = {name};
  for (const auto& [part, other] : names.in_files) {
    if (const size_t at = name.find(part); at != std::string::npos)
      all.push_back(std::string(name).replace(at, part.size(), other));
  }
  return all;
}

StoredTensor slice_of_stack(const StoredTensor& stack, const params::Parameter& parameter) {
  const int64_t row_bytes = stack.shape.back() * bytes_per_element(stack.type.value());
  StoredTensor slice = stack;
  slice.shape = parameter.file_shape();
  slice.offset += parameter.file.stack.value().first_row * row_bytes;
  slice.bytes = slice.shape.front() * row_bytes;
  return slice;
}

std::optional<StoredTensor> find_written(const StoredTensors& tensors, const std::string& name,
                                         const params::Parameter& parameter) {
  const bool is_stacked = is_written_stacked(parameter);
  const auto found = tensors.find(is_stacked ? parameter.file.stack->name : name);
  if (found == tensors.end() || !found->second.type ||
      found->second.shape != (is_stacked ? parameter.file.stack->shape : parameter.file_shape()))
    return std::nullopt;
  return is_stacked ? slice_of_stack(found->second, parameter) : found->second;
}

void add_to_file(const std::string& name, const params::Parameter& parameter, FloatType type,
                 std::function<void(const BlockVisitor&)> for_each_block, std::vector<TensorSource>& tensors) {
  if (!is_written_stacked(parameter)) {
    const bool keeps_type = parameter.policy.is_exported_in_fp32;
    tensors.push_back({{name, parameter.file_shape(), keeps_type ? FloatType::float32 : type, keeps_type},
                       parameter.file.transposed,
                       std::move(for_each_block)});
    return;
  }
  const params::FileMapping::Stack& stack = *parameter.file.stack;
  auto tensor = std::ranges::find(tensors, stack.name, [](const TensorSource& it) { return it.layout.name; });
  if (tensor == tensors.end()) {
    tensor = tensors.insert(
        tensor,
        {{stack.name, stack.shape, type}, parameter.file.transposed, [](const BlockVisitor&) {}, stack.shape.back()});
  }
  tensor->for_each_block = [earlier = std::move(tensor->for_each_block), own = std::move(for_each_block),
                            first = stack.first_row, transposed = tensor->transposed](const BlockVisitor& visit) {
    earlier(visit);
    own([&](Block block) {
      (transposed ? block.first_column : block.first_row) += first;
      visit(block);
    });
  };
}

}  // namespace drover::checkpoint
