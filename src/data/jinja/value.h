// The Python values that a template works with. They are immutable, apart from namespaces, and cheap to copy.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/jinja/text.h"

namespace drover::data::jinja {

struct List;
struct Dict;
struct Loop;
struct Callable;

enum class Type : uint8_t { undefined, none, boolean, integer, real, text, list, dict, name_space, loop, callable };

class Value {
 public:
  Value() = default;  // Undefined.
  explicit Value(Text text, bool markup = false);
  explicit Value(List list);
  explicit Value(Dict dict);
  explicit Value(Callable callable);

  static Value undefined(const Value& name);  // `name` is for the error that using it gives.
  static Value none() { return {Type::none, 0}; }
  static Value boolean(bool value) { return {Type::boolean, value}; }
  static Value integer(int64_t value) { return {Type::integer, value}; }
  static Value unsigned_integer(uint64_t value);  // Beyond int64_t it prints exactly, and computes as a float.
  static Value real(double value);
  static Value string(std::string_view value) { return Value(Text(std::string(value))); }
  static Value name_space(Dict& entries);  // The rendering owns `entries`, so that cycles do not leak.
  static Value loop(std::shared_ptr<Loop> loop, const Value& over);

  // A copy that must not outlive this value. Threads can make these without sharing a reference count.
  Value borrowed() const;

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_whole() const { return is(Type::integer) || is(Type::boolean); }
  bool is_number() const { return is_whole() || is(Type::real); }
  bool is_markup() const { return markup_; }  // The result of `safe`, which escapes what is added to it.
  bool truthy() const;
  std::string type_name() const;

  // These fail, with a message for the template's author, on another type.
  int64_t as_integer() const;
  double as_real() const;
  const Text& text() const { return object<Text>(Type::text, "a string"); }
  const std::string& str() const { return text().str(); }
  const List& list() const { return object<List>(Type::list, "a list"); }
  const Dict& dict() const { return object<Dict>(Type::dict, "a mapping"); }
  Dict& entries() const { return object<Dict>(Type::name_space, "a namespace"); }
  Loop& as_loop() const { return object<Loop>(Type::loop, "a loop"); }
  const Callable& callable() const { return object<Callable>(Type::callable, "a function"); }
  [[noreturn]] void fail_as(std::string_view expected) const;

  const void* identity() const { return object_.get(); }
  const Text* exact_digits() const { return is(Type::real) ? static_cast<const Text*>(object_.get()) : nullptr; }
  // The text, for appending to, if nothing else refers to it.
  Text* unshared_text() {
    return is(Type::text) && object_.use_count() == 1 ? static_cast<Text*>(object_.get()) : nullptr;
  }

 private:
  Value(Type type, int64_t bits) : type_(type), bits_(bits) {}
  void hold(const Value& inner);

  template <typename Object>
  Object& object(Type type, std::string_view expected) const {
    if (type_ != type) fail_as(expected);
    return *static_cast<Object*>(object_.get());
  }

  Type type_ = Type::undefined;
  bool markup_ = false;
  uint16_t depth_ = 0;  // Bounds the recursion of printing, comparing and destroying.
  int64_t bits_ = 0;
  std::shared_ptr<void> object_;
};

struct List {
  enum class Kind { list, tuple, range, view, generator };

  std::vector<Value> items;
  Kind kind = Kind::list;
  Source source = no_source;    // Whose data this is, when printed whole.
  mutable size_t consumed = 0;  // A generator gives each item once.
};

struct Dict {
  std::vector<std::pair<Value, Value>> entries;  // In the order of insertion.
  Source source = no_source;                     // Whose data this is, when printed whole.
  Source stands_for = no_source;                 // Loops over this value mark their output with it.

  const Value* find(std::string_view key) const;
};

// The `loop` variable.
struct Loop {
  std::vector<Value> items;
  size_t index = 0;
  // Adds an item if there is one more. A loop's condition may read what its body sets, so it runs no earlier than
  // needed.
  std::function<bool()> pull;

  bool has(size_t position);
};

struct Call;
struct Node;
struct Scope;
using Builtin = Value (*)(Call&);

// A function, a method with its object, or a macro with the scope that defined it.
struct Callable {
  std::string_view name;
  Builtin builtin = nullptr;
  Value self;
  const Node* macro = nullptr;
  Scope* scope = nullptr;
};

}  // namespace drover::data::jinja
