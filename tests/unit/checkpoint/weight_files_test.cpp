// Headers and indexes that are made to do harm.
#include <gmock/gmock.h>

#include "checkpoint/files/safetensors.h"
#include "support/scratch.h"

namespace drover::checkpoint {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

class WeightFiles : public ::testing::Test {
 protected:
  void write(const std::string& name, const std::string& header) const {
    const uint64_t length = header.size();
    folder.write(name, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
  }
  std::string error() const {
    return testing::input_error([&] { return open_model_weights(folder.path()); });
  }
  static std::string empty_tensor(const std::string& name, const std::string& shape = "[0]") {
    return "{\"" + name + R"(": {"dtype": "F32", "data_offsets": [0, 0], "shape": )" + shape + "}}";
  }

  testing::ScratchFolder folder;
};

TEST_F(WeightFiles, NestingIsLimited) {
  write("model.safetensors", R"({"__metadata__": )" + std::string(64, '[') + std::string(64, ']') + "}");
  EXPECT_THAT(error(), EndsWith("safetensors: its JSON nests deeper than 64. Fix the file, or download it again."));
}

TEST_F(WeightFiles, AZeroHidesNoOverflow) {
  write("model.safetensors", empty_tensor("a", "[0, 4294967296, 4294967296]"));
  EXPECT_THAT(error(), HasSubstr("the shape of `a` does not fit"));
  write("model.safetensors", empty_tensor("a", "[0, 7]"));
  EXPECT_EQ(open_model_weights(folder.path()).at("a").bytes, 0);
}

TEST_F(WeightFiles, AnIndexMustAgreeWithItsShards) {
  write("one", empty_tensor("a"));
  write("two", empty_tensor("b"));
  const std::pair<std::string, std::string> cases[] = {
      {R"({"a": "one", "b": "./one", "c": "absent"})", "has `a` in ./one and in another shard"},
      {R"({"b": "one"})", "puts `b` in one, which lacks it"},
      {R"({"a": "../one"})", "not a file in its folder"},
  };
  for (const auto& [map, problem] : cases) {
    folder.write("model.safetensors.index.json", R"({"weight_map": )" + map + "}");
    EXPECT_THAT(error(), HasSubstr(problem));
  }
}

TEST_F(WeightFiles, ALinkToItselfIsBadInput) {
  fs::create_symlink("model.safetensors", folder.path() / "model.safetensors");
  EXPECT_THAT(error(), HasSubstr("model.safetensors: cannot be read"));
}

}  // namespace
}  // namespace drover::checkpoint
