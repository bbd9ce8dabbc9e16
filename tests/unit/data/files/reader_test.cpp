#include "data/files/dataset_reader.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/scratch.h"

namespace drover::data {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Texts = std::vector<std::string>;

class Reading : public ::testing::Test {
 protected:
  // "file:line=text" for each record.
  Texts read(config::DatasetConfig dataset) const {
    if (dataset.path != "json") dataset.path = folder.path() / dataset.path;
    const std::vector<DatasetPart> parts = find_data_files(dataset);
    DatasetReader reader(dataset, parts);
    Texts texts;
    while (const std::optional<Record> record = reader.next()) {
      texts.push_back(fs::path(record->place.str()).filename().string() + "=" + Fields(*record).text("text", ""));
    }
    return texts;
  }

  Texts read(const std::string& name, std::string_view content) const {
    folder.write(name, content);
    return read({.path = name});
  }

  std::string refusal(const config::DatasetConfig& dataset) const {
    return testing::input_error([&] { read(dataset); });
  }

  testing::ScratchFolder folder;
};

TEST_F(Reading, EverySpellingOfJsonGivesTheSameRecords) {
  struct Case {
    std::string layout;
    int first_line;
    int second_line;
  };
  const std::vector<Case> cases = {
      {"{0}\n{1}\n", 1, 2},
      {"{0}\n{1}", 1, 2},
      {"\xEF\xBB\xBF{0}\r\n{1}\r\n", 1, 2},
      {"{0}\r{1}\r", 1, 2},
      {"\n{0}\n \n\xEF\xBB\xBF{1}\n\n", 2, 4},
      {"[{0},{1}]", 1, 1},
      {"\xEF\xBB\xBF[\r\n  {0},\r\n  {1}\r\n]\r\n", 2, 3},
  };
  for (const auto& [layout, first_line, second_line] : cases) {
    const std::string content = fmt::format(fmt::runtime(layout), R"({"text": "}{\"\\", "other": [{}, {}]})",
                                            "{\n\t\"text\": \"\\u00e9\\ud83d\\ude00\xE2\x80\xA8\\n\"\n}");
    for (const std::string name : {"a.jsonl", "a.json", "a.txt", "a.csv", "a"}) {
      EXPECT_THAT(read(name, content), ElementsAre(fmt::format("{}:{}=}}{{\"\\", name, first_line),
                                                   fmt::format("{}:{}=é😀\xE2\x80\xA8\n", name, second_line)))
          << content;
    }
  }
}

TEST_F(Reading, ANumberKeepsItsSpellingAsText) {
  for (const std::string value : {"7", "-7", "1.50", "1e3", "123456789012345678901234567890", "true"}) {
    EXPECT_THAT(read("a.jsonl", "{\"text\": " + value + "}\n{\"text\": \"007\"}"),
                ElementsAre("a.jsonl:1=" + value, "a.jsonl:2=007"));
  }
}

