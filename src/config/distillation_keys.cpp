// The keys of distillation, and the rules between them and the rest.
#include "config/fields.h"
#include "config/keys.h"
#include "config/resolve.h"

namespace drover::config {

Table distillation_keys(Draft& c) {
  const Condition with_teacher = used_by("`teacher_model`", [&] { return c.teacher_model.has_value(); });
  return {
      {"teacher_model", text(c.teacher_model),
       "The model to distil: a folder, a Hub id or an adapter's folder. It needs the vocabulary of `base_model`."},
      {"teacher_load_in_4bit", truth(c.teacher_load_in_4bit), "Hold the teacher's linear layers in NF4.", with_teacher},
      {"teacher_load_in_8bit", truth(c.teacher_load_in_8bit), "Hold the teacher's linear layers in int8.",
       with_teacher},
      {"kd_loss", choice(c.kd_loss, {"forward_kl", "reverse_kl", "jsd"}),
       "The divergence, over the whole vocabulary. `forward_kl` is the KL of the teacher from the student.",
       with_teacher},
      {"kd_alpha", number(c.kd_alpha, positive), "The weight of the divergence.", with_teacher},
      {"kd_ce_alpha", number(c.kd_ce_alpha, not_negative), "The weight of the cross-entropy on the data's own text.",
       with_teacher},
      {"kd_temperature", number(c.kd_temperature, positive),
       "Both models' logits are divided by it, and the divergence is multiplied by its square.", with_teacher},
      {"kd_on_policy", number(c.kd_on_policy, zero_to_one),
       "The share of steps that train on the student's own samples. With 1, the data needs only prompts.",
       with_teacher},
  };
}

void resolve_distillation(Draft& c, Findings& findings) {
  if (!c.teacher_model) return;
  const auto refuse = [&](bool is_asked, std::string_view key, std::string_view other, std::string_view remedy) {
    if (is_asked) refuse_both(c, key, other, remedy, findings);
  };
  constexpr std::string_view teacher = "teacher_model";
  refuse(c.rl != RlKind::none, "rl", teacher, "Keep one objective");
  refuse(c.scores_text(), c.reward_model ? "reward_model" : "process_reward_model", teacher, "Keep one objective");
  refuse(c.teacher_load_in_4bit && c.teacher_load_in_8bit, "teacher_load_in_8bit", "teacher_load_in_4bit",
         "Keep one of them");
  constexpr std::string_view removal = "Remove it: it changes the loss of SFT, which distillation replaces";
  refuse(c.label_smoothing_factor > 0, "label_smoothing_factor", teacher, removal);
  refuse(c.z_loss > 0, "z_loss", teacher, removal);
  refuse(c.use_eaft, "use_eaft", teacher, removal);
  refuse(c.kd_on_policy == 1 && c.kd_ce_alpha > 0, "kd_ce_alpha", "kd_on_policy",
         "Remove it, or lower `kd_on_policy`: the student's own samples have no right tokens");
  refuse(c.kd_on_policy > 0 && c.kd_on_policy < 1 && c.streams(), "kd_on_policy",
         c.streaming ? "streaming" : "pretraining_dataset", "List prompts with their replies under `datasets`");
}

}  // namespace drover::config
