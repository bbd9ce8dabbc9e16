#include <gmock/gmock.h>

#include <numeric>

#include "base/digest.h"
#include "base/random.h"
#include "base/utf8.h"
#include "base/words.h"
#include "support/scratch.h"

namespace drover {
namespace {

using ::testing::HasSubstr;

TEST(Files, AnAbandonedWriteLeavesTheOldFileAndNothingElse) {
  const testing::ScratchFolder folder;
  const fs::path path = folder.write("file", "old");
  AtomicFile(path).write("new");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), fs::directory_iterator()), 1);
}

TEST(Files, AFileThatCannotBeReadIsNamed) {
  const testing::ScratchFolder folder;
  EXPECT_THAT(testing::input_error([&] { read_file(folder.path() / "absent"); }), HasSubstr("absent: cannot be read"));
  EXPECT_THAT(testing::input_error([&] { read_file(folder.path()); }), HasSubstr("Is a directory"));
}

TEST(Files, NamesStayInsideTheirFolder) {
  for (const char* name : {"a", "a/b", "a..b"}) EXPECT_TRUE(stays_inside_folder(name)) << name;
  for (const char* name : {"", "/a", "..", "a/../../b"}) EXPECT_FALSE(stays_inside_folder(name)) << name;
}

TEST(Digest, GivesThePublishedValueAndKeepsFieldsApart) {
  EXPECT_EQ(Digest().add("abc").hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_NE(Digest().add_field("ab").add_field("c").hex(), Digest().add_field("a").add_field("bc").hex());
}

TEST(Random, SeedPurposeAndKeysEachPickAnotherStream) {
  const uint64_t first = RandomStream(1, "a", {2, 3}).bits(0);
  EXPECT_EQ(RandomStream(1, "a", {2, 3}).bits(0), first);
  EXPECT_NE(RandomStream(2, "a", {2, 3}).bits(0), first);
  EXPECT_NE(RandomStream(1, "b", {2, 3}).bits(0), first);
  EXPECT_NE(RandomStream(1, "a", {3, 2}).bits(0), first);
}

TEST(Random, APermutationHasEachIndexOnce) {
  std::vector<int64_t> in_order(50);
  std::iota(in_order.begin(), in_order.end(), 0);
  const std::vector<int64_t> shuffled = RandomStream(1, "order").permutation(50);
  EXPECT_NE(shuffled, in_order);
  EXPECT_TRUE(std::ranges::is_permutation(shuffled, in_order));
}

TEST(Utf8, FindsOverlongSurrogateAndCutSequences) {
  EXPECT_TRUE(is_utf8("a\u00e9\u6771\U0001F642\uFFFD"));
  for (const char* text : {"a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80", "a\xE6\x9D", "a\x80"}) {
    EXPECT_EQ(find_broken_utf8(text), 1);
  }
}

TEST(Words, SuggestAndFormat) {
  EXPECT_EQ(edit_distance("warmup_stpes", "warmup_steps"), 1);
  EXPECT_EQ(nearest_name("up_prj", {"o_proj", "up_proj"}), "up_proj");
  EXPECT_EQ(format_count(1234567), "1,234,567");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(format_duration(185), "3m05s");
}

}  // namespace
}  // namespace drover
