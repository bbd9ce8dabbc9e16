#include "model/layers/all_to_all.h"

namespace drover::model {
namespace {

at::Tensor along(int64_t dimension, const at::Tensor& x, const Range& part) {
  return x.narrow(dimension, part.first, part.count);
}

at::Tensor tokens_of_rank(const comm::Group& group, const at::Tensor& gathered, int64_t rank) {
  return along(0, gathered, even_split(gathered.size(0), group.size(), rank));
}

}  // namespace

at::Tensor to_own_columns(const ForwardContext& context, const at::Tensor& x, const ColumnsOfRank& columns_of) {
  const comm::Group& group = context.ranks.context;
  at::Tensor gathered = x.new_empty({context.document_starts.back(), columns_of(group.rank()).count});
  std::vector<comm::P2pOp> sends, receives;
  for (int64_t peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) {
      tokens_of_rank(group, gathered, peer).copy_(along(1, x, columns_of(peer)));
      continue;
    }
    sends.push_back({peer, along(1, x, columns_of(peer)).contiguous()});
    receives.push_back({peer, tokens_of_rank(group, gathered, peer)});
  }
  group.send_receive(std::move(sends), std::move(receives)).wait();
  return gathered;
}

void to_own_tokens(const ForwardContext& context, const at::Tensor& gathered, const ColumnsOfRank& columns_of,
                   const at::Tensor& out) {
  const comm::Group& group = context.ranks.context;
  std::vector<comm::P2pOp> sends, receives;
  std::vector<at::Tensor> parts;
  for (int64_t peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) {
      parts.push_back(tokens_of_rank(group, gathered, peer));
      continue;
    }
    parts.push_back(out.new_empty({out.size(0), columns_of(peer).count}));
    sends.push_back({peer, tokens_of_rank(group, gathered, peer)});
    receives.push_back({peer, parts.back()});
  }
  group.send_receive(std::move(sends), std::move(receives)).wait();
  out.zero_();
  for (int64_t peer = 0; peer < group.size(); ++peer) context.ops.add(parts[peer], along(1, out, columns_of(peer)));
}

}  // namespace drover::model
