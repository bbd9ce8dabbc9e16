#include "store/store.h"

#include <ATen/ops/empty.h>

namespace drover {
namespace {

// One buffer for the parameters `ids`, as a view for each.
std::vector<at::Tensor> flat_buffer(const ParameterTable& table, const std::vector<ParameterId>& ids,
                                    const at::TensorOptions& options) {
  int64_t total = 0;
  for (const ParameterId id : ids) total += table[id].size();
  const at::Tensor buffer = at::empty({total}, options);
  std::vector<at::Tensor> views;
  for (int64_t offset = 0; const ParameterId id : ids) {
    views.push_back(buffer.narrow(0, offset, table[id].size()).view(table[id].shape));
    offset += table[id].size();
  }
  return views;
}

}  // namespace

Store::Store(const ParameterTable& table, const StoreOptions& options) : options_(options), entries_(table.size()) {
  std::vector<std::vector<ParameterId>> units(table.units());
  for (ParameterId id = 0; id < table.size(); ++id) units[table[id].unit].push_back(id);
  for (const std::vector<ParameterId>& ids : units) allocate_unit(table, ids);
}

void Store::allocate_unit(const ParameterTable& table, const std::vector<ParameterId>& ids) {
  const at::TensorOptions fp32 = compute_options().dtype(at::kFloat);
  const auto allocate = [&](const at::TensorOptions& options, const auto& wanted, const auto& keep) {
    std::vector<ParameterId> chosen;
    std::ranges::copy_if(ids, std::back_inserter(chosen), wanted);
    const std::vector<at::Tensor> views = flat_buffer(table, chosen, options);
    for (size_t index = 0; index < chosen.size(); ++index) keep(entries_[chosen[index]], views[index]);
  };

  const auto keep_weight = [](Entry& entry, const at::Tensor& view) { entry.weight = view; };
  allocate(compute_options(), [&](ParameterId id) { return table[id].is_matrix(); }, keep_weight);
  allocate(fp32, [&](ParameterId id) { return !table[id].is_matrix(); }, keep_weight);
  if (!options_.optimizer_slots) return;

  const auto is_trained = [&](ParameterId id) { return table[id].trainable; };
  for (const ParameterId id : ids) {
    if (!is_trained(id)) continue;
    trained_.push_back(id);
    if (weight(id).scalar_type() == at::kFloat) entries_[id].master = weight(id);
  }
  allocate(
      fp32, [&](ParameterId id) { return is_trained(id) && !master(id).defined(); },
      [](Entry& entry, const at::Tensor& view) { entry.master = view; });
  allocate(fp32, is_trained, [](Entry& entry, const at::Tensor& view) { entry.gradient = view.zero_(); });
  for (int64_t slot = 0; slot < *options_.optimizer_slots; ++slot) {
    allocate(fp32, is_trained, [](Entry& entry, const at::Tensor& view) { entry.state.push_back(view.zero_()); });
  }
}

at::Tensor Store::stacked_weight(const std::vector<ParameterId>& ids) const {
  const at::Tensor& first = weight(ids.front());
  std::vector<int64_t> shape = first.sizes().vec();
  shape[0] = 0;
  for (const ParameterId id : ids) {
    const int64_t expected_offset = first.storage_offset() + shape[0] * first.stride(0);
    TORCH_CHECK(weight(id).is_alias_of(first) && weight(id).storage_offset() == expected_offset,
                "stacked_weight: parameter ", id, " does not follow the one before it");
    shape[0] += weight(id).size(0);
  }
  return first.as_strided(shape, first.strides());
}

void Store::assign(ParameterId id, const at::Tensor& value) {
  weight(id).copy_(value);
  if (master(id).defined() && !master(id).is_same(weight(id))) master(id).copy_(value);
}

}  // namespace drover
