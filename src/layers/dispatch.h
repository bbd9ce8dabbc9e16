// How a block's tokens reach their experts, on this rank or by all-to-all on others, and how results come back.
//
// A pick is one token's choice of one expert, and is numbered token x per_token + choice. A rank's experts take the
// picks of all expert-parallel ranks, sorted by expert, then by rank, then by token.
#pragma once

#include "layers/pass.h"

namespace drover {

class Dispatch {
 public:
  // `picks` has an expert for each pick. All expert-parallel ranks call this and the transfers, with picks or without.
  Dispatch(const Pass& pass, const ExpertsDescription& experts, std::vector<int64_t> picks,
           const std::vector<bool>& is_dropped);

  const std::vector<int64_t>& picks() const { return picks_; }

  struct Taker {
    int64_t expert;
    Range rows;  // Of what this rank's experts take.
  };
  const std::vector<Taker>& takers() const { return takers_; }  // Idle experts are left out.

  // From a row for each token, or for each pick, to a row for each pick that this rank's experts take.
  at::Tensor send_tokens(const Pass& pass, const at::Tensor& x) const { return send(pass, x, per_token_); }
  at::Tensor send_picks(const Pass& pass, const at::Tensor& x) const { return send(pass, x, 1); }
  // The way back, to fp32. A token gets the sum over its picks, and a dropped pick is zero.
  at::Tensor return_tokens(const Pass& pass, at::Tensor taken) const {
    return bring_back(pass, std::move(taken), per_token_);
  }
  at::Tensor return_picks(const Pass& pass, at::Tensor taken) const { return bring_back(pass, std::move(taken), 1); }

 private:
  // Some rows, and the rank that they go to or come from.
  struct Route {
    int64_t peer;
    Range rows;
  };

  at::Tensor send(const Pass& pass, const at::Tensor& x, int64_t picks_per_row) const;
  at::Tensor bring_back(const Pass& pass, at::Tensor taken, int64_t picks_per_row) const;
  static at::Tensor all_to_all(const Group& group, const at::Tensor& x, const std::vector<Route>& from,
                               const std::vector<Route>& to);

  int64_t per_token_;
  std::vector<int64_t> picks_;
  std::vector<int64_t> sorted_;  // The picks that are not dropped, by expert.
  std::vector<Route> leaving_;   // They tile `sorted_`.
  std::vector<Route> arriving_;  // They tile what is taken.
  std::vector<Taker> takers_;
};

}  // namespace drover
