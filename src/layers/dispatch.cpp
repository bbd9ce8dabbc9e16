#include "layers/dispatch.h"

#include <cmath>
#include <numeric>

#include "ops/upload.h"

namespace drover {

Dispatch::Dispatch(const Pass& pass, const ExpertsDescription& experts, std::vector<int64_t> picks,
                   const std::vector<bool>& is_dropped)
    : per_token_(experts.per_token), picks_(std::move(picks)) {
  std::vector<double> counts(experts.count);
  for (size_t pick = 0; pick < picks_.size(); ++pick) counts[picks_[pick]] += is_dropped[pick] ? 0 : 1;
  std::vector<int64_t> next(experts.count);
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});

  const Group& group = pass.ranks.experts;
  for (int64_t peer = 0; peer < group.size(); ++peer) {
    const Range theirs = even_share(experts.count, group.size(), peer);
    for (int64_t expert = theirs.first; expert < theirs.end(); ++expert)
      leaving_.push_back({peer, {next[expert], std::llround(counts[expert])}});
  }
  sorted_.resize(leaving_.back().rows.end());
  for (int64_t pick = 0; pick < std::ssize(picks_); ++pick) {
    if (!is_dropped[pick]) sorted_[next[picks_[pick]]++] = pick;
  }

  const std::vector<std::vector<double>> all_counts = group.gather(counts);
  const Range own = even_share(experts.count, group.size(), group.rank());
  for (int64_t taken = 0, expert = own.first; expert < own.end(); ++expert) {
    const int64_t first = taken;
    for (int64_t peer = 0; peer < group.size(); ++peer) {
      arriving_.push_back({peer, {taken, std::llround(all_counts[peer][expert])}});
      taken = arriving_.back().rows.end();
    }
    if (taken > first) takers_.push_back({expert, {first, taken - first}});
  }
}

// Both lists have the routes of one peer in the order of the experts, so that parcels pair up.
at::Tensor Dispatch::all_to_all(const Group& group, const at::Tensor& x, const std::vector<Route>& from,
                                const std::vector<Route>& to) {
  if (group.size() == 1) return x;
  std::vector<int64_t> shape = x.sizes().vec();
  shape[0] = to.back().rows.end();
  at::Tensor out = x.new_empty(shape);
  std::vector<Parcel> sends, receives, kept_from, kept_to;
  for (const auto& [peer, rows] : from)
    (peer == group.rank() ? kept_from : sends).push_back({peer, x.narrow(0, rows.first, rows.count)});
  for (const auto& [peer, rows] : to)
    (peer == group.rank() ? kept_to : receives).push_back({peer, out.narrow(0, rows.first, rows.count)});
  Pending pending = group.exchange(std::move(sends), std::move(receives));
  for (size_t index = 0; index < kept_to.size(); ++index) kept_to[index].tensor.copy_(kept_from[index].tensor);
  pending.wait();
  return out;
}

at::Tensor Dispatch::send(const Pass& pass, const at::Tensor& x, int64_t picks_per_row) const {
  std::vector<int64_t> rows = sorted_;
  for (int64_t& row : rows) row /= picks_per_row;
  return all_to_all(pass.ranks.experts, x.index_select(0, upload(rows, x.device())), leaving_, arriving_);
}

// It gathers a choice at a time. Scattering would add in no fixed order on a GPU.
at::Tensor Dispatch::bring_back(const Pass& pass, at::Tensor taken, int64_t picks_per_row) const {
  const at::Tensor results = all_to_all(pass.ranks.experts, std::exchange(taken, {}), arriving_, leaving_);
  constexpr int64_t dropped = -1;
  std::vector<int64_t> places(picks_.size(), dropped);
  for (int64_t place = 0; place < std::ssize(sorted_); ++place) places[sorted_[place]] = place;
  const at::Tensor by_choice = upload(places, results.device()).view({-1, picks_per_row});

  at::Tensor sums = results.new_empty({by_choice.size(0), results.size(1)}, at::kFloat);
  if (sorted_.empty()) return sums.zero_();
  for (int64_t choice = 0; choice < picks_per_row; ++choice) {
    const at::Tensor place = by_choice.select(1, choice);
    const at::Tensor part = results.index_select(0, place.clamp_min(0));
    if (sorted_.size() < picks_.size()) part.masked_fill_(place.eq(dropped).unsqueeze(1), 0);
    pass.ops.dropout_add(part, choice > 0 ? sums : at::Tensor(), {}, sums);
  }
  return sums;
}

}  // namespace drover
