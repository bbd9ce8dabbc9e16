"""PPO in plain PyTorch, on the completions that a run of Drover sampled."""

import copy
import itertools

import torch
from alignment import Learner, mean_of
from torch.nn.functional import cross_entropy


def log_probabilities(model, samples, temperature):
    scores = []
    for prompt, reply in samples:
        logits = model(input_ids=torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        scores.append(-cross_entropy(logits / temperature, torch.tensor(reply), reduction="none"))
    return scores


def values_of(model, samples):
    scorer = model.get_base_model() if hasattr(model, "peft_config") else model
    states = [
        scorer.base_model(input_ids=torch.tensor([prompt + reply])).last_hidden_state for prompt, reply in samples
    ]
    return [scorer.score(state)[0, len(prompt) - 1 : -1, 0] for state, (prompt, _) in zip(states, samples, strict=True)]


def whitened(values):
    return (values - values.mean()) * (values.var() + 1e-8).rsqrt()


def discounted_sums(terms, factor):
    steps = torch.arange(len(terms))
    return (factor ** (steps[None] - steps[:, None])).triu() @ terms


class Ppo:
    def __init__(self, policy, critic, settings, texts=()):
        self.trl = settings["trl"]
        self.reference = copy.deepcopy(policy)
        self.actor = Learner(policy, settings)
        self.critic = Learner(critic, settings | {"learning_rate": self.trl["value_learning_rate"]})
        self.texts = itertools.cycle(texts)

    @torch.no_grad()
    def appraise(self, samples, scores):
        trl = self.trl
        sampled = log_probabilities(self.actor.model, samples, trl["temperature"])
        gaps = torch.cat(log_probabilities(self.reference, samples, trl["temperature"])) - torch.cat(sampled)
        divergence = gaps.exp() - 1 - gaps if trl.get("kl_estimator") == "k3" else -gaps
        lengths = [len(reply) for _, reply in samples]
        rewards = -trl["beta"] * divergence
        rewards[torch.tensor(lengths).cumsum(0) - 1] += torch.tensor(scores)
        if trl.get("whiten_rewards"):
            rewards = whitened(rewards) + rewards.mean()
        values = values_of(self.critic.model, samples)
        advantages = [
            discounted_sums(
                reward + trl["gamma"] * torch.cat([value[1:], torch.zeros(1)]) - value, trl["gamma"] * trl["lam"]
            )
            for reward, value in zip(rewards.split(lengths), values, strict=True)
        ]
        returns = [advantage + value for advantage, value in zip(advantages, values, strict=True)]
        figures = {"kl": divergence.mean().item(), "return": torch.cat(returns).mean().item()}
        return (sampled, values, whitened(torch.cat(advantages)).split(lengths), returns), figures

    def update(self, samples, sampled, old_values, advantages, returns):
        trl = self.trl
        ratio = (torch.cat(log_probabilities(self.actor.model, samples, trl["temperature"])) - sampled).exp()
        held = ratio.clamp(1 - trl["cliprange"], 1 + trl["cliprange"])
        loss = policy_loss = torch.maximum(-advantages * ratio, -advantages * held).mean()
        if share := trl.get("ptx_coef"):
            texts = [(ids[:1], ids[1:]) for ids in itertools.islice(self.texts, trl["ptx_batch_size"])]
            loss = (1 - share) * loss - share * torch.cat(log_probabilities(self.actor.model, texts, 1)).mean()
        values = torch.cat(values_of(self.critic.model, samples))
        near = values.clamp(old_values - trl["cliprange_value"], old_values + trl["cliprange_value"])
        value_loss = torch.maximum((values - returns) ** 2, (near - returns) ** 2).mean() / 2
        actor, critic = self.actor.update(loss), self.critic.update(trl["vf_coef"] * value_loss)
        return actor | {
            "loss": actor["loss"] + critic["loss"],
            "policy_loss": policy_loss.item(),
            "value_loss": value_loss.item(),
            "value_grad_norm": critic["grad_norm"],
        }

    def step(self, samples, scores, minibatches):
        """`minibatches` has the indices of the samples of each update."""
        experience, figures = self.appraise(samples, scores)
        updates = [
            self.update(
                [samples[at] for at in part], *(torch.cat([column[at] for at in part]) for column in experience)
            )
            for part in minibatches
        ]
        return mean_of(updates) | figures
