// Named weighted means, which add up over micro-batches, updates and datasets before they are divided.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace drover::train {

using NamedMetrics = std::vector<std::pair<std::string, double>>;

class Means {
 public:
  void add(const std::string& name, double sum, double weight = 1) {
    auto entry = std::ranges::find(entries_, name, &Entry::name);
    if (entry == entries_.end()) entry = entries_.insert(entry, {name});
    entry->sum += sum;
    entry->weight += weight;
  }
  void add(const Means& more) {
    for (const Entry& entry : more.entries_) add(entry.name, entry.sum, entry.weight);
  }

  // 0 for one that has no weight.
  double operator[](const std::string& name) const {
    const auto entry = std::ranges::find(entries_, name, &Entry::name);
    return entry == entries_.end() || entry->weight == 0 ? 0 : entry->sum / entry->weight;
  }

  // Leaves it out of the metrics from now on, and returns it.
  double take(const std::string& name) {
    const double mean = (*this)[name];
    std::erase_if(entries_, [&](const Entry& entry) { return entry.name == name; });
    return mean;
  }

  // Those that have weight, but for `loss`, which is reported apart.
  NamedMetrics beside_loss() const {
    NamedMetrics extra_metrics;
    for (const Entry& entry : entries_) {
      if (entry.name != "loss" && entry.weight > 0) extra_metrics.emplace_back(entry.name, entry.sum / entry.weight);
    }
    return extra_metrics;
  }

 private:
  struct Entry {
    std::string name;
    double sum = 0;
    double weight = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace drover::train
