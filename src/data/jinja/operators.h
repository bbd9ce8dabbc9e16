// Python's operators on values, and Jinja's rules for looking inside them.
#pragma once

#include <string_view>
#include <vector>

#include "data/jinja/error.h"
#include "data/jinja/value.h"

namespace drover::data::jinja {

enum class Comparison { equal, not_equal, less, less_equal, greater, greater_equal, in, not_in };
enum class Arithmetic { add, subtract, multiply, divide, floor_divide, modulo, power };

bool equals(const Value& left, const Value& right, Budget& budget);
bool compare(Comparison comparison, const Value& left, const Value& right, Budget& budget);
Value compute(Arithmetic operation, Value left, const Value& right, Budget& budget);

// What a loop over `value` sees.
std::vector<Value> items_of(const Value& value, Budget& budget);
int64_t length_of(const Value& value, Budget& budget);

const Value* find_entry(const Dict& dict, const Value& key, Budget& budget);
void set_entry(Dict& dict, Value key, Value value, Budget& budget);

// `object.name` prefers a method to an entry, and `object[key]` the reverse. Both give undefined if there is neither.
Value get_attribute(const Value& object, const Value& name, Budget& budget);
Value get_item(const Value& object, const Value& key, Budget& budget);
// Bounds that were left out are none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step, Budget& budget);

}  // namespace drover::data::jinja
