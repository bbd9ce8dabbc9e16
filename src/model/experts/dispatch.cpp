#include "model/experts/dispatch.h"

#include <cmath>

namespace drover::model {
namespace {

// Upper bounds on what one expert, and all of them, can take of this rank's tokens.
ops::RowGroups bounded_groups(const ForwardContext& context, const ExpertsSpec& spec, const at::Tensor& ends) {
  int64_t for_one = context.tokens.count;
  for (int64_t start = 0; const int32_t end : context.sequence_ends) {
    const int64_t own = Range{start, end - start}.within(context.tokens).count;
    for_one -= std::max<int64_t>(0, own - spec.capacity(end - start));
    start = end;
  }
  return {ends, std::min(context.tokens.count * spec.per_token, spec.count * for_one), for_one};
}

}  // namespace

Dispatch::Dispatch(const ForwardContext& context, const ExpertsSpec& spec, const ops::SortedChoices& sorted)
    : context_(context),
      per_token_(spec.per_token),

      own_experts_(even_split(spec.count, context.ranks.experts.size(), context.ranks.experts.rank())),
      groups_(bounded_groups(context, spec, sorted.ends)),
      order_(sorted.order.narrow(0, 0, groups_.most_rows)),
      places_(sorted.places) {
  if (context.ranks.experts.size() > 1) plan_all_to_all();
}

void Dispatch::plan_all_to_all() {
  const comm::Group& group = context_.ranks.experts;
  const std::span<const int32_t> ends = context_.ops.ends_on_host(groups_);
  std::vector<double> counts;
  for (int64_t peer = 0, first = 0; peer < group.size(); ++peer) {
    const Range theirs = even_split(std::ssize(ends), group.size(), peer);
    for (int64_t expert = theirs.first; expert < theirs.end(); first = ends[expert++]) {
      leaving_.push_back({peer, {first, ends[expert] - first}});
      counts.push_back(static_cast<double>(ends[expert] - first));
    }
  }
  order_ = order_.narrow(0, 0, ends.back());

  const std::vector<std::vector<double>> all_counts = group.gather(counts);
  std::vector<int32_t> taken_ends;
  for (int64_t taken = 0, expert = own_experts_.first; expert < own_experts_.end(); ++expert) {
    for (int64_t peer = 0; peer < group.size(); ++peer) {
      arriving_.push_back({peer, {taken, std::llround(all_counts[peer][expert])}});
      taken = arriving_.back().rows.end();
    }
    taken_ends.push_back(static_cast<int32_t>(std::min<int64_t>(taken, std::numeric_limits<int32_t>::max())));
  }
  groups_ = {context_.upload(taken_ends), taken_ends.back(), taken_ends.back(), taken_ends};
}

// Both lists have the routes of one peer in the order of the experts, so that sends and receives pair up.
at::Tensor Dispatch::all_to_all(const at::Tensor& x, const std::vector<Route>& from,
                                const std::vector<Route>& to) const {
  const comm::Group& group = context_.ranks.experts;
  if (group.size() == 1) return x;
  std::vector<int64_t> shape = x.sizes().vec();
  shape[0] = to.back().rows.end();
  at::Tensor out = x.new_empty(shape);
  std::vector<comm::P2pOp> sends, receives, kept_from, kept_to;
  for (const auto& [peer, rows] : from)
    (peer == group.rank() ? kept_from : sends).push_back({peer, x.narrow(0, rows.first, rows.count)});
  for (const auto& [peer, rows] : to)
    (peer == group.rank() ? kept_to : receives).push_back({peer, out.narrow(0, rows.first, rows.count)});
  comm::Pending pending = group.send_receive(std::move(sends), std::move(receives));
  for (size_t index = 0; index < kept_to.size(); ++index) kept_to[index].tensor.copy_(kept_from[index].tensor);
  pending.wait();
  return out;
}

at::Tensor Dispatch::send(const at::Tensor& x, const at::Tensor& rows) const {
  return all_to_all(context_.ops.gather_rows(x, rows), leaving_, arriving_);
}

at::Tensor Dispatch::bring_back(at::Tensor taken, int64_t choices_per_row) const {
  const at::Tensor results = all_to_all(std::exchange(taken, {}), arriving_, leaving_);
  const at::Tensor places = places_.view({-1, choices_per_row});
  at::Tensor sums = results.new_empty({places.size(0), results.size(1)}, at::kFloat);
  context_.ops.sum_gathered_rows(results, places, sums);
  return sums;
}

}  // namespace drover::model
