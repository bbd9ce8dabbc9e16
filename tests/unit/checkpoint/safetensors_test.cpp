#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <gmock/gmock.h>

#include "checkpoint/files/tensor_io.h"
#include "support/scratch.h"

namespace drover::checkpoint {
namespace {

using ::testing::HasSubstr;

std::string file_of(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data_bytes, 0);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(": {"dtype": "F32", "shape": )" + shape + R"(, "data_offsets": )" + offsets + "}";
}

TEST(Safetensors, ADamagedFileIsNamedWithItsCause) {
  const std::string first = entry("a", "[2]", "[0, 8]");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "too short"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {std::string(16, '\x7F'), "header claims"},
      {file_of("[]", 0), "not a JSON object"},
      {file_of(R"({"a": 1})", 0), "malformed"},
      {file_of("{" + entry("a", "[-2]", "[0, 8]") + "}", 8), "malformed"},
      {file_of("{" + entry("a", "[3]", "[0, 8]") + "}", 8), "does not fit"},
      {file_of("{" + entry("a", "[4294967296, 4294967296]", "[0, 0]") + "}", 0), "does not fit"},
      {file_of("{" + first + "}", 7), "should have"},
      {file_of("{" + first + ", " + entry("b", "[2]", "[4, 12]") + "}", 12), "overlap or leave a hole"},
      {file_of("{" + first + ", " + entry("b", "[2]", "[12, 20]") + "}", 20), "overlap or leave a hole"},
  };
  const testing::ScratchFolder folder;
  for (const auto& [content, cause] : cases) {
    const fs::path path = folder.write("model.safetensors", content);
    const std::string message = testing::input_error([&] { open_safetensors(path); });
    EXPECT_THAT(message, HasSubstr("model.safetensors: "));
    EXPECT_THAT(message, HasSubstr(cause));
  }
}

TensorSource held(const TensorLayout& layout, const at::Tensor& value, bool transposed = false) {
  return {layout, transposed, [value](const BlockVisitor& visit) {
            visit({0, 0, value.slice(0, 0, 1)});
            visit({1, 0, value.slice(0, 1).slice(1, 0, 2)});
            visit({1, 2, value.slice(0, 1).slice(1, 2)});
          }};
}

TEST(Safetensors, AMatrixInSeveralBlocksIsWrittenAndReadEitherWayRound) {
  const testing::ScratchFolder folder;
  const at::Tensor value = at::arange(1501 * 1000, at::kFloat).view({1501, 1000});
  write_safetensors(folder.path() / "file",
                    {held({"plain", {1501, 1000}}, value), held({"turned", {1000, 1501}}, value, true)});
  const StoredTensors stored = open_safetensors(folder.path() / "file");
  EXPECT_TRUE(read_rows(stored.at("plain"), 0, 1501).equal(value));
  EXPECT_TRUE(read_rows(stored.at("turned"), 0, 1000).equal(value.t()));
  EXPECT_TRUE(read_rows(stored.at("turned"), 700, 90, true).equal(value.narrow(0, 700, 90)));
}

TEST(Safetensors, LargeModelsAreWrittenInShardsAndReadBack) {
  const testing::ScratchFolder folder;
  const auto value_of = [](const std::string& name) { return at::full({2, 3}, static_cast<float>(name.size())); };
  const std::vector<TensorLayout> layouts = {
      {"a", {2, 3}, FloatType::float32}, {"bb", {2, 3}, FloatType::bfloat16}, {"ccc", {2, 3}, FloatType::float16}};
  std::vector<TensorSource> sources;
  sources.reserve(layouts.size());
  for (const TensorLayout& layout : layouts) sources.push_back(held(layout, value_of(layout.name)));
  write_model_weights(folder.path(), sources, {}, 24);

  const StoredTensors stored = open_model_weights(folder.path());
  ASSERT_EQ(stored.size(), 3);
  EXPECT_EQ(stored.at("ccc").file->path().filename(), "model-00002-of-00002.safetensors");
  for (const TensorLayout& layout : layouts) {
    EXPECT_EQ(stored.at(layout.name).type, layout.type);
    EXPECT_TRUE(read_rows(stored.at(layout.name), 0, 2).to(at::kFloat).equal(value_of(layout.name)));
  }
}

}  // namespace
}  // namespace drover::checkpoint
