// What a row of the key table is, and how a table reads and writes a mapping.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "config/findings.h"
#include "config/value.h"

namespace drover::config {

struct Key;
using Table = std::vector<Key>;

// A type, tied to the variable that holds the key's value. The variable must outlive it.
struct Field {
  std::string type;  // For people: "whole number, at least 1".
  // Gets a value that is not empty. May throw InputError.
  std::function<void(const Value&, Findings&)> read;
  // Gives null for an unset variable. Absent if the key has no variable of its own.
  std::function<Value()> write;
  // The keys inside the value, if it has fixed ones.
  std::function<void(const std::function<void(const Table&)>& visit)> nested;
  bool keeps_empty_text = false;                 // Whether "" is a value, and not a way to leave the key unset.
  bool (*leaves_unset)(const Value&) = nullptr;  // Further ways to do that.
};

// What else a key needs before it can have an effect. Asked once the whole mapping is read.
struct Condition {
  std::string_view needs;  // "`adapter: lora`"
  std::function<bool()> holds;
  bool only_noted = false;  // Otherwise the key is refused while the condition fails.
  bool hides_key = false;   // Whether a key that is only noted then stays out of the resolved settings too.
};

// A key of one objective or technique is noted in any other run, and stays out of its resolved settings.
Condition used_by(std::string_view needs, std::function<bool()> holds);

struct Key {
  enum class Stance { applied, noted, refused };

  // Apart by spaces. For an applied key, its name and then its other spellings; otherwise any number of keys, in which
  // a `*` stands for any text.
  std::string_view names;
  Field field;               // A noted key may have one that only checks the value.
  std::string_view meaning;  // For a noted key the reason, for a refused key the remedy.
  Condition condition;
  Stance stance = Stance::applied;
  std::string_view idle_values;  // Of a refused key: those that ask for nothing, besides empty and false.
  std::string_view area;

  std::string_view name() const { return names.substr(0, names.find(' ')); }
};

Key noted(std::string_view names, std::string_view reason);
Key refused(std::string_view names, std::string_view remedy, std::string_view idle_values = "");

void append(Table& table, std::string_view area, Table rows);

// Whether it is empty, false or one of `idle_values`, or holds only such values.
bool asks_for_nothing(const Value& value, std::string_view idle_values = "");

std::vector<std::string> split(std::string_view text, char separator = ' ');

// The row for a key as the user spelt it, or null. The first row that matches wins.
const Key* find_key(const Table& table, std::string_view spelling);

// The applied keys that a mapping sets, by their own names. It includes those whose values were refused.
using Given = std::map<std::string, Value, std::less<>>;

Given read_mapping(const Table& table, const Value& mapping, Findings& findings);
Value write_mapping(const Table& table);

}  // namespace drover::config
