#include "base/json.h"

#include <gmock/gmock.h>

#include "base/progress.h"
#include "support/scratch.h"

namespace drover {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

class JsonFile : public ::testing::Test {
 protected:
  Json read(const std::string& text) const { return read_json_object(folder.write("config.json", text)); }
  std::string error_of(const std::string& text) const {
    return testing::input_error([&] { return read(text); });
  }

  testing::ScratchFolder folder;
};

TEST_F(JsonFile, GivesWhatTheLibraryGives) {
  const std::string text =
      R"({"z": 1, "a": [null, true, -2, 1.5, 18446744073709551615, "é\n", [], {}], "z": {"y": [1], "x": 2}, "": 3})";
  EXPECT_EQ(read(text).dump(), Json::parse(text).dump());
}

TEST_F(JsonFile, AMistakeIsGivenWithItsLine) {
  EXPECT_THAT(error_of("{\n\"a\": 1,\n}"), HasSubstr("config.json:3: is not valid JSON (syntax error"));
  EXPECT_THAT(error_of("{}\n{}"), HasSubstr("config.json:2: is not valid JSON"));
  EXPECT_THAT(error_of(""), HasSubstr("config.json:1: is not valid JSON"));
  EXPECT_THAT(error_of("{\n\"a\": 1e999}"), HasSubstr("config.json:2: holds a number too large"));
  EXPECT_THAT(testing::input_error([&] { return read_json_object(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(testing::input_error([&] { return read_json_object(folder.path() / "x"); }), HasSubstr("No such file"));
}

TEST_F(JsonFile, NestingIsLimited) {
  const auto nested = [](int depth) { return "{\n\"a\": " + std::string(depth, '[') + std::string(depth, ']') + "}"; };
  EXPECT_TRUE(read(nested(63)).contains("a"));
  EXPECT_TRUE(read(R"({"a": "\")" + std::string(100, '[') + "\"}").contains("a"));
  EXPECT_THAT(error_of(nested(64)),
              EndsWith("config.json:2: its JSON nests deeper than 64. Fix the file, or download it again."));
}

TEST_F(JsonFile, SizeIsLimited) {
  EXPECT_EQ(testing::input_error([] { return read_json_object("/dev/zero"); }),
            "/dev/zero: is too large to be a file of settings: the limit is 64 MiB. Fix the file, or download it "
            "again.");
}

TEST_F(JsonFile, ManyMembersAreReadQuickly) {
  std::string text = "{";
  for (int i = 0; i < 500'000; ++i) text += '"' + std::to_string(i) + "\": {},";
  const Stopwatch clock;
  EXPECT_EQ(read(text + "\"last\": 1}").size(), 500'001);
  EXPECT_LT(clock.seconds(), 20);  // Quadratic time would be many minutes.
}

}  // namespace
}  // namespace drover