TEST_F(Reading, ARecordMayBeLargerThanABlock) {
  const std::string text(200'000, 'x');
  EXPECT_THAT(read("a.jsonl", "{\"text\": \"" + text + "\"}\n{\"text\": \"y\"}"),
              ElementsAre("a.jsonl:1=" + text, "a.jsonl:2=y"));
}

TEST_F(Reading, ATextFileIsOneDocument) {
  EXPECT_THAT(read("a.txt", "\xEF\xBB\xBF[1] one\r\n\r\ntwo\rthree "), ElementsAre("a.txt:1=[1] one\n\ntwo\nthree "));
}

TEST_F(Reading, AStatedKindWinsOverNameAndContent) {
  const fs::path file = folder.write("a.jsonl", R"({"text": "x"})");
  EXPECT_THAT(read({.path = "a.jsonl", .ds_type = config::DatasetFileType::text}),
              ElementsAre(R"(a.jsonl:1={"text": "x"})"));
  EXPECT_THAT(read({.path = "json", .data_files = {file}}), ElementsAre("a.jsonl:1=x"));
  folder.write("a.txt", "prose");
  EXPECT_THAT(refusal({.path = "a.txt", .ds_type = config::DatasetFileType::json}),
              HasSubstr("a.txt:1: expected a record"));
}

TEST_F(Reading, FindsFilesInFoldersAndByPattern) {
  folder.write("set/b.jsonl", "{\"text\": \"2\"}\n{\"text\": \"3\"}");
  folder.write("set/a.txt", "1");
  folder.write("set/README.md", "about");
  folder.write("set/.hidden.txt", "hidden");
  EXPECT_THAT(read({.path = "set"}), ElementsAre("a.txt:1=1", "b.jsonl:1=2", "b.jsonl:2=3"));
  EXPECT_THAT(read({.path = "set/*.txt"}), ElementsAre("a.txt:1=1"));
  EXPECT_THAT(read({.path = "set", .data_files = {"b.*", "a.txt"}, .skip = 1, .max_samples = 2}),
              ElementsAre("b.jsonl:2=3", "a.txt:1=1"));

  folder.write("set/test.jsonl", "");
  EXPECT_THAT(refusal({.path = "set"}), HasSubstr("mixes \"test.jsonl\""));
  EXPECT_THAT(refusal({.path = "set/b.jsnol"}), AllOf(HasSubstr("Did you mean"), HasSubstr("b.jsonl")));
  EXPECT_THAT(refusal({.path = "set/a.txt", .data_files = {"b.jsonl"}}), HasSubstr("`path` is a file"));
  EXPECT_THAT(refusal({.path = "json"}), HasSubstr("Add `data_files`"));
}

TEST_F(Reading, ABadRecordIsNamedByItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"text": "cut)", "the line is cut off inside a string"},
      {R"({"text": "x")", "the record is cut off"},
      {R"({"text": "x",})", "the record is not valid JSON"},
      {R"({'text': 'x'})", "the record is not valid JSON"},
      {R"({"text": None})", "the record is not valid JSON"},
      {R"({"text": "x", "other": [1 2]})", "the record is not valid JSON"},
      {R"({"text": "\ud83d"})", "the record is not valid JSON (a string has a bad \\ escape"},
      {"{\"text\": \"a\tb\"}", "the record is not valid JSON (a string has a raw tab"},
      {"{\"text\": \"caf\xE9\"}", "the text is not valid UTF-8"},
      {R"({"text": "x", "text": "y"})", "the record has the key \"text\" twice"},
      {"{\"text\": " + std::string(100'000, '[') + std::string(100'000, ']') + "}", "the record nests deeper"},
      {R"(["x"])", "expected a record in {braces}"},
      {R"({"txet": "x"})", "the record has no field `text`; it has \"txet\""},
      {R"({"text": NaN})", "`text` of the record is null"},
      {R"({"text": ["x"]})", "`text` of the record is a list"},
  };
  for (const auto& [line, problem] : cases) {
    folder.write("a.jsonl", fmt::format("{0}\n{1}\n{0}\n{0}\n", R"({"text": "good"})", line));
    EXPECT_THAT(refusal({.path = "a.jsonl"}), HasSubstr("a.jsonl:2: " + problem));
  }
}

TEST_F(Reading, ABadFileIsNamedWithItsCause) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.json", "[\n{\"text\": \"x\"},\n", "a.json:3: the file is cut off"},
      {"a.json", "[{\"text\": \"x\"}\n{\"text\": \"y\"}]", "a.json:2: expected a comma"},
      {"a.json", "[{\"text\": \"x\"}]\n[]", "a.json:2: expected the end of the file"},
      {"a.json", "\xFF\xFE[\0]"s, "is not valid UTF-16LE (it is cut off)"},
      {"a.json", "[\0{\0"s, "UTF-16 without a byte order mark"},
      {"a.jsonl", "\x1F\x8B\x08", "is not valid gzip (it is cut off)"},
      {"a.jsonl", "version https://git-lfs", "git lfs pull"},
      {"a.txt", "one\ntwo\ncaf\xE9\n", "a.txt:3: the text is not valid UTF-8"},
      {"a.txt", "the first line of text\n\0"s, "a.txt:2: the text has a zero byte"},
  };
  for (const auto& [name, content, problem] : cases) {
    folder.write(name, content);
    EXPECT_THAT(refusal({.path = name}), HasSubstr(problem));
  }
}

}  // namespace
}  // namespace drover::data
