"""A reward for GRPO or PPO that favours short replies which end a sentence.

    trl:
      rewards:
        - command: [python3, examples/reward_command.py]

Drover starts it once, and sends a JSON line for each completion: `prompt`, `completion` and the row's other fields.
It answers each with one line: a number, or `null` where it has no opinion. Anything else goes to standard error.
"""

import json
import sys

LONG_REPLY_WORDS = 50


def reward(completion: str) -> float:
    """0 for a reply that breaks off; otherwise from 1 down to 0.5 as it grows."""
    if not completion.rstrip().endswith((".", "!", "?")):
        return 0.0
    return 1.0 - 0.5 * min(len(completion.split()) / LONG_REPLY_WORDS, 1.0)


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        # Without the flush, the answer would stay in Python's buffer while Drover waits for it.
        print(json.dumps(reward(request["completion"])), flush=True)


if __name__ == "__main__":
    main()
