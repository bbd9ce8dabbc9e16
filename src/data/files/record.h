// One record of a data file, and access to its fields with errors that say what is there.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace drover::data {

constexpr size_t max_record_bytes = size_t{64} << 20;
InputError record_too_large(const Place& start, std::string_view remedy);

struct Record {
  Json fields;                 // An object, as parse_json gives it.
  Place place;                 // Where it starts.
  size_t bytes = 0;            // Its size in the file.
  bool is_plain_text = false;  // A text file's text in one field, so that its lines are the file's.
  // A large text file is one document in several records.
  bool opens_document = true;
  bool ends_document = true;
  // Filled in as it is encoded: the members of `fields` that were used, and what nothing read within them.
  mutable std::vector<const Json*> used;
  mutable std::map<std::string, Json> unread_within;
};

// A view of an object in a record. A field that is null counts as absent. All but `find` mark a record's field as used.
class Fields {
 public:
  explicit Fields(const Record& record) : Fields(record.fields, record.place, "the record") { record_ = &record; }
  // `subject` names the object in errors, as in "message 2". Throws InputError if it is no object.
  Fields(const Json& object, const Place& place, std::string subject);

  const Json* find(std::string_view name) const;
  const Json* use(std::string_view name) const;
  // `remedy` is for a field that is absent.
  const Json& get(std::string_view name, std::string_view remedy) const;
  const Json& list(std::string_view name, std::string_view remedy) const;
  std::string text(std::string_view name, std::string_view remedy) const;
  std::string text_or(std::string_view name, std::string_view fallback) const;
  // Reads true, false, 1 or 0.
  std::optional<bool> flag(std::string_view name) const;

  std::string names() const;  // For messages: "question", "answer".
  // An error that reads "`name` of SUBJECT `problem`".
  InputError bad_field(std::string_view name, std::string_view problem, std::string_view remedy) const;

 private:
  const Json& object_;
  const Place& place_;
  std::string subject_;
  const Record* record_ = nullptr;
};

// A value in a message: the start of a scalar, or the kind of anything else.
std::string describe(const Json& value);

}  // namespace drover::data
