// What is said of a key that a table lacks: it may be another trainer's name, a key in the wrong place, or a slip.
#pragma once

#include "config/table.h"

namespace drover::config {

// Refuses it with a remedy, or notes it if it asks for nothing.
void report_unknown(const Table& table, const Value& member, Findings& findings);

}  // namespace drover::config
