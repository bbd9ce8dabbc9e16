#include "checkpoint/loading/file_mapping.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "support/scratch.h"

namespace drover::checkpoint {
namespace {

// Writes each matrix of `values`, [2, 3, 4], as a parameter in two blocks. Gives the file's tensors.
StoredTensors write_stacked(const fs::path& path, const std::vector<params::Parameter>& parameters,
                            const at::Tensor& values) {
  std::vector<TensorSource> tensors;
  for (int64_t index = 0; const params::Parameter& parameter : parameters) {
    const auto for_each_block = [matrix = values[index++]](const BlockVisitor& visit) {
      visit({0, 0, matrix.slice(0, 0, 1)});
      visit({1, 0, matrix.slice(0, 1)});
    };
    add_to_file(parameter.name, parameter, FloatType::float32, for_each_block, tensors);
  }
  write_safetensors(path, tensors);
  return open_safetensors(path);
}

TEST(FileMapping, StackedMatricesAreWrittenAsOneTensorAndReadBack) {
  const testing::ScratchFolder folder;
  const at::Tensor values = at::arange(24, at::kFloat).view({2, 3, 4});
  for (const bool transposed : {false, true}) {
    const at::Tensor expected = transposed ? values.mT() : values;
    std::vector<params::Parameter> parameters;
    for (const int64_t index : {0, 1}) {
      const params::FileMapping::Stack stack{"all", expected.sizes().vec(), index * expected.size(1), true};
      parameters.push_back({.name = std::to_string(index), .shape = {3, 4}, .file = {transposed, 1, stack}});
    }
    const StoredTensors stored = write_stacked(folder.path() / "stacked.safetensors", parameters, values);
    ASSERT_EQ(stored.size(), 1);
    EXPECT_EQ(stored.at("all").shape, expected.sizes().vec());
    EXPECT_TRUE(read_rows(stored.at("all"), 0, 2).equal(expected.flatten(1)));
    EXPECT_TRUE(
        read_rows(find_written(stored, "1", parameters[1]).value(), 1, 2, transposed).equal(values[1].slice(0, 1)));
  }
}

}  // namespace
}  // namespace drover::checkpoint
