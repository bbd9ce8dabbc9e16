// How a block's tokens reach their experts, on this rank or by all-to-all on others, and how the results come back.
//
// A rank's experts take the choices of all expert-parallel ranks, sorted by expert, then by rank, then by token. Only
// the all-to-all needs their numbers on the host. Without it, the experts get a row for every choice that they could
// take.
#pragma once

#include "model/experts/experts.h"

namespace drover::model {

class Dispatch {
 public:
  // All expert-parallel ranks call this and the transfers, with choices or without. Keeps `context`.
  Dispatch(const ForwardContext& context, const ExpertsSpec& spec, const ops::SortedChoices& sorted);

  const Range& own_experts() const { return own_experts_; }
  const ops::RowGroups& groups() const { return groups_; }  // Of what they take.

  // From a row for each token, or for each choice, to a row for each choice that this rank's experts take.
  at::Tensor send_tokens(const at::Tensor& x) const {
    return send(x, context_.ops.tokens_of_choices(order_, per_token_));
  }
  at::Tensor send_choices(const at::Tensor& x) const { return send(x, order_); }
  // The way back, to fp32. A token gets the sum over its choices, and a dropped choice is zero.
  at::Tensor return_tokens(at::Tensor taken) const { return bring_back(std::move(taken), per_token_); }
  at::Tensor return_choices(at::Tensor taken) const { return bring_back(std::move(taken), 1); }

 private:
  // Some rows, and the rank that they go to or come from.
  struct Route {
    int64_t peer;
    Range rows;
  };

  void plan_all_to_all();
  at::Tensor send(const at::Tensor& x, const at::Tensor& rows) const;
  at::Tensor bring_back(at::Tensor taken, int64_t choices_per_row) const;
  at::Tensor all_to_all(const at::Tensor& x, const std::vector<Route>& from, const std::vector<Route>& to) const;

  const ForwardContext& context_;
  int64_t per_token_;

  Range own_experts_;
  ops::RowGroups groups_;
  at::Tensor order_;  // The choices that leave, as in ops::SortedChoices.
  at::Tensor places_;
  std::vector<Route> leaving_;   // With several ranks, they tile `order_`,
  std::vector<Route> arriving_;  // and these tile what is taken.
};

}  // namespace drover::model
